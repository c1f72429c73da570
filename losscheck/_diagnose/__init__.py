"""Why each event happened, and how to recover from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from losscheck._core.model import Note, Run
from losscheck._core.results import Event
from losscheck._core.settings import Settings
from losscheck._core.words import named_step
from losscheck._diagnose import unknown
from losscheck._diagnose.advice import advise
from losscheck._diagnose.causes import CAUSES
from losscheck._diagnose.causes.numerics import MASKED_NAN
from losscheck._diagnose.causes.resume import weights_alone
from losscheck._diagnose.checkpoints import Saved, last_safe, saved_of, spoilt
from losscheck._diagnose.scene import Scene, Training, is_brief_spike, position, quote
from losscheck._diagnose.signs import Sign, Signs


def diagnose(run: Run, events: Sequence[Event], settings: Settings) -> tuple[list[Event], list[Note]]:
    training = Training(run, events, settings)
    saved = saved_of(run) if events else []
    explained: list[Event] = []
    damaged: list[tuple[int, int]] = []
    for event in events:
        since = run.series[explained[-1].metric].order[explained[-1].end_index] if explained else -1
        scene = Scene(training, event, int(since))
        if explained and _follows_from(explained[-1], event):
            explained.append(_as_consequence(scene, explained[-1]))
        else:
            explained.append(_explain(scene, saved, damaged))
    return explained, _warnings(training)


def _explain(scene: Scene, saved: list[Saved], damaged: list[tuple[int, int]]) -> Event:
    """Adds the event's stretch of the loss to `damaged`."""
    event, signs = scene.event, Signs.of(scene)
    shown = ((cause.name, cause.shown_by(scene, signs)) for cause in CAUSES)
    cause, evidence = next(((name, evidence) for name, evidence in shown if evidence), ("unknown", []))
    remaining = unknown.candidates(scene, signs) if cause == "unknown" else ()
    warning = signs.first(scene)
    first_bad, last_bad = _damage(scene, warning)
    rollback = last_safe(saved, first_bad, damaged)
    is_harmless = cause in ("isolated_inf", "kl_estimator_outlier")
    damaged += [] if is_harmless else [(first_bad, last_bad)]
    suspects_data = cause in ("bad_batch", "isolated_inf") or (
        "bad_batch" in remaining and is_brief_spike(event)
    )
    event = replace(
        event,
        cause=cause,
        candidates=remaining,
        evidence=tuple(evidence or unknown.observations(scene, signs)),
        warning=warning.sentence if warning else None,
        warning_step=float(warning.series.step[warning.index]) if warning else None,
        rollback_step=rollback.step if rollback else None,
        rollback_path=rollback.path if rollback and rollback.on_disk else None,
        spoilt_steps=() if is_harmless else spoilt(saved, first_bad, last_bad),
        skip_steps=_batches(scene) if suspects_data else None,
    )
    last_sound = float(scene.run.loss.step[first_bad - 1]) if first_bad > 1 else None
    go_back = rollback or (None if saved else last_sound)
    advice = [*advise(scene, signs, event, go_back), unknown.to_log(scene, remaining)]
    return replace(event, advice=tuple(filter(None, advice)))


def _damage(scene: Scene, warning: Sign | None) -> tuple[int, int]:
    """The first and last points of the loss that are not sound."""
    event, loss = scene.event, scene.run.loss

    first = position(loss, scene.series, event.start_index) + scene.is_unlogged
    if event.kind == "resume_jump":
        first = int(scene.training.segment_starts[event.segment])
    if warning:
        first = min(first, position(loss, warning.series, warning.index))
    return min(first, len(loss)), position(loss, scene.series, event.end_index) if event.recovered else len(
        loss
    )


def _batches(scene: Scene) -> tuple[float, float]:
    """A point may be the mean of every step since the point before. Later points only show the damage."""
    event, stride = scene.event, scene.training.stride
    first = (
        event.start_step - stride + 1 if scene.run.step_kind != "epoch" and stride > 1 else event.start_step
    )
    if event.kind == "nan" or event.baseline is None:
        return first, event.end_step
    during = scene.series.value[event.start_index : event.end_index + 1]
    high = np.flatnonzero(during >= (event.baseline + event.peak) / 2)
    return first, float(scene.series.step[event.start_index + high[-1]]) if len(high) else event.peak_step


def _follows_from(earlier: Event, event: Event) -> bool:
    """Trouble in a run that never recovered from the last is no new incident."""
    return not earlier.recovered and earlier.segment == event.segment


def _as_consequence(scene: Scene, earlier: Event) -> Event:
    name = earlier.kind.replace("_", " ").replace("kl", "KL").replace("nan", "NaN")
    since = f"{name} at {named_step(scene.run.step_kind, earlier.start_step)}"
    evidence = MASKED_NAN.shown_by(scene, Signs.of(scene))
    cause = MASKED_NAN.name if evidence else earlier.cause
    return replace(
        scene.event,
        cause=cause,
        candidates=earlier.candidates if cause == "unknown" else (),
        evidence=(*evidence, f"It comes while the {since} is still going on."),
        advice=earlier.advice,
        rollback_step=earlier.rollback_step,
        rollback_path=earlier.rollback_path,
        spoilt_steps=earlier.spoilt_steps,
    )


def _warnings(training: Training) -> list[Note]:
    if not (loaded := weights_alone(training)):
        return []
    message = (
        f"{quote(loaded)} No line loads the squared gradients, so AdaGrad starts again with its largest "
        "steps. Save with -binary 2 -save-gradsq 1, and resume with -load-init-gradsq 1 "
        "-init-gradsq-file FILE."
    )
    return [Note("gradsq_not_loaded", message, "warning")]
