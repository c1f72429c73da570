from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from losscheck._core.model import Floats, Run, Series
from losscheck._core.rolling import centred, first_at_most, median_of_three, middle, quantile, stretches
from losscheck._core.settings import KlSpike
from losscheck._rules.context import Context
from losscheck._rules.rewards import reward_fall
from losscheck._rules.rule import Finding, Rule

MIN_HISTORY = 3
RANGE_POINTS = 100
RANGE_QUANTILE = 0.97
"""The KL's range is the top of its last hundred points, less the few that were spikes themselves."""
RAMP_POINTS = 3
"""The range is taken this many points back, so that a rise over a few updates counts whole."""
SETTLED_RATIO = 10
"""A KL to the reference model starts at 0 and grows. One that stays up must grow this much more."""


def _find(context: Context) -> Iterator[Finding]:
    run = context.run
    if run.kind in ("rl", "other"):
        for series in run.all("kl"):
            yield from _upward(series, context.settings.kl_spike)
            yield from _downward(series, context.settings.kl_spike)
            yield from _runaway(series, context.run, context.settings.kl_spike)


def _upward(kl: Series, bars: KlSpike) -> Iterator[Finding]:
    values = np.nan_to_num(kl.value, nan=0.0)
    recent = np.full(len(values), np.inf)
    recent[MIN_HISTORY:] = values[
        np.maximum(np.arange(MIN_HISTORY, len(values)) - RAMP_POINTS, MIN_HISTORY - 1)
    ]
    done = -1
    for top in np.flatnonzero((values >= bars.least) & (values / bars.ratio >= recent)).tolist():
        before = values[max(0, top - RANGE_POINTS) : max(MIN_HISTORY, top - RAMP_POINTS + 1)]
        usual = quantile(np.abs(before), RANGE_QUANTILE) if top > done else np.inf
        if values[top] / bars.ratio < usual:
            continue
        edge, start = max(2 * usual, bars.least / 2), top
        while start > max(done + 1, top - RAMP_POINTS) and values[start - 1] > edge:
            start -= 1
        back = first_at_most(values, top, edge)
        end = (back or len(values)) - 1
        if _is_incident(values, start, end, usual, bars):
            done = end
            yield Finding("kl_spike", kl, start, end, back is not None, middle(before))


def _is_incident(values: Floats, start: int, end: int, usual: float, bars: KlSpike) -> bool:
    """With hindsight: a size that the rest of the run goes on to make normal was only growth."""
    peak, rest = (
        values[start : min(end + 1, start + RANGE_POINTS)].max(),
        values[end + 1 : end + 1 + RANGE_POINTS],
    )
    if len(rest):
        return bool(peak / bars.ratio >= quantile(rest, 0.9) or len(rest) < RANGE_POINTS // 10)
    grows_from_zero = abs(values[0]) < usual / bars.ratio or usual == 0
    if grows_from_zero and start < RANGE_POINTS // 5:
        return False
    return bool(peak >= SETTLED_RATIO * usual)


def _runaway(kl: Series, run: Run, bars: KlSpike) -> Iterator[Finding]:
    """Slow growth is normal while the reward rises. It is a failure where the reward is lost with it."""
    if not (fall := reward_fall(run)):
        return
    level = centred(np.nan_to_num(kl.value, nan=0.0), 5)
    best = min(int(np.searchsorted(kl.order, fall.reward.order[fall.best_index])), len(kl) - 1)
    usual = level[: max(best + 1, len(kl) // 5)].max()
    if usual > 0 and level[-1] >= max(bars.ratio * usual, bars.least):
        start = int(np.flatnonzero(level <= 2 * usual)[-1]) + 1
        yield Finding("kl_spike", kl, min(start, len(kl) - 1), len(kl) - 1, False, float(usual))


def _downward(kl: Series, bars: KlSpike) -> Iterator[Finding]:
    values = np.nan_to_num(kl.value, nan=0.0)
    # The estimate is noisy in proportion to the KL itself.
    limit = max(bars.negative, 2 * middle(np.abs(np.diff(values))) if len(values) > 1 else 0)
    steady = median_of_three(values)
    for start, end in zip(*(edge.tolist() for edge in stretches(steady < -bars.negative)), strict=True):
        if values[start : end + 1].min() <= -bars.ratio * limit / 2:
            baseline = middle(values[max(0, start - RANGE_POINTS) : start]) if start else None
            yield Finding("kl_spike", kl, start, end, end < len(values) - 1, baseline)


KL_SPIKE = Rule(
    "kl_spike",
    detects=(
        "An RL run's KL leaves its range: it reaches `ratio` times the top of its last hundred points and "
        "at least `least` nats, or it stays below -`negative`. Slow growth counts only where the reward is "
        "lost with it. Every logged KL is checked. A jump in the "
        "loss at the same step is the same incident. Indices count the KL's points."
    ),
    false_alarms="One long completion can make the estimate huge for a step while the policy barely moves.",
    find=_find,
)
