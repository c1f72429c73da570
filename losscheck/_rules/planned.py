"""Rises that the training plan explains. They get a reassuring note, and are no event."""

from __future__ import annotations

from math import log, log1p

import numpy as np

from losscheck._core.model import Ints, Note, Run
from losscheck._core.rates import rate_jumps
from losscheck._core.rolling import middle, quantile
from losscheck._core.settings import Settings
from losscheck._core.words import count, named_step
from losscheck._rules.curve import Curve
from losscheck._rules.rises import Rise

RESTART_TOLERANCE = 1.05
"""A restart goes back to the earlier peak rate, or below it. Higher is a fault."""
PLANNED_RISE = 5.0
"""A restart or an epoch's first batches can undo this much. More is a spike whatever set it off."""
REPEATS = 3
WARM_UP_SHARE = 0.1
WARM_UP_RISE = 50.0
"""A detector starts with few boxes matched, so its loss may grow tens of times as more are."""
SETTLED_FALL = 0.8
"""A loss at this share of an earlier value has clearly fallen."""

MIN_STAGE_POINTS = 20
"""A setting that changes more often than this is a property of each batch, not a stage."""


def set_aside_planned(
    run: Run, curve: Curve, rises: list[Rise], settings: Settings
) -> tuple[list[Rise], list[Note]]:
    notes, restarts = [], warm_restarts(run, curve)
    if len(restarts):
        rises = [rise for rise in rises if not _follows(curve, rise, restarts, curve.window)]
        first = named_step(run.step_kind, run.loss.step[curve.index[restarts[0]]])
        message = (
            f"The learning rate restarts {count(len(restarts), 'time')}, first at {first}. "
            "A bump in the loss after a warm restart is by design."
        )
        notes.append(Note("warm_restarts", message, "reassurance"))
    if not rises:
        return rises, notes

    epochs = epoch_starts(run, curve)
    at_epochs = {rise for rise in rises if rise.recovered and _follows(curve, rise, epochs, 2)}
    if len(at_epochs) >= max(REPEATS, len(epochs) / 4):
        rises = [rise for rise in rises if rise not in at_epochs]
        message = (
            f"The loss jumps at the turn of {len(at_epochs):,} epochs and falls back, "
            "as a running mean that starts afresh or a small last batch does."
        )
        notes.append(Note("epoch_sawtooth", message, "reassurance"))

    for setting in (one for one in run.series.values() if one.variant == "stage"):
        turns = np.searchsorted(run.loss.order[curve.index], setting.order[1:][np.diff(setting.value) != 0])
        staged = [rise for rise in rises if _opens_stage(curve, rise, turns)]
        if staged and len(turns) * MIN_STAGE_POINTS <= len(curve):
            rises = [rise for rise in rises if rise not in staged]
            first = named_step(run.step_kind, run.loss.step[curve.index[staged[0].start]])
            message = f"The loss steps up at {first}, where {setting.name} changes."
            notes.append(Note("new_stage", message, "reassurance"))

    if is_detector(run):
        for rise in [rise for rise in rises if _is_last_stage(curve, rise, settings)]:
            rises.remove(rise)
            message = (
                f"The loss steps up at {named_step(run.step_kind, run.loss.step[curve.index[rise.start]])}. "
                "A detector's does when its augmentation is switched off for the last epochs."
            )
            notes.append(Note("detection_stage", message, "reassurance"))
    return rises, notes


def warm_restarts(run: Run, curve: Curve) -> Ints:
    """The curve's points at which a rate that had decayed goes back up, away from any resume."""
    rate = run.get("learning_rate")
    if rate is None or len(rate) < REPEATS:
        return np.zeros(0, dtype=np.int64)
    value, peak = rate.value, np.maximum.accumulate(rate.value)
    at = rate_jumps(value)
    at = at[
        (value[at] <= RESTART_TOLERANCE * peak[at - 1]) & (np.diff(run.segments(rate.order))[at - 1] == 0)
    ]
    # One jump alone may be a scheduler that was lost. A plan repeats.
    at = at[np.append(True, np.diff(at) > REPEATS)] if len(at) else at
    positions: Ints = np.searchsorted(run.loss.order[curve.index], rate.order[at]).clip(max=len(curve) - 1)
    return positions if len(positions) > 1 else positions[:0]


