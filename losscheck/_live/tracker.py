"""Compares each analysis of a live run with the last, to report an event once and again when it ends."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from losscheck._core.model import Run
from losscheck._core.results import Event, Report, Verdict
from losscheck._live.patience import is_confirmed

State = Literal["open", "recovered", "failed", "withdrawn"]
"""An open event may still go either way. A withdrawn one turned out to be within the run's noise."""

SAME_LOSS = 0.01
"""Two logs of one run agree this closely on a loss, however they round it."""


@dataclass(frozen=True)
class Change:
    event: Event
    state: State


@dataclass(eq=False)
class _Reported:
    """An event that has been reported. With more of the log, its kind and its ends can shift."""

    event: Event
    states: set[State] = field(default_factory=set)

    def is_same(self, event: Event) -> bool:
        reported = self.event
        return (
            (reported.segment, _family(reported)) == (event.segment, _family(event))
            and reported.start_step <= event.end_step
            and event.start_step <= reported.end_step
        )


class Tracker:
    """Follows one training, from its first report."""

    def __init__(self, report: Report, ignore_existing: bool = False) -> None:
        self.report = report
        self.verdict: Verdict = "healthy"
        """What is beyond doubt. An open event does not count."""
        self.open: list[Event] = []
        self._reported: list[_Reported] = []
        self._ignored_points = len(report.run.loss) if ignore_existing else 0

    def is_ahead_of(self, run: Run) -> bool:
        """A file that is caught while it is being written anew holds less than is known."""
        return len(run.loss) < len(self.report.run.loss) and any(note.code == "damaged" for note in run.notes)

    def is_continued_by(self, run: Run) -> bool:
        """False where another training has taken the log's place."""
        known = self.report.run
        went_back = run.loss.step[-1] < known.loss.step[-1] and len(run.resumes) <= len(known.resumes)
        ours, theirs = known.loss.value[0], run.loss.value[0]
        differs = not math.isclose(ours, theirs, rel_tol=SAME_LOSS) and math.isfinite(ours + theirs)
        return not went_back and not (differs and run.format == known.format)

    def update(self, report: Report) -> list[Change]:
        self.report = report
        states = list(self._states(report))
        self.open = [reported.event for reported, state in states if state == "open"]
        found = {state for _, state in states}
        self.verdict = "failed" if "failed" in found else "unstable" if "recovered" in found else "healthy"
        changes = []
        for reported, state in states:
            # An event on the edge of a threshold comes and goes. It is reported once in each state.
            if state not in reported.states and (state != "open" or not reported.states):
                reported.states.add(state)
                changes.append(Change(reported.event, state))
        return changes

    def _states(self, report: Report) -> Iterator[tuple[_Reported, State]]:
        run = report.run
        if len(run.loss) <= self._ignored_points:
            return
        since = int(run.loss.order[self._ignored_points]) if self._ignored_points else 0
        events = [
            event for event in report.events if run.series[event.metric].order[event.end_index] >= since
        ]
        unseen = dict.fromkeys(self._reported)
        present = []
        for event in events:
            reported = next((reported for reported in unseen if reported.is_same(event)), None)
            if reported is None:
                self._reported.append(reported := _Reported(event))
            unseen.pop(reported, None)
            reported.event = event
            present.append(reported)
        for reported in unseen:
            if reported.states == {"open"} and not any(reported.is_same(event) for event in report.events):
                yield reported, "withdrawn"
        for reported in present:
            if reported.event.recovered:
                yield reported, "recovered"
            else:
                yield (
                    reported,
                    "failed" if is_confirmed(run, reported.event, report.events, since) else "open",
                )


def _family(event: Event) -> str:
    """A rise is a divergence until it comes back as a spike."""
    return "rise" if event.kind in ("spike", "divergence", "high_loss", "resume_jump") else event.kind
