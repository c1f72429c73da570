"""The values that advice quotes, worked out from the log."""

from __future__ import annotations

import math
from collections.abc import Iterator

from losscheck._core.model import counts_steps
from losscheck._core.results import Event
from losscheck._core.rolling import middle
from losscheck._core.words import step
from losscheck._diagnose.context import LOOK_BACK, EventContext
from losscheck._diagnose.signs import Signs

SAFE_RATE_SHARE = 0.5
"""Of the rate at which trouble began. Harm builds up before it shows, so that rate is itself too high."""
CLIP_MARGIN = 2
KL_MARGIN = 2.5
"""A limit this many times the usual size leaves ordinary steps alone."""
LAMB_RATE, LAMB_BATCH, LAMB_STEPS = 0.00176, 4096, 125_000
"""The defaults of google-research/albert."""

Amounts = Iterator[tuple[str, str | float | None]]


def amounts(context: EventContext, signs: Signs, event: Event) -> dict[str, str]:
    """By the names that advice.toml uses. One that the log cannot give is left out."""
    found = (*_rates(context, signs, event), *_limits(context, event), *_batches(context, event))
    return {name: value if isinstance(value, str) else f"{value:.12g}" for name, value in found if value}


def lamb_rate(batch: float) -> float:
    return LAMB_RATE * math.sqrt(batch / LAMB_BATCH)


def _rates(context: EventContext, signs: Signs, event: Event) -> Amounts:
    if jump := signs.rate_jump:
        yield "rate_before", _rounded(jump.series.value[jump.index - 1], 2)
    if not (peak := context.shared.peak_rate):
        return
    troubled = peak
    if event.cause == "lr_too_high" and (found := context.around("learning_rate")):
        rate, start, _ = found
        warning = signs.first(context)
        highest = context.shared.highest_rate
        onset = min(max(0, start - (warning.lead if warning else 0)), len(rate) - 1)
        troubled = rate.value[highest[onset]] or peak
        if context.run.step_kind == "step" and (top := highest[-1]) < len(rate) - 1:
            longest = (context.shared.facts.planned_steps or math.inf) / 2
            yield "warmup", _rounded(2 * rate.step[top], 2) if 2 * rate.step[top] <= longest else None
    yield "peak_rate", _rounded(peak, 3)
    yield "rate", _round_down(SAFE_RATE_SHARE * troubled)


def _limits(context: EventContext, event: Event) -> Amounts:
    if (found := context.around("grad_norm")) and found[1] > 0:
        usual = middle(found[0].value[max(0, found[1] - 2 * LOOK_BACK) : found[1]])
        yield "clip", _round_down(CLIP_MARGIN * usual)
        yield "tight_clip", _round_down(min(usual, (context.shared.facts.clip_norm or 1) / 2))
    if event.kind == "kl_spike" and event.baseline:
        yield "kl_metric", event.metric
        yield "usual_kl", _rounded(event.baseline, 2)
        yield "target_kl", _round_down(KL_MARGIN * event.baseline)


def _batches(context: EventContext, event: Event) -> Amounts:
    facts = context.shared.facts
    if event.skip_steps and counts_steps(context.run.step_kind):
        first, last = map(step, event.skip_steps)
        yield (
            "batches",
            f"the batch of step {first}" if first == last else f"the batches of steps {first} to {last}",
        )
    yield "half", "fp16" if facts.precision == "fp16" or event.cause == "fp16_overflow" else None
    yield "workers", facts.workers if (facts.workers or 0) > 1 else None
    if batch := facts.batch_size:
        yield "batch", step(batch)
        yield "lamb_rate", _rounded(lamb_rate(batch), 3)
        yield "lamb_steps", step(round(LAMB_STEPS * LAMB_BATCH / batch))


def _rounded(value: float, digits: int) -> float | None:
    return float(f"{value:.{digits}g}") if 0 < value < math.inf else None


def _round_down(value: float) -> float | None:
    """To one digit, as people write such settings."""
    if not 0 < value < math.inf:
        return None
    digits, exponent = f"{value:.6e}".split("e")
    return float(f"{digits[0]}e{exponent}")
