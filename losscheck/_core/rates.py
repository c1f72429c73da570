"""Jumps in the learning rate."""

from __future__ import annotations

import numpy as np

from losscheck._core.model import Floats, Ints

RATE_JUMP = 2.5
"""No schedule multiplies a rate that is under way by this much between two points."""


def rate_jumps(rate: Floats) -> Ints:
    """The points at which the rate is `RATE_JUMP` times the highest of the three before.

    A warm-up's first steps are large ratios too, but they are all of one size, or start from 0.
    """
    before = np.maximum(np.maximum(rate[:-3], rate[1:-2]), rate[2:-1])
    with np.errstate(invalid="ignore", over="ignore"):
        is_large = rate[3:] > RATE_JUMP * before
        is_abrupt = rate[3:] - before > RATE_JUMP * np.abs(rate[2:-1] - rate[1:-2])
    return np.flatnonzero(is_large & is_abrupt & (np.fmax.accumulate(rate)[2:-1] > 0)) + 3
