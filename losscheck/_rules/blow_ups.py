"""Losses that swing by nature (RL, GAN) are judged only by gross growth in size."""

from __future__ import annotations

import numpy as np

from losscheck._core.model import Run
from losscheck._core.results import EventKind
from losscheck._core.rolling import first_at_most, middle, quantile
from losscheck._core.settings import Settings
from losscheck._rules.rule import Finding

USUAL_QUANTILE = 0.95
MEMORY_POINTS = 5
"""Growth is measured from the largest size seen this many points earlier, so a short ramp counts whole."""
MIN_HISTORY = 10
"""Fewer points than this do not show the size of a loss that starts from zero, as GRPO's does."""


def find_blow_ups(run: Run, settings: Settings) -> list[Finding]:
    loss, ratio = run.loss, settings.divergence.blow_up
    index = np.flatnonzero(np.isfinite(loss.value))
    size = np.abs(loss.value[index])
    if len(size) < 2:
        return []
    lagged = np.maximum.accumulate(size)[(np.arange(len(size)) - MEMORY_POINTS).clip(min=0)]
    usual, into_nan = quantile(size, USUAL_QUANTILE), index[-1] < len(loss) - 1
    findings, done = [], 0
    for start in np.flatnonzero((size / ratio > lagged) & (lagged > 0)).tolist():
        if start <= done:
            continue
        back = first_at_most(size, start, lagged[start] * np.sqrt(ratio))
        done = (back or len(size)) - 1
        if back is not None:
            counts = size[start:back].max() / ratio > usual > 0
        elif into_nan and len(size) - start <= MIN_HISTORY:
            counts = True
        else:  # a logged KL is the better judge of a lasting change
            counts = start >= MIN_HISTORY and "kl" not in run.roles
        if counts:
            baseline = middle(loss.value[index[max(0, start - MIN_HISTORY) : start]])
            kind: EventKind = "divergence" if back is None else "spike"
            first, last = int(index[start]), int(index[done])
            findings.append(Finding(kind, loss, first, last, back is not None, baseline))
    return findings
