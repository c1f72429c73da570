"""Causes in what a resume failed to restore."""

from __future__ import annotations

import numpy as np

from losscheck._core.model import Mark
from losscheck._core.words import number
from losscheck._diagnose.causes.cause import Cause, Evidence
from losscheck._diagnose.scene import Scene, Training, quote
from losscheck._diagnose.signs import Signs

SAME_RATE = 1.25
"""The rate after a resume counts as continuous within this ratio: some steps are replayed."""
FEW_UPDATES = 20
"""A point that averages more steps than this shows too little of what followed the resume."""
NORMAL_SHARE = 0.25
"""A first point that shows less of the jump than this is normal."""


def weights_alone(training: Training) -> Mark | None:
    """GloVe's line that loads parameters, if no line loads their squared gradients."""
    return None if training.said("load", "optimizer") else training.said("load", "weights")


def _optimizer_lost(scene: Scene, signs: Signs) -> Evidence:
    event, loss, training = scene.event, scene.series, scene.training
    loaded = weights_alone(training)
    is_after_load = loaded is not None and loaded.order < loss.order[event.start_index]
    unloaded = [f"{quote(loaded)} No line loads the squared gradients."] if loaded and is_after_load else []
    if event.kind != "resume_jump" or event.baseline is None:
        return unloaded if scene.is_rise else []
    first = int(training.segment_starts[event.segment])
    if training.facts.framework == "glove":
        if event.start_index != first or training.said("load", "optimizer"):
            return []
        jump = f"The cost went {scene.change(loss, event.baseline, first)}, the first resumed iteration."
        return [f"{jump} GloVe's data cannot change, so AdaGrad's steps must have.", *unloaded]
    if not (found := scene.around("learning_rate")):
        return []
    rate = found[0]
    after = scene.position(rate, first)
    if not 0 < after < len(rate) or not 1 / SAME_RATE < rate.value[after] / rate.value[after - 1] < SAME_RATE:
        return []
    steady = f"{rate.name} carries on at {number(rate.value[after])} across the resume."
    if loss.value[first] - event.baseline < NORMAL_SHARE * (event.peak - event.baseline):
        normal = f"The first loss after it is a normal {number(loss.value[first])} at {scene.at(loss, first)}"
        return [
            steady,
            f"{normal}, so the weights are right. The updates then raise it to {number(event.peak)}.",
        ]
    fades = np.nanmin(loss.value[event.peak_index : event.end_index + 2]) < (event.peak + event.baseline) / 2
    if 1 < training.stride <= FEW_UPDATES and fades and scene.run.step_kind != "epoch":
        return [
            steady,
            f"The loss jumps {scene.change(loss, event.baseline, first)} and then fades. That point already "
            "follows several updates, so wrong weights are not ruled out.",
        ]
    return []


OPTIMIZER_STATE_LOST = Cause(
    "optimizer_state_lost",
    "After a resume the rate is continuous, the first loss is normal, and the next ones jump. In GloVe: the "
    "first resumed cost jumps, or parameters are loaded without their squared gradients.",
    _optimizer_lost,
)
DATA_STATE_LOST = Cause(
    "data_state_lost", "A resume reads other data than the run had reached. A log cannot prove it."
)
WRONG_WEIGHTS = Cause(
    "wrong_weights",
    "A resume loads other or partial weights, so its very first loss is high. A log cannot prove it.",
)
