"""What a rule is, and what it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from losscheck._core.model import Series
from losscheck._core.results import EventKind

if TYPE_CHECKING:
    from losscheck._rules.context import Context


@dataclass(frozen=True)
class Finding:
    """An event before it is merged with others, measured and explained. Indices count `series`."""

    kind: EventKind
    series: Series
    start: int
    end: int
    recovered: bool
    baseline: float | None = None
    message: str | None = None


@dataclass(frozen=True)
class Rule:
    """`losscheck explain` and the manual both print these texts."""

    name: EventKind
    detects: str
    false_alarms: str
    find: Callable[[Context], Iterable[Finding]]
