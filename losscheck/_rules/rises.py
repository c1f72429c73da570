"""Stretches where the loss is clearly worse than it had been: sudden ones, and slow ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import log, log1p, sqrt

import numpy as np

from losscheck._core.model import Floats, Mask
from losscheck._core.rolling import centred, first_at_most, first_where, middle, quantile, stretches
from losscheck._core.settings import Settings, Spike
from losscheck._rules.curve import CALM_MARGIN, Curve
from losscheck._rules.tails import chance_of_three, lone_outliers

EDGE_NOISES = 2.5
"""A point belongs to a rise while it is this far above the level."""
HELD_SHARE = 0.6
"""A rise is held if three points in a row clear this share of the bars for its peak. Independent
outliers, however heavy their tail, almost never do."""
WAVE_RISE, ABRUPT_POINTS = 0.35, 5
"""A running mean rolls in gentle waves of this height, so a smaller rise must be abrupt."""
GROSS_RISE = 3.0
"""A rise held at this many times the level needs no peak above it."""
BACK_WITHIN = 0.05
BACK_SHARE = 0.1
"""A rise is over once the loss is within 5% of its old level, or has come down nine tenths of the way."""
LULL_POINTS = 3
"""A spike may dip to its old level for this long, and still be one spike."""
DIP_RATIO = 3
"""A level held this many times as long as the dip after it is the true one."""
MEDIAN_ERROR, LEAST_MEDIAN_ERROR = 1.25, 0.2
"""A median of n points errs by 1.25/√n noises. Neighbours are seldom independent, hence the floor."""
SLOW_WINDOW_SHARE = 8
"""Slow rises are sought in medians over 1, 4, 16... windows, up to this share of the run."""


@dataclass(frozen=True)
class Rise:
    """Positions count the points of the curve, and `base` is on its log scale."""

    start: int
    end: int
    base: float
    recovered: bool
    at_resume: bool = False


def find_rises(curve: Curve, settings: Settings) -> list[Rise]:
    if len(curve) < 2:
        return []
    jumps = list(_sudden(curve, settings))
    sudden = [rise for rise, ends_dip in jumps if not ends_dip]
    merged: list[Rise] = []
    for rise in sorted(
        [*sudden, *_slow(curve, [rise for rise, _ in jumps], settings)], key=lambda rise: rise.start
    ):
        if merged and rise.start <= merged[-1].end + 1 + min(LULL_POINTS, merged[-1].end - merged[-1].start):
            if rise.end > merged[-1].end:
                merged[-1] = replace(merged[-1], end=rise.end, recovered=rise.recovered)
        else:
            merged.append(rise)
    return merged


def follow(curve: Curve, start: int, top: int, base: float, noise: float, settings: Settings) -> Rise:
    """The rise from `start`, which has left the level at `top`, followed until the loss is back."""
    steady = curve.steady
    reach = float(curve.height[start : top + curve.window].max()) - base
    back = base + max(min(1.5 * noise, reach / 4), min(max(BACK_WITHIN, BACK_SHARE * reach), reach / 2, 0.2))
    end = first_at_most(steady, top + 1, back)
    if end is not None:
        return Rise(start, end - 1, base, recovered=True)
    # Not all the way back, but it may end close enough.
    bars = settings.divergence
    near = base + max(log1p(bars.rise), 2 * noise, min(reach / 4, log1p(bars.slow_rise)))
    ending = curve.height[max(top, len(curve) - curve.window) :]
    if len(ending) > 1 and middle(ending[len(ending) // 2 :]) <= min(near, base + reach / 2):
        end = first_at_most(steady, top + 1, near)
        return Rise(start, (end or len(curve)) - 1, base, recovered=True)
    return Rise(start, len(curve) - 1, base, recovered=False)


def _sudden(curve: Curve, settings: Settings) -> Iterator[tuple[Rise, bool]]:
    """Each sudden rise, and whether it is only the end of a dip."""
    bars, height, noise = settings.spike, curve.height, curve.noise
    above = height - curve.level
    least = np.maximum(HELD_SHARE * log1p(bars.rise), max(EDGE_NOISES, chance_of_three(curve)) * noise)
    held = _least_of_three(height) - curve.level >= least
    lone = lone_outliers(curve, bars)
    done = -1
    for top in np.flatnonzero(lone | held & ~np.append(False, held[:-1])).tolist():
        if top <= done:
            continue
        start, edge = top, max(EDGE_NOISES * noise[top], BACK_WITHIN / 2, BACK_SHARE * min(above[top], 1))
        while start > max(done + 1, top - curve.window, 1) and above[start - 1] > edge:
            start -= 1
        rise = follow(curve, start, top, float(curve.level[start]), float(noise[start]), settings)
        if _stands_out(curve, rise, top, bool(lone[top]), bars):
            ends_dip = _ends_a_dip(curve, rise, top)
            done = top + curve.window if ends_dip else rise.end
            yield rise, ends_dip


def _least_of_three(values: Floats) -> Floats:
    """Of each point and the next two. A stretch that the log cuts short is not held."""
    padded = np.append(values, [-np.inf, -np.inf])
    least: Floats = np.minimum(np.minimum(padded[:-2], padded[1:-1]), padded[2:])
    return least


def _stands_out(curve: Curve, rise: Rise, top: int, is_lone_outlier: bool, bars: Spike) -> bool:
    above = curve.height[rise.start : min(rise.end, top + curve.window) + 1] - rise.base
    peak, held = above.max(), _least_of_three(above).max()
    if peak < log1p(bars.rise) or _is_start_up_bump(curve, rise, peak, bars):
        return False
    if peak < log1p(WAVE_RISE) and not _is_abrupt(curve, rise, peak):
        return False
    bar = curve.noises(bars.noises) * curve.noise[top]
    is_held = peak >= bar and held >= HELD_SHARE * max(bar, log1p(bars.rise))
    is_gross = held >= max(log(GROSS_RISE), HELD_SHARE * bars.noises * curve.noise[top])
    return bool(is_lone_outlier or is_held or is_gross)


def _is_abrupt(curve: Curve, rise: Rise, peak: float) -> bool:
    """Whether half of the rise comes within a few points."""
    height = curve.height[max(0, rise.start - ABRUPT_POINTS) : rise.start + curve.window + ABRUPT_POINTS]
    lag = min(ABRUPT_POINTS, len(height) - 1)
    return bool(max((height[lag:] - height[:-lag]).max(), np.diff(height).max()) >= peak / 2)


def _is_start_up_bump(curve: Curve, rise: Rise, peak: float, bars: Spike) -> bool:
    """The first updates often overshoot a little, or give back some of their gain."""
    if not rise.recovered or rise.start >= 2 * curve.window:
        return False
    is_modest = peak < log1p(bars.slow_rise) and rise.start < curve.window
    return is_modest or rise.base + peak <= curve.height[0] + BACK_WITHIN


def _ends_a_dip(curve: Curve, rise: Rise, top: int) -> bool:
    """Whether the loss only goes back to a level that it had long held, as after a stretch of easy data."""
    if rise.end - top < curve.window:
        return False
    after = curve.height[top : min(rise.end + 1, top + DIP_RATIO * curve.window)]
    level, reach = middle(after), middle(after) - rise.base
    dip = first_where(curve.steady[max(rise.start - 2, 0) :: -1], 0, lambda part: part > level - reach / 2)
    if not dip or (dip_start := rise.start - dip) < DIP_RATIO * dip + curve.window:
        return False
    before = curve.height[dip_start - DIP_RATIO * dip : dip_start]
    had_learned = level < curve.height[0] - BACK_WITHIN or rise.start > DIP_RATIO**2 * dip
    is_same = all(abs(middle(part) - level) < reach / 3 for part in np.array_split(before, DIP_RATIO))
    return had_learned and is_same and quantile(after, 0.9) < level + reach


def _slow(curve: Curve, sudden: list[Rise], settings: Settings) -> Iterator[Rise]:
    window, covered = curve.window, np.zeros(len(curve), dtype=bool)
    for rise in sudden:
        covered[rise.start : rise.end + 1] = True
    while True:
        for rise in _slow_at(curve, min(window, len(curve) // 3 | 1), covered, settings):
            covered[rise.start : rise.end + 1] = True
            yield rise
        if (window := 4 * window + 1) > len(curve) / SLOW_WINDOW_SHARE:
            return


def _slow_at(curve: Curve, window: int, covered: Mask, settings: Settings) -> Iterator[Rise]:
    level = centred(curve.height, window)
    best = np.minimum.accumulate(level)
    above = level - best
    least = log1p(min(settings.divergence.slow_rise, settings.spike.slow_rise))
    if above.max() < least:
        return
    # The noise counts as it was at the best level, for a run that blows up also turns wild.
    at_best = np.maximum.accumulate(np.where(above == 0, np.arange(len(curve)), 0))
    noise = np.minimum(curve.noise, CALM_MARGIN * curve.noise[at_best])
    unsure = noise * max(MEDIAN_ERROR / sqrt(window), LEAST_MEDIAN_ERROR)
    tops, lasts = stretches(above >= np.maximum(least, curve.noises(settings.spike.noises) * unsure))
    done = -1
    for top, last in zip(tops.tolist(), lasts.tolist(), strict=True):
        is_known = covered[top : last + 1].mean() > 0.5 and covered[top : top + window].any()
        if top <= done or is_known:
            continue
        base = float(best[top])
        margin = max(log1p(settings.divergence.rise), EDGE_NOISES * float(unsure[top]))
        reach = float(above[top : last + 1].max())
        start = top + 1 - (first_at_most(above[top::-1], 0, margin) or 1)
        end = first_at_most(level, last + 1, base + max(margin, min(reach / 4, least)))
        recovered = end is not None or (last < len(curve) - 1 and above[-1] < max(least, reach / 3))
        if not recovered or reach >= log1p(settings.spike.slow_rise):
            done = (end or len(curve)) - 1
            yield Rise(start, done, base, bool(recovered))
