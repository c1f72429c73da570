"""What the rules share about one run, worked out once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from losscheck._core.model import Ints, Note, Run, is_resumed_after
from losscheck._core.rolling import middle
from losscheck._core.settings import Settings
from losscheck._core.words import named_step
from losscheck._rules.blow_ups import find_blow_ups
from losscheck._rules.curve import Curve
from losscheck._rules.planned import end_of_warm_up_climb, has_partial_first_point, set_aside_planned
from losscheck._rules.resumes import with_resume_jumps
from losscheck._rules.rises import Rise, find_rises
from losscheck._rules.rule import Finding
from losscheck._rules.shifts import with_shifts

LASTING_POINTS = 3
"""A log that ends sooner than this after a jump does not show that the loss stays up."""
BASELINE_POINTS = 9


@dataclass(frozen=True, eq=False)
class Context:
    run: Run
    settings: Settings

    @cached_property
    def sound(self) -> Ints:
        """The loss points that are finite and not exactly zero. The others have rules of their own."""
        values = self.run.loss.value
        return np.flatnonzero(np.isfinite(values) & (values != 0))

    @cached_property
    def curve(self) -> Curve | None:
        """None where the loss is not expected to fall."""
        if self.run.kind not in ("supervised", "dpo") or len(self.sound) < 2:
            return None
        whole = Curve.of(self.run.loss.value, self.sound, self.settings.spike.floor)
        if has_partial_first_point(self.run, whole):
            return Curve.of(self.run.loss.value, self.sound[1:], self.settings.spike.floor)
        first = end_of_warm_up_climb(self.run, whole, self.settings)
        return Curve(whole.index[first:], whole.height[first:], whole.offset) if first else whole

    @property
    def rises(self) -> list[Finding]:
        """Each is a spike, a divergence or a resume jump."""
        return self._judged[0]

    @property
    def reassurances(self) -> list[Note]:
        """On rises that the training plan explains."""
        return self._judged[1]

    def at(self, value: float) -> str:
        return named_step(self.run.step_kind, value)

    def level_before(self, index: int) -> float | None:
        end = int(np.searchsorted(self.sound, index))
        return middle(self.run.loss.value[self.sound[max(0, end - BASELINE_POINTS) : end]]) if end else None

    @cached_property
    def _judged(self) -> tuple[list[Finding], list[Note]]:
        if (curve := self.curve) is None:
            return find_blow_ups(self.run, self.settings), []
        rises = with_resume_jumps(self.run, curve, find_rises(curve, self.settings), self.settings)
        rises = with_shifts(self.run, curve, rises, self.settings)
        rises, notes = set_aside_planned(self.run, curve, rises, self.settings)
        findings = (self._finding(curve, rise) for rise in rises)
        return [found for found in findings if not self._is_last_batch(found)], notes

    def _is_last_batch(self, found: Finding) -> bool:
        """A log's last point is often one small batch, and nothing after it shows whether it mattered."""
        if found.kind != "spike" or found.recovered or not found.baseline:
            return False
        rise = found.series.value[found.start :].max() - found.baseline
        return bool(rise < self.settings.spike.slow_rise * abs(found.baseline))

    def _finding(self, curve: Curve, rise: Rise) -> Finding:
        loss = self.run.loss
        start, end = int(curve.index[rise.start]), int(curve.index[rise.end])
        baseline = curve.loss_at(rise.base)
        if rise.at_resume:
            return Finding("resume_jump", loss, start, end, rise.recovered, baseline)
        # The loss did not come back by itself if a resume or a NaN is what ended the rise.
        ends_log = end == len(loss) - 1
        cut_off = not ends_log and (
            is_resumed_after(self.run, loss, end) or not np.isfinite(loss.value[end + 1])
        )
        lasting = end - start + 1 >= LASTING_POINTS
        died = any(mark.kind == "fatal" for mark in self.run.marks) if ends_log else True
        diverged = (cut_off and lasting) if rise.recovered else (lasting or died)
        return Finding("divergence" if diverged else "spike", loss, start, end, rise.recovered, baseline)
