"""Sudden rises: one score over several widths, against the run's own noise and its own tail."""

from __future__ import annotations

from collections.abc import Iterator
from math import log1p

import numpy as np

from losscheck._core.model import Floats
from losscheck._core.rolling import stretches
from losscheck._signal.curve import MAX_WINDOW, MIN_WINDOW, Curve, Excess
from losscheck._signal.rises import Bars, Rise, follow, onset

SHORT_RUN = 8
"""A noise measured on few points is unsure: at this many the bars are doubled."""
LONG_RUN, TAIL_INDEX = 1000, 3
"""Past this many points chance has more tries, and the bar grows as the extreme of a heavy tail does."""
OPENING_SHARE = 7
"""The first updates overshoot, in up to this share of the run."""
SETTLED_SHARE = 0.25
"""Inside a long rise, a jump is a new one where the level had moved by less than this share of it."""
_LARGEST_EXPONENT = 100


def find_jumps(curve: Curve, bars: Bars) -> Iterator[Rise]:
    """In the order in which they begin. One may lie inside a longer one."""
    found = sorted(hit for width in curve.widths for hit in _hits(curve, curve.excess(width), bars))
    noise = curve.calm_noise
    busy_until = outer_end = -1
    for at, width, size, holds_in_chaos in found:
        ahead = curve.height[at : at + width]
        top = at if width == 1 else at + int((2 * ahead >= ahead.max() + curve.level[at]).argmax())
        if top <= busy_until or (top <= outer_end and not (holds_in_chaos and _had_settled(curve, at, size))):
            continue
        start = onset(curve, top, max(busy_until + 1, top - curve.window, 1), curve.level[at], noise[at])
        base = float(min(curve.level[start], curve.level[at]))
        rise = follow(curve, start, top, base, float(noise[start]), bars.lasting)
        if not _is_overshoot(curve, rise, bars):
            busy_until, outer_end = min(rise.end, top + curve.window), max(outer_end, rise.end)
            yield rise


def _hits(curve: Curve, excess: Excess, bars: Bars) -> Iterator[tuple[int, int, float, bool]]:
    """Where each stretch above the bar begins, and whether it also clears the noise that follows it."""
    is_large = excess.size >= log1p(bars.lone_rise if excess.width == 1 else bars.rise)
    if not is_large.any():
        return
    doubt = 1 + SHORT_RUN / len(curve)
    tries = max(1, len(curve) / LONG_RUN) ** (1 / (TAIL_INDEX * excess.width))
    noises = (bars.lone_noises if excess.width == 1 else bars.noises) * doubt * tries
    all_around = curve.noise_of(excess)
    noise = curve.calm(all_around) + bars.least_noise
    score = _score(excess.size, noise)
    tail = _end_of_tail(score, bars.gap_noises * doubt, bars.gap)
    starts, _ = stretches(is_large & ((excess.size >= noises * noise) | (score >= tail)))
    sizes = np.maximum.reduceat(np.where(is_large, excess.size, 0), starts) if len(starts) else np.zeros(0)
    noise = all_around[starts] + bars.least_noise
    holds = (sizes >= noises * noise) | (_score(sizes, noise) >= tail)
    yield from zip(starts.tolist(), [excess.width] * len(starts), sizes.tolist(), holds.tolist(), strict=True)


def _score(size: Floats, noise: Floats) -> Floats:
    """In shares of the level, not logs: a log would flatten the tail that a spike must stand out from."""
    score, above = np.zeros(len(size)), size > noise  # A tail lies above the noise, so the rest is left at 0.
    rise, usual = (np.expm1(np.minimum(each[above], _LARGEST_EXPONENT)) for each in (size, noise))
    score[above] = rise / usual
    return score


def _end_of_tail(score: Floats, least: float, gap: float) -> float:
    """The lowest peak above a gap among the run's own peaks.

    Peaks above a gap are of another kind however many they are, so spikes that recur do not raise the bar.
    """
    starts, _ = stretches(score > 1)
    peaks = np.sort(np.maximum.reduceat(score, starts)) if len(starts) else np.zeros(0)
    # A heavy tail leaves a gap below its highest peak by chance far more often than below two or more.
    gaps = 1 + gap * np.where(np.arange(len(peaks)) == len(peaks) - 1, 2, 1)
    is_apart = (peaks >= least) & (peaks >= gaps * np.append(1, peaks[:-1]))
    return float(peaks[is_apart].min(initial=np.inf))


def _had_settled(curve: Curve, at: int, size: float) -> bool:
    before = curve.trend[max(0, at - curve.window) : at - curve.window // 4]
    return bool(np.abs(before - curve.level[at]).max() < SETTLED_SHARE * size)


def _is_overshoot(curve: Curve, rise: Rise, bars: Bars) -> bool:
    """An early bump must clear the bar of a slow hump, and twice over if it stays under the first loss."""
    opening = min(max(len(curve) // OPENING_SHARE, MIN_WINDOW), 2 * MAX_WINDOW)
    if not rise.recovered or rise.start >= opening:
        return False
    peak = curve.height[rise.start : rise.end + 1].max()
    gives_back = rise.end - rise.start >= 2 and peak <= curve.height[0]
    return bool(peak - rise.base < log1p(bars.hump) * (2 if gives_back else 1))
