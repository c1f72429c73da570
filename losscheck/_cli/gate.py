"""The exit status that --fail-on asks for."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from losscheck._core.results import Report, Summary

LEVELS = ("failed", "unstable", "warning")
"""From worst to mildest."""


def level_of(run: Report | Summary) -> str:
    """The verdict, or "warning" for a run that has one and no event."""
    has_warning = any(note.level == "warning" for note in run.notes)
    return "warning" if has_warning and not run.events else run.verdict


def exit_status(levels: Iterable[str], skipped: Collection[object], fail_on: str | None) -> int:
    """1 when a run is as bad as `fail_on`. Otherwise 2 for a skipped log: a gate never passes it unread."""
    if fail_on is None:
        return 0
    failing = LEVELS[: LEVELS.index(fail_on) + 1]
    if any(level in failing for level in levels):
        return 1
    return 2 if skipped else 0
