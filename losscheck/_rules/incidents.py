"""One incident is one event: merges what several rules, and the log's fatal messages, say about it."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import replace
from typing import cast, get_args

import numpy as np

from losscheck._core.model import Mark
from losscheck._core.results import EventKind
from losscheck._rules.context import Context
from losscheck._rules.rule import Finding

_RISES = {"spike", "divergence", "resume_jump"}
_DEAD = {"nan", "zero_loss"}
_ABSORBS: dict[str, set[str]] = {
    "kl_spike": {"kl_spike", "spike", "divergence"},
    "nan": {"zero_loss", "scale_collapse"},
    "zero_loss": _DEAD | {"scale_collapse"},
    "high_loss": _RISES,
    **{kind: {"high_loss"} for kind in _RISES},
}
"""The kinds that are only a further sign of an incident which is already under way."""
_FIRST = ("kl_spike", "nan", "zero_loss")
"""Of findings that begin at one point, these name the incident."""


def merge(context: Context, findings: list[Finding]) -> list[Finding]:
    loss = context.run.loss

    def span(found: Finding) -> tuple[int, int]:
        """In points of the loss."""
        if found.series is loss:
            return found.start, found.end
        start, end = (_point_at(context, found, index) for index in (found.start, found.end))
        return start, end

    merged: list[Finding] = []
    latest: dict[str, int] = {}
    for found in sorted(findings, key=lambda found: (span(found)[0], found.kind not in _FIRST)):
        start, end = span(found)
        hosts = (at for kind, at in latest.items() if found.kind in _ABSORBS.get(kind, ()))
        at = next((at for at in hosts if start <= span(merged[at])[1] + 1), None)
        if at is None:
            latest[found.kind] = len(merged)
            merged.append(found)
        elif end > span(host := merged[at])[1] and host.series is found.series:
            merged[at] = replace(host, end=found.end, recovered=found.recovered)
        elif not found.recovered:
            merged[at] = replace(merged[at], recovered=False)
    for mark in context.run.marks:
        if mark.kind == "fatal" and mark.code in get_args(EventKind):
            _add_fatal(context, merged, mark)
    return sorted(merged, key=lambda found: (span(found)[0], found.kind in _DEAD))


def _point_at(context: Context, found: Finding, index: int) -> int:
    loss = context.run.loss
    after = min(int(np.searchsorted(loss.order, found.series.order[index])), len(loss) - 1)
    return after if after == 0 or loss.step[after] <= found.series.step[index] else after - 1


def _add_fatal(context: Context, findings: list[Finding], mark: Mark) -> None:
    """The message joins the event that it describes, or becomes it. It is recovered if training went on."""
    loss, kind = context.run.loss, cast(EventKind, mark.code)
    if not getattr(context.settings, kind).enabled:
        return
    index = max(0, bisect_right(loss.order, mark.order) - 1)
    recovered = index < len(loss) - 1
    alike = _RISES | {"high_loss"} if kind in ("divergence", "high_loss") else _DEAD | {"scale_collapse"}
    for at, found in enumerate(findings):
        if found.kind in alike and found.series is loss and found.start <= index <= found.end:
            named = "divergence" if found.kind == "spike" else found.kind
            ended = found.recovered and recovered
            findings[at] = replace(found, kind=named, recovered=ended, message=found.message or mark.text)
            return
    findings.append(Finding(kind, loss, index, index, recovered, context.level_before(index), mark.text))
