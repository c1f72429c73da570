"""How long an event must last before a live run counts as failed.

An analysis calls every event that reaches the end of the log unrecovered. In a live log the end is only the
present, and each spike begins that way. Stopping a sound job costs more than letting a dead one run a little
longer, so these thresholds lean towards waiting.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from losscheck._core.model import Run, Series, counts_steps, is_resumed_after
from losscheck._core.results import Event
from losscheck._rules import rule_of

DEAD_POINTS = 3
"""One or two logged NaN in a row can be batches that overflowed, or that had no labels."""
DEAD_STEPS = 10
"""Bad batches come a few at a time. Past this many, it is the weights."""
DEAD_STEPS_AT_START = 20
"""A loss scaler halves once a step, so from 65,536 it has tried every scale within this many."""
RISEN_POINTS = 12
"""The fewest that give three medians, to tell a fall from a plateau."""
RISEN_STEPS = 100
"""Adam's moments carry one bad update for tens of steps, however densely the log samples them."""
SURE_EPOCHS = 2
"""In a log with no steps, so many epochs are taken to outlast any of the counts of steps above."""
GROSS_RATIO = 2
"""New data or a restart of the schedule can add tens of percent to a loss, but seldom doubles it."""
GROSS_SHARE = 0.05
"""Of the run before a gross rise. The longer a model has trained, the longer its way back can be."""
MILD_SHARE = 0.5
"""The same for a lesser rise, which may be a hump that follows the learning rate."""
BLOW_UP_RATIO = 100
"""Sound losses climb tenfold in warm-up. Neither that nor a slow fall excuses a loss this far up."""
RECOVERY_SHARE = 0.15
"""A loss that loses this share of its excess within a third of the event so far is still recovering."""
PRECEDENT = 2
"""An event must last this many times as long as any like it that the run has come back from."""


def is_confirmed(run: Run, event: Event, events: Sequence[Event], since: int) -> bool:
    """By its points. Only what was logged from the order `since` counts, and only after the last resume."""
    series = run.series[event.metric]
    since = max(since, *run.resumes[-1:], int(series.order[event.start_index]))
    rule = rule_of(event)
    if rule.shape in ("overflow", "end"):  # Runs do train on at the lowest scale, and a crash has no points.
        return False
    if rule.is_nan and np.isfinite(event.peak):  # The loss has vanished beside a NaN gradient norm.
        series = run.get("grad_norm") or series
    lasted, is_dead = _from(series, since), rule.shape == "dead"
    alike = (
        past
        for past in events
        if _recovered_unaided(run, past) and (rule_of(past).shape == "dead") == is_dead
    )
    precedent = PRECEDENT * max((past.end_index - past.start_index + 1 for past in alike), default=0)
    if is_dead:
        steps = DEAD_STEPS_AT_START if event.baseline is None else DEAD_STEPS
        return _has_lasted(run, _trailing_dead_points(lasted), max(DEAD_POINTS, precedent), steps)
    if rule.shape in ("stuck", "fall"):
        return _has_lasted(run, lasted, max(RISEN_POINTS, GROSS_SHARE * event.start_index), RISEN_STEPS)
    return _stays_up(run, event, lasted.take(np.isfinite(lasted.value)), max(RISEN_POINTS, precedent))


def _recovered_unaided(run: Run, event: Event) -> bool:
    """An event that a resume ended is no precedent for coming back unaided."""
    return event.recovered and not is_resumed_after(run, run.series[event.metric], event.end_index)


@np.errstate(all="ignore")
def _stays_up(run: Run, event: Event, lasted: Series, points: int) -> bool:
    if len(lasted) < points:
        return False
    baseline = event.baseline or 0.0
    _, before, now = (abs(np.median(third) - baseline) for third in np.array_split(lasted.value, 3))
    ratio = 1 + now / abs(baseline)
    if ratio < BLOW_UP_RATIO:
        if now < (1 - RECOVERY_SHARE) * before:
            return False
        if rate := run.get("learning_rate"):  # Its peak is the end of the warm-up.
            lasted = _from(lasted, int(rate.order[np.nan_to_num(rate.value).argmax()]))
    share = GROSS_SHARE if ratio >= GROSS_RATIO else MILD_SHARE
    earlier = len(run.series[event.metric]) - len(lasted)
    return _has_lasted(run, lasted, max(points, share * earlier), RISEN_STEPS)


def _has_lasted(run: Run, stretch: Series, points: float, steps: int) -> bool:
    if len(stretch) < points:
        return False
    span = float(stretch.step[-1] - stretch.step[0])
    # GloVe's iterations, and the steps of a series such as Keras's epoch_loss, are whole passes.
    if span >= SURE_EPOCHS and (run.step_kind == "epoch" or run.format == "glove" or "epoch" in stretch.name):
        return True
    return (span + 1 if counts_steps(run.step_kind) else len(stretch)) >= steps


def _from(series: Series, order: int) -> Series:
    return series.take(slice(int(np.searchsorted(series.order, order)), None))


def _trailing_dead_points(series: Series) -> Series:
    alive = np.flatnonzero(np.isfinite(series.value) & (series.value != 0))
    return series.take(slice(alive[-1] + 1 if len(alive) else 0, None))
