"""Where the log shows no cause: what it does show, what remains possible, and what would tell them apart."""

from __future__ import annotations

from losscheck._core.model import Role
from losscheck._core.words import listing, number, step
from losscheck._diagnose.amounts import lamb_rate
from losscheck._diagnose.context import EventContext, is_brief_spike
from losscheck._diagnose.signs import Signs

_TELLS_APART: dict[str, tuple[Role, str]] = {
    "lr_too_high": ("learning_rate", "the learning rate"),
    "lr_jump": ("learning_rate", "the learning rate"),
    "gradient_explosion": ("grad_norm", "the gradient norm"),
    "masked_nan": ("grad_norm", "the gradient norm"),
    "fp16_overflow": ("loss_scale", "the loss scale"),
    "policy_drift": ("reward", "the reward"),
}


def candidates(context: EventContext, signs: Signs) -> tuple[str, ...]:
    """The likeliest first."""
    event, facts = context.event, context.shared.facts
    if facts.point_is_pass:  # No batch stands out, and the data cannot change.
        if event.kind == "zero_loss":
            return ("masked_nan", "lr_too_high")
        may_be_resumed = context.is_rise and not context.shared.mark("load", "optimizer")
        return ("optimizer_state_lost",) * may_be_resumed + ("lr_too_high", "gradient_explosion")
    if event.kind == "kl_spike":
        return ("generation_settings",) if event.peak < 0 else ("policy_drift", "lr_too_high")
    if event.kind == "zero_loss":
        return ("masked_nan", "no_labels") if event.start_index else ("no_labels", "masked_nan")
    if event.kind == "resume_jump":
        # A printed loss of the very first step comes before any update. A tracker's may be an epoch's mean.
        is_first = event.start_index == context.shared.segment_starts[event.segment]
        if (
            is_first
            and context.shared.stride == 1
            and context.run.step_kind == "step"
            and context.run.format == "console"
        ):
            return ("wrong_weights", "data_state_lost")
        names = ["optimizer_state_lost", "lr_jump", "wrong_weights", "data_state_lost"]
    elif event.kind == "nan" and event.start_index == 0:
        names = ["bad_batch", "fp16_overflow", "lr_too_high"]
    elif context.is_rise or event.kind == "high_loss":
        names = ["lr_too_high", "gradient_explosion", "lr_jump", "bad_batch"]
        names = names[-1:] + names[:-1] if is_brief_spike(event) else names
    else:
        names = ["fp16_overflow", "lr_too_high", "gradient_explosion", "bad_batch"]
    # A sparse log can miss the explosion before a sudden NaN, but not that of a rise which it shows.
    is_norm_seen = context.around("grad_norm") is not None and (context.is_rise or context.shared.stride == 1)
    ruled_out = {
        "lr_jump": context.around("learning_rate") is not None,
        "gradient_explosion": is_norm_seen and not signs.norm_growth,
        "fp16_overflow": facts.precision in ("bf16", "fp32"),
    }
    return tuple(name for name in names if not ruled_out.get(name))


def observations(context: EventContext, signs: Signs) -> list[str]:
    said = [signs.norm_growth.sentence] if signs.norm_growth else []
    event = context.event
    if event.kind == "resume_jump" and event.start_index == context.shared.segment_starts[event.segment]:
        where = context.at(context.series, event.start_index)
        said.append(f"The very first loss after the resume is high, at {where}.")
    facts = context.shared.facts
    if facts.optimizer == "lamb" and facts.batch_size and facts.learning_rate:
        recipe = lamb_rate(facts.batch_size)
        said.append(
            f"The run uses LAMB at a rate of {number(facts.learning_rate)} and a global batch of "
            f"{step(facts.batch_size)}. That is {number(facts.learning_rate / recipe)} times "
            "ALBERT's rate for that batch."
        )
    if (found := context.around("learning_rate")) and 0 < found[1] < len(found[0]):
        rate, start, _ = found
        said.append(
            f"{rate.name} was {number(rate.value[start])} at {context.at(rate, start)}, with no jump."
        )
    return said


def to_log(context: EventContext, remaining: tuple[str, ...]) -> str | None:
    if context.shared.facts.logs_only_loss:
        return None
    wanted = [_TELLS_APART[name] for name in remaining if name in _TELLS_APART]
    missing = list(dict.fromkeys(what for role, what in wanted if role not in context.run.roles))
    if "bad_batch" in remaining:
        missing.append("the ids of each batch")
    if "wrong_weights" in remaining:
        missing.append("the loss of one fixed batch at each save and load")
    if not missing or len(remaining) < 2:
        return None
    return f"To tell these apart next time, log {listing(missing)}."
