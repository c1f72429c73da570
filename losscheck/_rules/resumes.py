"""Rises that begin at a resume. They have a known place, so a lower bar and a baseline of their own."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import replace
from math import log1p

import numpy as np

from losscheck._core.model import Floats, Run
from losscheck._core.rolling import median_of_three, middle, quantile
from losscheck._core.settings import Settings
from losscheck._rules.curve import MIN_NOISE_POINTS, MIN_WINDOW, Curve
from losscheck._rules.rises import Rise, follow

LEAD_POINTS = 4
"""Lost state shows by the second update. A rise that starts later than this is not the resume's."""
MAX_RESUMES = 2000
"""Far more steps back than any job is resumed: these are ranks that write out of turn."""


def with_resume_jumps(run: Run, curve: Curve, rises: list[Rise], settings: Settings) -> list[Rise]:
    if len(run.resumes) > MAX_RESUMES:
        return rises
    rises, steps = list(rises), run.loss.step[curve.index]
    firsts = np.unique(np.searchsorted(run.loss.order[curve.index], run.resumes)).tolist()
    is_announced = any(mark.kind in ("resume", "load") for mark in run.marks)
    for first in (first for first in firsts if 0 < first < len(curve)):
        at = bisect_left(rises, first - 1, key=lambda rise: rise.start)
        if at and rises[at - 1].end >= first:
            continue  # the run was resumed while it was already in trouble
        base, noise = _level_to_resume(curve, steps, first, _is_continued(run, curve, first))
        bars = settings.resume_jump
        bar = max(log1p(bars.rise), bars.noises * noise)
        above = curve.height[first : first + LEAD_POINTS] - base
        if at < len(rises) and rises[at].start < first + LEAD_POINTS:
            rise = rises[at]
            if curve.height[rise.start : rise.end + 1].max() - base < bar:
                del rises[at]  # only the higher loss of the steps that are replayed
            elif rise.start >= first and (above.max() >= bar or rise.start <= first + 1):
                rises[at] = replace(rise, at_resume=True)
            continue
        # One high point is enough only where the loss has no noise: a mean over the whole data.
        if np.count_nonzero(above >= bar) >= (1 if noise == 0 and is_announced else 2):
            top = first + int((above >= bar).argmax())
            # A later blow-up is an event of its own, and must not set the measure of this one.
            until = rises[at].start if at < len(rises) else len(curve)
            early = Curve(curve.index[:until], curve.height[:until], curve.offset)
            jump = replace(follow(early, top, top, base, noise, settings), at_resume=True)
            if at < len(rises) and not jump.recovered:
                jump = replace(jump, recovered=rises[at].recovered)
            rises.insert(at, jump)
    return rises


def _is_continued(run: Run, curve: Curve, first: int) -> bool:
    """Whether the counter starts again from its first step although no training is replayed."""
    steps = run.loss.step
    return bool(steps[curve.index[first]] <= steps[0]) or bool(run.facts.restarts_count)


def _level_to_resume(curve: Curve, steps: Floats, first: int, continued: bool) -> tuple[float, float]:
    """The height and noise that the loss had when it last stood at the step that the run resumes from."""
    end = first
    if not continued and len(earlier := np.flatnonzero(steps[:first] < steps[first])):
        end = int(earlier[-1]) + 1
    before = curve.height[max(0, end - MIN_NOISE_POINTS) : end]
    if len(before) > 2 and (np.diff(before[-2 * MIN_WINDOW :]) < 0).all():
        return float(before[-1]), 0.0
    wobble = np.abs(before - median_of_three(before))
    noise = float(curve.noise[end - 1]) if len(before) > 2 else max(float(curve.noise[first]), 1e-9)
    return middle(before[-MIN_WINDOW:]), max(min(noise, 2 * quantile(wobble, 0.9)), noise / 2)
