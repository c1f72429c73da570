"""Causes of a KL spike."""

from __future__ import annotations

from losscheck._core.rolling import middle
from losscheck._core.words import count, number
from losscheck._diagnose.causes.cause import Cause, Evidence
from losscheck._diagnose.scene import LOOK_BACK, Scene
from losscheck._diagnose.signs import Signs
from losscheck._names import is_update_kl

DRIFT_POINTS = 3
"""A peak of one or two updates is not drift."""
CLIP_GROWTH = 1.5
REWARD_FALL = 0.1


def _drifted(scene: Scene, signs: Signs) -> Evidence:
    event = scene.event
    points = event.end_index - event.start_index + 1
    if event.kind != "kl_spike" or event.peak < 0 or points < DRIFT_POINTS:
        return []
    evidence = [
        f"{event.metric} stays high for {count(points, 'update')}, and goes "
        f"{scene.change(scene.series, event.baseline or 0, event.peak_index)}."
    ]
    for role in ("clip_fraction", "reward"):
        side, start, end = scene.around(role) or (scene.series, 0, 0)
        if 0 < start < end:
            before, during = (
                middle(side.value[max(0, start - LOOK_BACK // 5) : start]),
                middle(side.value[start:end]),
            )
            worse = (
                during > CLIP_GROWTH * before
                if role == "clip_fraction"
                else before - during > REWARD_FALL * abs(before)
            )
            if worse:
                evidence.append(f"{side.name} went from {number(before)} to {number(during)} meanwhile.")
    has_witness = "clip_fraction" in scene.run.roles or "reward" in scene.run.roles
    return evidence if len(evidence) > 1 or not has_witness else []


def _misestimated(scene: Scene, signs: Signs) -> Evidence:
    event = scene.event
    is_lone = event.recovered and event.start_index == event.end_index and event.peak > 0
    if event.kind != "kl_spike" or not is_lone or is_update_kl(event.metric):
        return []
    return [
        f"{event.metric} is {number(event.peak)} at {scene.at(scene.series, event.start_index)} and "
        f"{number(scene.series.value[event.end_index + 1])} at the next point. A policy cannot go that far "
        "from its reference and come back in one step."
    ]


POLICY_DRIFT = Cause(
    "policy_drift",
    "The KL stays high for several updates, and the clip fraction rises or the reward falls.",
    _drifted,
)
KL_ESTIMATOR_OUTLIER = Cause(
    "kl_estimator_outlier",
    "The KL to the reference model is huge for one point, and normal at the next.",
    _misestimated,
)
GENERATION_SETTINGS = Cause(
    "generation_settings",
    "Sampling with top-k, top-p or a minimum length drives the KL estimate far below zero. "
    "A log cannot prove it.",
)