def epoch_starts(run: Run, curve: Curve) -> Ints:
    """The curve's points that open an epoch, where epochs span several points."""
    epochs = run.get("epoch")
    if epochs is None:
        return np.zeros(0, dtype=np.int64)
    with np.errstate(invalid="ignore"):
        turns = epochs.order[1:][np.diff(np.floor(epochs.value)) > 0]
    positions = np.unique(np.searchsorted(run.loss.order[curve.index], turns))
    positions = positions[(positions > 0) & (positions < len(curve))]
    return positions if 2 * REPEATS * len(positions) < len(curve) else positions[:0]


def _follows(curve: Curve, rise: Rise, moments: Ints, within: int) -> bool:
    """Whether a rise of modest size begins at one of these moments, or just after."""
    nearest = np.searchsorted(moments, rise.start + 1, side="right") - 1
    if rise.at_resume or nearest < 0 or rise.start - moments[nearest] > within:
        return False
    # It must be over before the next, unless the log ends first.
    in_time = nearest + 1 == len(moments) or rise.end <= moments[nearest + 1]
    height = curve.height[rise.start : rise.end + 1]
    is_unfinished = nearest > 0 and 2 * len(height) < moments[nearest] - moments[nearest - 1]
    return bool(
        in_time and (rise.recovered or is_unfinished) and height.max() - rise.base < log(PLANNED_RISE)
    )


def is_detector(run: Run) -> bool:
    return any(one.variant == "box" for one in run.series.values())


def end_of_warm_up_climb(run: Run, curve: Curve, settings: Settings) -> int:
    """Where a detector's loss stops climbing from its start, or 0. The rules judge the curve from there."""
    if not is_detector(run):
        return 0
    rate, opening = run.get("learning_rate"), int(WARM_UP_SHARE * len(curve)) + 1
    if rate is not None and rate.value[0] < rate.value.max():
        peak_rate = rate.order[rate.value.argmax()]
        opening = max(opening, int(np.searchsorted(run.loss.order[curve.index], peak_rate)) + 1)
    height = curve.steady
    top = int(height[:opening].argmax())
    fell_first = height[: top + 1].min() < height[0] + log(SETTLED_FALL)
    climbed = log1p(settings.spike.rise) < height[top] - height[0] < log(WARM_UP_RISE)
    died = curve.index[-1] < len(run.loss) - 1 or any(mark.kind == "fatal" for mark in run.marks)
    settles = height[top:].min() < height[top] + log(SETTLED_FALL) or (opening >= len(curve) and not died)
    return min(top, len(curve) - 2) if climbed and settles and not fell_first else 0


def has_partial_first_point(run: Run, curve: Curve) -> bool:
    """A loop that divides its running sum by the logging interval prints a first loss far too low."""
    steps, values = run.loss.step[curve.index], run.loss.value[curve.index]
    if len(curve) <= 2 * REPEATS or steps[0] > 1:
        return False
    interval, second = steps[2] - steps[1], middle(values[1 : 1 + REPEATS])
    is_divided = (
        interval > REPEATS and values[0] * interval / REPEATS < second < values[0] * interval * REPEATS / 2
    )
    has_fallen = middle(values[-REPEATS:]) < SETTLED_FALL * second
    return bool((is_divided and has_fallen) or values[0] < 0 < quantile(values[1:], 0.03))


def _opens_stage(curve: Curve, rise: Rise, turns: Ints) -> bool:
    is_modest = curve.height[rise.start : rise.end + 1].max() - rise.base < log(PLANNED_RISE)
    return bool(is_modest and (np.abs(turns - rise.start) <= 1).any())


def _is_last_stage(curve: Curve, rise: Rise, settings: Settings) -> bool:
    is_small = curve.height[rise.start :].max() - rise.base < log1p(settings.divergence.slow_rise)
    return bool(is_small and not rise.recovered and not rise.at_resume and rise.start > len(curve) / 2)
