from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from losscheck._core.model import Floats
from losscheck._core.rolling import middle, stretches
from losscheck._rules.context import Context
from losscheck._rules.rule import Finding, Rule

LASTING_POINTS = 2
PASSING_POINTS = 10
"""With no NaN beside it, a zero must last this long to the end, or this long in mid-run. A batch whose
labels are all masked gives a lone one."""
APPROACH_POINTS = 5
ROUNDING_POINTS, ROUNDING_SAMPLE = 20, 1000
ROUNDING_STEPS = 5
"""Twenty values show how a log rounds. A loss within five such steps of 0 can round to it."""


def _find(context: Context) -> Iterator[Finding]:
    run, loss = context.run, context.run.loss
    if not (zero := loss.value == 0).any() or run.kind == "other":
        return
    norm = run.get("grad_norm")
    norms, logged = loss.beside(norm) if norm else (loss.value, np.zeros(len(loss), dtype=bool))
    broken = np.append(0, np.cumsum(logged & ~np.isfinite(norms)))
    starts, ends = stretches(zero)
    lengths, at_end = ends - starts + 1, ends == len(loss) - 1
    hides_nan = (2 * (broken[ends + 1] - broken[starts]) > lengths) & (at_end | (lengths >= LASTING_POINTS))
    lasts = (lengths >= np.where(at_end, LASTING_POINTS, PASSING_POINTS)) & (run.kind == "supervised")
    for each in np.flatnonzero(hides_nan | lasts).tolist():
        start, end = int(starts[each]), int(ends[each])
        learns = _has_gradient(norms[start : end + 1][logged[start : end + 1]])
        if hides_nan[each] or not (learns or _converged(context, start)):
            yield Finding("zero_loss", loss, start, end, not at_end[each], context.level_before(start))


def _has_gradient(norms: Floats) -> bool:
    """DeepSpeed repeats its last norm while it skips steps, so a norm that never moves proves nothing."""
    return (
        len(norms) > 0 and middle(norms) > 0 and (len(norms) < 3 or bool((norms != norms[-1]).mean() > 0.5))
    )


def _converged(context: Context, start: int) -> bool:
    values = context.run.loss.value
    before = context.sound[: np.searchsorted(context.sound, start)]
    if not len(before):
        return False
    opening, earlier = np.abs(values[before[:APPROACH_POINTS]]), np.abs(values[before[-ROUNDING_SAMPLE:]])
    approach = min(middle(earlier[-APPROACH_POINTS:]), earlier[-1])
    if approach < context.settings.zero_loss.from_level * middle(opening):
        return True
    gaps = np.diff(np.unique(earlier))
    return len(earlier) >= ROUNDING_POINTS and len(gaps) > 0 and approach <= ROUNDING_STEPS * gaps.min()


ZERO_LOSS = Rule(
    "zero_loss",
    detects=(
        "The loss is exactly 0.0, and that hides a NaN or masked labels. It counts beside a NaN gradient "
        "norm. Otherwise it must last, and come from the start or in one step from a normal level. A zero "
        "beside a live gradient, a zero reached through tiny values, and the zeros of RL and DPO "
        "do not count."
    ),
    false_alarms=(
        "A hinge loss that is truly zero, or a GRPO loss, where the log has no gradient norm or reward."
    ),
    find=_find,
)
