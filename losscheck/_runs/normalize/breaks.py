"""Where a log is resumed, and where a new training is appended to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from losscheck._core.model import Floats, Ints, Mark, Series
from losscheck._core.rolling import median_stride
from losscheck._runs.normalize.steps import LEVEL_POINTS

NEAR_START_SHARE = 0.01
"""A sampled export need not keep a training's first step."""
RANKS_SHARE = 0.4
"""With two ranks or more printing each step, about half of the lines or more do not advance it."""
RANK_LAG_STRIDES = 2
CARRY_ON_RISE = 0.1
CARRY_ON_SPREADS = 3
"""A loss carries on if it is within this share of its level, or this many of its own spreads."""


class Break(NamedTuple):
    point: int
    """The index of the first loss point after it."""
    is_new_run: bool


def find_breaks(loss: Series, marks: Sequence[Mark]) -> list[Break]:
    def points_after(code: str) -> set[int]:
        orders = [m.order for m in marks if m.kind == "resume" and m.code == code and m.step != 0]
        return set(np.searchsorted(loss.order, orders).tolist()) - {0, len(loss)}

    joined, said = points_after("joined"), points_after("said")
    loaded = set(np.searchsorted(loss.order, [m.order for m in marks if m.kind == "load"]).tolist())
    went_back = set(_steps_back(loss.step).tolist())
    breaks, start = [], 0
    for index in sorted(joined | said | went_back):
        is_new_run = (
            index in went_back
            and index not in joined
            and _is_at_start(loss.step, start, index)
            and not _carries_on(loss.value, start, index, announced=index in said or index in loaded)
        )
        breaks.append(Break(index, is_new_run))
        start = index if is_new_run else start
    return breaks


def _steps_back(step: Floats) -> Ints:
    """The points whose step is below the one before, apart from those of a rank that printed late."""
    moves = np.diff(step)
    falls = np.flatnonzero(moves < 0) + 1
    if len(falls) and np.mean(moves <= 0) >= RANKS_SHARE and np.mean(moves == 0) > 0:
        return falls[-moves[falls - 1] > RANK_LAG_STRIDES * median_stride(step)]
    return falls


def _is_at_start(step: Floats, start: int, index: int) -> bool:
    first, reached = step[start], step[index - 1]
    one_stride = median_stride(step[index : index + LEVEL_POINTS + 1]) if index + 1 < len(step) else 0
    return bool(
        step[index] <= max(first + NEAR_START_SHARE * (reached - first), min(one_stride, reached / 2))
    )


def _carries_on(value: Floats, start: int, index: int, announced: bool) -> bool:
    """Whether the loss goes on from where it was, and not from where the training began."""
    before, after = value[max(start, index - 4 * LEVEL_POINTS) : index], value[index : index + LEVEL_POINTS]
    if not (np.isfinite(before).all() and np.isfinite(after[0]) and np.isfinite(value[start])):
        return False
    level = float(np.median(before[-min(LEVEL_POINTS, len(before) // 4 + 1) :]))
    if level >= value[start] or after[0] > (value[start] + level) / 2:
        return False
    spread = float(np.median(np.abs(np.diff(before)))) if len(before) > 1 else 0.0
    allowed = level + max(CARRY_ON_RISE * abs(level), CARRY_ON_SPREADS * spread)
    return announced or bool(np.median(after) <= allowed and after[0] <= 2 * allowed - level)
