"""One action and one fallback for an event. The words and flags are in advice.toml."""

from __future__ import annotations

import shlex
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from losscheck._core.results import Event
from losscheck._core.settings import ADVICE_FILE
from losscheck._core.words import capital, count, step, unit
from losscheck._diagnose.amounts import amounts
from losscheck._diagnose.causes import BY_NAME
from losscheck._diagnose.context import EventContext
from losscheck._diagnose.rollback import SavePoint
from losscheck._diagnose.signs import Signs

LITTLE_COST = 0.05
"""Going back to a checkpoint and rerunning costs more than this share of most runs."""


@cache
def catalogue() -> Mapping[str, Any]:
    return tomllib.loads(ADVICE_FILE.read_text(encoding="utf-8"))


def advise(context: EventContext, signs: Signs, event: Event, go_back: SavePoint | float | None) -> list[str]:
    """`go_back` is the last safe checkpoint, or the last sound step where no checkpoint is known."""
    values, units = amounts(context, signs, event), unit(context.run.step_kind)
    flags = flags_of(context.shared.facts.framework)
    plan = plan_named(_plan(context, event))
    action, fallback = (remedy_text(name, flags, values) for name in plan)

    # A log may be an excerpt, so the cost is weighed against the step that the run has reached.
    if event.recovered and event.steps_lost <= LITTLE_COST * context.series.step[-1]:
        back = f"after {count(event.steps_lost, units)}" if event.steps_lost else "at once"
        return [
            f"Nothing needs doing: the run was back {back}.",
            f"If it keeps happening, {action}. Failing that, {fallback}.",
        ]
    if event.kind == "spike" and not event.recovered:
        return ["The log ends here, too soon to tell. Let the run go on.", f"If the loss stays up, {action}."]
    if event.recovered:
        return [f"The run came back, so it can go on. Next time, {action}.", f"If that fails, {fallback}."]
    if isinstance(go_back, SavePoint):
        restart = _resume(go_back, flags, units)
    else:
        restart = (
            "start again"
            if go_back is None
            else f"resume from a checkpoint of {units} {step(go_back)} or earlier"
        )
    if go_back is not None and (catch := _flag(f"{plan[0]}_on_resume", flags, values)):
        restart = f"start again, or {restart} and make the new rate hold{catch}"
    return [f"{capital(action)}.", f"Then {restart}.", f"If it happens again, {fallback}."]


def plan_named(name: str) -> Sequence[str]:
    return BY_NAME[name].plan if name in BY_NAME else catalogue()["plans"][name]


def flags_of(framework: str | None) -> dict[str, str]:
    own = catalogue()["flags"].get(framework, {})
    return {**flags_of(own["like"]), **own} if "like" in own else dict(own)


def _resume(saved: SavePoint, flags: Mapping[str, str], units: str) -> str:
    values = {"step": f"{saved.step:.12g}"} if units == "step" else {}
    if saved.path:
        values["checkpoint"] = shlex.quote(saved.path)
    elif values and "checkpoint" in flags:
        values["checkpoint"] = flags["checkpoint"].format_map(values)
    flag = _flag("resume", flags, values)
    name = (
        saved.path
        if saved.path and saved.path not in flag
        else f"the checkpoint of {units} {step(saved.step)}"
    )
    return f"resume from {name}{flag}"


def _plan(context: EventContext, event: Event) -> str:
    facts, cause = context.shared.facts, event.candidates[0] if event.candidates else event.cause
    if facts.framework in catalogue()["plans"]:  # It has so few flags that the cause hardly matters.
        return f"{facts.framework}{'_resume' if cause == 'optimizer_state_lost' else ''}"
    is_large_batch = facts.optimizer == "lamb" or (facts.workers or 1) > 1 or facts.batch_size
    if facts.framework == "tensorflow" and event.kind == "nan" and not event.recovered:
        return "large_batch" if is_large_batch else "maybe_large_batch"
    if event.kind == "nan" and event.start_index == 0 and event.cause == "unknown":
        return "nan_from_start"
    if cause == "gradient_explosion" and (facts.clip_norm or "tighter_clip" in flags_of(facts.framework)):
        return "already_clipped"
    if cause == "masked_nan" and facts.precision in ("bf16", "fp32"):
        return "already_bf16"
    if cause == "policy_drift" and event.kind == "kl_spike" and context.series.variant != "update":
        return "reference_kl"
    return cause


def remedy_text(name: str, flags: Mapping[str, str] = {}, values: Mapping[str, str] = {}) -> str:
    remedy = catalogue()["remedies"].get(name, {"bare": name})
    try:
        text = remedy["text"].format_map(values)
    except KeyError:
        text = remedy["bare"]
    return f"{text}{_flag(name, flags, values)}"


def _flag(name: str, flags: Mapping[str, str], values: Mapping[str, str]) -> str:
    if name not in flags:
        return ""
    try:
        return f" ({flags[name].format_map(values)})"
    except KeyError:  # the flag's name alone, where there is no value for it
        return f" ({flags[name].partition('{')[0].rstrip(' =:')})"
