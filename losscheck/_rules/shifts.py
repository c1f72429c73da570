"""Rises that noise hides from a search of the whole run, sought only where the log gives a reason for one."""

from __future__ import annotations

from bisect import bisect_left
from math import log1p, sqrt

import numpy as np

from losscheck._core.model import Ints, Run
from losscheck._core.rates import rate_jumps
from losscheck._core.rolling import centred, first_at_most, middle
from losscheck._core.settings import Settings
from losscheck._rules.curve import Curve
from losscheck._rules.planned import RESTART_TOLERANCE
from losscheck._rules.rises import BACK_WITHIN, LEAST_MEDIAN_ERROR, MEDIAN_ERROR, Rise

SHIFT_POINTS = 15
"""A median of this many points has a third of their noise."""
MAX_MOMENTS = 100
"""A run with more is not being disturbed: that is how it is trained."""


def with_shifts(run: Run, curve: Curve, rises: list[Rise], settings: Settings) -> list[Rise]:
    """At a resume that replays no steps, and where the rate leaps above its peak so far."""
    resumes, leaps = _seamless_resumes(run, curve), _rate_leaps(run, curve)
    moments = [
        at
        for at in sorted({*resumes.tolist(), *leaps.tolist()})
        if SHIFT_POINTS <= at <= len(curve) - SHIFT_POINTS
    ]
    if not 0 < len(moments) <= MAX_MOMENTS:
        return rises
    rises, level = list(rises), centred(curve.height, SHIFT_POINTS)
    for at in moments:
        base, ahead = middle(curve.height[at - SHIFT_POINTS : at]), level[at : at + 3 * SHIFT_POINTS]
        top, reach = at + int(ahead.argmax()), float(ahead.max()) - base
        unsure = curve.noise[at - 1] * max(MEDIAN_ERROR * sqrt(2 / SHIFT_POINTS), LEAST_MEDIAN_ERROR)
        if reach < max(log1p(settings.spike.rise), settings.resume_jump.noises * unsure):
            continue
        end = first_at_most(level, top, base + max(BACK_WITHIN, reach / 4))
        rise = Rise(at, (end or len(curve)) - 1, base, end is not None, at_resume=at in resumes)
        later = bisect_left(rises, at, key=lambda other: other.end)
        if later == len(rises) or rises[later].start > rise.end:
            rises.insert(later, rise)
    return rises


def _seamless_resumes(run: Run, curve: Curve) -> Ints:
    firsts = np.searchsorted(run.loss.order[curve.index], run.resumes).clip(1, len(curve) - 1)
    steps = run.loss.step[curve.index]
    seamless: Ints = firsts[steps[firsts] > steps[(firsts - SHIFT_POINTS).clip(min=0)]]
    return seamless


def _rate_leaps(run: Run, curve: Curve) -> Ints:
    if (rate := run.get("learning_rate")) is None:
        return np.zeros(0, dtype=np.int64)
    at = rate_jumps(rate.value)
    at = at[rate.value[at] > RESTART_TOLERANCE * np.maximum.accumulate(rate.value)[at - 1]]
    return np.searchsorted(run.loss.order[curve.index], rate.order[at])
