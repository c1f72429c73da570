"""Which lone points are too high to belong to the run's own noise, however heavy its tail."""

from __future__ import annotations

from math import log, log1p, sqrt

import numpy as np

from losscheck._core.model import Floats, Mask
from losscheck._core.rolling import quantile, stretches
from losscheck._core.settings import Spike
from losscheck._rules.curve import LONG_RUN, Curve

LONE_NOISE_SHARE = 0.75
"""Of the bar in noises. A lone point has the tail to pass as well."""
CHANCE = 0.001
"""The share of healthy runs in which three outliers may meet."""
FEW = 4
"""More outliers of one size than this are a habit of the run: hard batches, not incidents."""
TOWERING = 7.0
"""A doubling this many times the size of the run's other outliers is not one of them."""
SURE_RISE = 10.0
"""A point this many times the level, and above where the run began, is in no run's tail."""
BULK_MARGIN = 1.3
"""For the error in two quantiles of a few hundred points."""
GAP_SURPRISE = 6.5
"""A gap this many times the usual one occurs by chance in about one run in 300."""
GAP_SAMPLE = 30
LEAST_GAP = 0.2
"""On the log scale. Rounded values leave smaller gaps everywhere."""
_GAUSSIAN_98_TO_68 = 2.33
_TAIL_INDEX_PER_LOG_RATIO = 0.75
"""Student's t has a tail index of about 2/3 of the log of its excess in that ratio. This errs high."""


def lone_outliers(curve: Curve, bars: Spike) -> Mask:
    above = curve.height - curve.level
    size = np.expm1(above.clip(max=100)) / curve.noise
    noises = above / curve.noise / curve.noises(bars.noises)
    high = (above >= log1p(bars.lone_rise)) & (noises >= LONE_NOISE_SHARE)
    if not high.any():
        return high
    # The tail is that of the calm run: not of its steep first points, nor of a stretch that has blown up.
    around = curve.height - curve.residual
    calm = around - np.minimum.accumulate(around) < log1p(bars.slow_rise)
    starts, _ = stretches(calm & (size > 1))
    peaks = -np.sort(-np.maximum.reduceat(size * calm, starts)) if len(starts) else np.zeros(1)
    calm[: min(curve.window, np.count_nonzero(calm) // 4)] = False
    if 1 < len(stretches(high & calm)[0]) <= FEW:  # in a short run, a few spikes would be their own tail
        calm &= ~high
    spread = (np.expm1(curve.residual.clip(max=100)) / curve.noise)[calm]
    fifth = peaks[FEW] if len(peaks) > FEW else 0
    apart = high & (size > min(max(_bulk_limit(spread), 2 * fifth), _gap_limit(peaks)))
    doubled = above >= log1p(bars.slow_rise)
    if len(stretches(apart)[0]) > 2 * FEW:
        apart &= doubled
    # The bars below hold whatever the tail, so they rise with the tries that a long run gives it.
    tries = sqrt(max(1, len(curve) / LONG_RUN))
    towers = doubled & (size > TOWERING * tries * fifth)
    sure = (above >= log1p(SURE_RISE * tries)) & (curve.height > curve.height[: curve.window].max())
    outliers: Mask = apart | ((towers | sure) & (noises >= 1))
    return outliers


def chance_of_three(curve: Curve) -> float:
    """The height, in noises, that the run's own lone outliers reach three times in a row by chance."""
    rare = (CHANCE / len(curve)) ** (1 / 3)
    return quantile(
        (curve.height - curve.steady) / curve.noise,
        1 - max(rare, FEW / len(curve)) if len(curve) > FEW else 0,
    )


def _bulk_limit(size: Floats) -> float:
    """What noise of this shape reaches in one run of a hundred, were its tail a power law."""
    # A short run's top 2% is the outlier itself.
    share = min(0.98, 1 - FEW / max(len(size), 1))
    if share < 0.68:
        return 0.0
    body, shoulder = quantile(np.abs(size), 0.68), quantile(np.abs(size), share)
    heaviness = _TAIL_INDEX_PER_LOG_RATIO * log(max(shoulder / max(body, 0.5) / _GAUSSIAN_98_TO_68, 1))
    return float(BULK_MARGIN * shoulder * (100 * (1 - share) * len(size)) ** min(heaviness, 1))


def _gap_limit(peaks: Floats) -> float:
    """The size just above the lowest surprising gap among the sorted peaks.

    For any power-law tail, the k-th gap in log size, times k, has one exponential distribution. Peaks above
    a gap far wider than those below it are of another kind, however many they are.
    """
    gaps, rank = -np.diff(np.log(peaks.clip(min=1))), np.arange(1, len(peaks))
    sums = np.append(0, np.cumsum(gaps * rank))
    until = np.minimum(rank + GAP_SAMPLE, len(gaps))
    usual = (sums[until] - sums[rank]) / np.maximum(until - rank, 1)
    surprising = gaps * rank > usual * (GAP_SURPRISE + 2 * np.log(rank))
    found = np.flatnonzero(surprising & (gaps > LEAST_GAP) & (until - rank > GAP_SAMPLE // 3))
    return float(peaks[found[-1]] * 0.999) if len(found) else np.inf
