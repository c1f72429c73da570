"""A loss as the rules see it: on a log scale, with its level and its noise."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt

import numpy as np

from losscheck._core.model import Floats, Ints
from losscheck._core.rolling import centred, median_of_three, quantile, trailing

WINDOW_SHARE = 15
MIN_WINDOW, MAX_WINDOW = 5, 41
"""The level is a median over 1/15 of the run. Five points pass over two outliers; 41 settle any noise."""
FALLING_MOVES, FALLING_SHARE = 21, 0.8
"""Noise moves down half the time, and hardly ever in 17 moves of 21."""
NOISE_WINDOWS = 4
MIN_NOISE_POINTS = 40
NOISE_SHARE = 40
"""A spread takes more points to settle than a median does. A long run needs more still, or somewhere
in it the estimate is low by chance."""
DRIFT_WINDOWS = 16
"""An event lifts about one window of points above the window before. Among 16, three do not count."""
LONG_RUN = 3000
"""Past this many points, chance has more tries, and the bar rises as the extreme of a Gaussian does."""
CALM_MARGIN = 1.5
"""The noise before a point is an estimate from fewer points, so it counts only with this margin."""
START_QUANTILE = 0.97
"""The starting loss is the level that the first 3% of a falling run exceeds, so one huge value is not it."""

_STEP_TO_SIGMA = 1.63
"""For Gaussian noise, the upper quartile of the distances between neighbours is 1.63 sigma."""
_UPPER_QUARTILE = 0.674
_LEAST_NOISE = 1e-6


@dataclass(frozen=True, eq=False)
class Curve:
    index: Ints
    """Of each point in the loss series. Points that are not finite are left out."""
    height: Floats
    """The log of the loss plus `offset`, so that equal distances are equal ratios."""
    offset: float

    @classmethod
    def of(cls, values: Floats, index: Ints, floor: float) -> Curve:
        values = values[index]
        low = quantile(values, 1 - START_QUANTILE)
        start = min(quantile(values, START_QUANTILE), max(values[0], quantile(values[:3], 0.5)))
        # A loss that goes below zero has no natural zero, so its own range stands in for its size.
        offset = floor * abs(start) if low >= 0 else max(start - low, abs(low)) - low
        least = max(offset * floor, np.finfo(np.float64).tiny)
        with np.errstate(over="ignore"):
            return cls(index, np.log((values + offset).clip(least, np.finfo(np.float64).max)), float(offset))

    def __len__(self) -> int:
        return len(self.height)

    def loss_at(self, height: float) -> float:
        return float(np.exp(height) - self.offset)

    @cached_property
    def window(self) -> int:
        return min(max(len(self) // WINDOW_SHARE, MIN_WINDOW), MAX_WINDOW) | 1

    @cached_property
    def level(self) -> Floats:
        """Where the loss was just before each point.

        A long median lags behind a fast fall, and a short one follows every dip. So the short one counts
        only where most of the last moves were downward.
        """
        settled, recent = trailing(self.height, self.window), trailing(self.height, 3)
        span = min(self.window, FALLING_MOVES)
        falls: Floats = np.cumsum(np.append(np.zeros(span + 2), np.diff(self.height)[:-1] < 0))
        is_falling = falls[span:] - falls[:-span] >= FALLING_SHARE * span
        was_falling = np.append([False] * 3, is_falling[:-3])[: len(self)]  # an event's onset ends a fall
        return np.where(is_falling | was_falling, np.minimum(settled, recent + self.noise), settled)

    @cached_property
    def steady(self) -> Floats:
        return median_of_three(self.height)

    @cached_property
    def residual(self) -> Floats:
        """Each point's distance from the median around it, which no trend shifts."""
        return self.height - centred(self.height, self.window)

    @cached_property
    def noise(self) -> Floats:
        """The spread around each point, as a Gaussian's sigma. It looks ahead as well as back."""
        span = max(NOISE_WINDOWS * self.window, MIN_NOISE_POINTS, len(self) // NOISE_SHARE)
        moves = np.abs(np.diff(self.height))
        moves = np.append(moves[0], moves)
        if len(self) < MIN_NOISE_POINTS:
            # One event would be most of the upper quartile, and the trend is much of each move.
            move = quantile(moves[1:], 0.5)
            bend = quantile(np.abs(np.diff(self.height, 2)), 0.5) if len(self) > MIN_WINDOW else move
            return np.full(len(self), max(min(move, bend), move / 2, _LEAST_NOISE))
        jitter = centred(moves, span, 0.75) / _STEP_TO_SIGMA
        # A logged running mean moves little from point to point, yet it wanders.
        wander = centred(np.abs(self.residual), span, 0.68)
        around = np.maximum(jitter, wander)
        # The chaos after an event must not hide the event.
        behind = around[(np.arange(len(self)) - span // 2).clip(min=0)]
        noise: Floats = np.maximum(np.minimum(around, CALM_MARGIN * behind), self._drift(span)).clip(
            min=_LEAST_NOISE
        )
        return noise

    def noises(self, bar: float) -> float:
        """The bar for a run of this length. Few points give an unsure noise, and many give it more tries."""
        return bar * (1 + 3 / len(self)) * sqrt(max(1, log(len(self)) / log(LONG_RUN)))

    def _drift(self, span: int) -> Floats:
        """How far the loss usually moves over one window, both up and down: slow waves in the data."""
        if len(self) < DRIFT_WINDOWS * 2 * MIN_WINDOW:
            return np.zeros(len(self))
        climbs = (self.steady[self.window :] - self.steady[: -self.window]) / sqrt(2)
        span = max(span, DRIFT_WINDOWS * self.window)
        usual = np.minimum(centred(climbs, span, 0.75), centred(-climbs, span, 0.75)) / _UPPER_QUARTILE
        return np.append(np.full(self.window, usual[0]), usual)
