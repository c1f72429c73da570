"""The logged points around an event."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from losscheck._core.model import Ints, Role, Run
from losscheck._core.results import Event

Phase = Literal["before", "during", "after"]
COMPANIONS: tuple[Role, ...] = ("loss", "grad_norm", "learning_rate")


@dataclass(frozen=True)
class Window:
    """Columns of equal length."""

    index: list[int]
    phase: list[Phase]
    step: list[float]
    value: list[float]
    beside: dict[Role, list[float | None]]
    """For each of `COMPANIONS`, its value at the same points, or None where it was not logged."""


def window_indices(run: Run, event: Event, before: int, after: int) -> Ints:
    stop = min(event.end_index + after + 1, len(run.series[event.metric]))
    return np.arange(max(event.start_index - before, 0), stop)


def window_at(run: Run, event: Event, indices: Ints) -> Window:
    points = run.series[event.metric].take(indices)
    beside: dict[Role, list[float | None]] = {}
    for role in COMPANIONS:
        other = run.get(role)
        if other is None:
            beside[role] = [None] * len(points)
        elif other.name == points.name:
            beside[role] = points.value.tolist()
        else:
            values, logged = points.beside(other)
            beside[role] = np.where(logged, values.astype(object), np.array(None)).tolist()
    index = indices.tolist()
    phase: list[Phase] = [
        "before" if at < event.start_index else "after" if at > event.end_index else "during" for at in index
    ]
    return Window(index, phase, list(map(whole, points.step.tolist())), points.value.tolist(), beside)


def whole(value: float) -> float:
    """4000 and not 4000.0, for files that programs read."""
    return int(value) if abs(value) < 2**53 and value == int(value) else float(value)
