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
from losscheck._diagnose.causes.resume import weights_only_load
from losscheck._diagnose.context import EventContext, RunContext, is_brief_spike, position, quote
from losscheck._diagnose.rollback import SavePoint, last_safe, save_points, spoilt
from losscheck._diagnose.signs import Sign, Signs


def diagnose(run: Run, events: Sequence[Event], settings: Settings) -> tuple[list[Event], list[Note]]:
    shared = RunContext(run, events, settings)
    saved = save_points(run) if events else []
    explained: list[Event] = []
    damaged: list[tuple[int, int]] = []
    for event in events:
        since = run.series[explained[-1].metric].order[explained[-1].end_index] if explained else -1
        context = EventContext(shared, event, int(since))
        if explained and _follows_from(explained[-1], event):
            explained.append(_as_consequence(context, explained[-1]))
        else:
            explained.append(_explain(context, saved, damaged))
    return explained, _warnings(shared)


def _explain(context: EventContext, saved: list[SavePoint], damaged: list[tuple[int, int]]) -> Event:
    """Adds the event's stretch of the loss to `damaged`."""
    event, signs = context.event, Signs.of(context)
    shown = ((cause, cause.shown_by(context, signs)) for cause in CAUSES)
    cause, evidence = next((found for found in shown if found[1]), (None, []))
    remaining = () if cause else unknown.candidates(context, signs)
    warning = signs.first(context)
    first_bad, last_bad = _damage(context, warning)
    rollback = last_safe(saved, first_bad, damaged)
    is_harmless = cause and cause.is_harmless
    damaged += [] if is_harmless else [(first_bad, last_bad)]
    suspects_data = cause.blames_data if cause else "bad_batch" in remaining and is_brief_spike(event)
    event = replace(
        event,
        cause=cause.name if cause else "unknown",
        candidates=remaining,
        evidence=tuple(evidence or unknown.observations(context, signs)),
        warning=warning.sentence if warning else None,
        warning_step=float(warning.series.step[warning.index]) if warning else None,
        rollback_step=rollback.step if rollback else None,
        rollback_path=rollback.path if rollback and rollback.on_disk else None,
        spoilt_steps=() if is_harmless else spoilt(saved, first_bad, last_bad),
        skip_steps=_batches(context) if suspects_data else None,
    )
    last_sound = float(context.run.loss.step[first_bad - 1]) if first_bad > 1 else None
    go_back = rollback or (None if saved else last_sound)
    advice = [*advise(context, signs, event, go_back), unknown.to_log(context, remaining)]
    return replace(event, advice=tuple(filter(None, advice)))


def _damage(context: EventContext, warning: Sign | None) -> tuple[int, int]:
    """The first and last points of the loss that are not sound."""
    event, loss = context.event, context.run.loss

    first = position(loss, context.series, event.start_index) + context.is_unlogged
    if event.kind == "resume_jump":
        first = int(context.shared.segment_starts[event.segment])
    if warning:
        first = min(first, position(loss, warning.series, warning.index))
    last = position(loss, context.series, event.end_index) if event.recovered else len(loss)
    return min(first, len(loss)), last


def _batches(context: EventContext) -> tuple[float, float]:
    """A point may be the mean of every step since the point before. Later points only show the damage."""
    event, stride = context.event, context.shared.stride
    first = (
        event.start_step - stride + 1 if context.run.step_kind != "epoch" and stride > 1 else event.start_step
    )
    if event.kind == "nan" or event.baseline is None:
        return first, event.end_step
    during = context.series.value[event.start_index : event.end_index + 1]
    high = np.flatnonzero(during >= (event.baseline + event.peak) / 2)
    return first, float(context.series.step[event.start_index + high[-1]]) if len(high) else event.peak_step


def _follows_from(earlier: Event, event: Event) -> bool:
    """Trouble in a run that never recovered from the last is no new incident."""
    return not earlier.recovered and earlier.segment == event.segment


def _as_consequence(context: EventContext, earlier: Event) -> Event:
    name = earlier.kind.replace("_", " ").replace("kl", "KL").replace("nan", "NaN")
    since = f"{name} at {named_step(context.run.step_kind, earlier.start_step)}"
    evidence = MASKED_NAN.shown_by(context, Signs.of(context))
    cause = MASKED_NAN.name if evidence else earlier.cause
    return replace(
        context.event,
        cause=cause,
        candidates=earlier.candidates if cause == "unknown" else (),
        evidence=(*evidence, f"It comes while the {since} is still going on."),
        advice=earlier.advice,
        rollback_step=earlier.rollback_step,
        rollback_path=earlier.rollback_path,
        spoilt_steps=earlier.spoilt_steps,
    )


def _warnings(shared: RunContext) -> list[Note]:
    if not (loaded := weights_only_load(shared)):
        return []
    message = (
        f"{quote(loaded)} No line loads the squared gradients, so AdaGrad starts again with its largest "
        "steps. Save with -binary 2 -save-gradsq 1, and resume with -load-init-gradsq 1 "
        "-init-gradsq-file FILE."
    )
    return [Note("gradsq_not_loaded", message, "warning")]
