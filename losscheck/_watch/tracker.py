"""From one analysis after another to what is new: each event once, and again when its fate is known."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from losscheck._core.model import Run
from losscheck._core.results import Event, Report, Verdict
from losscheck._watch.settle import is_settled

State = Literal["open", "recovered", "failed", "withdrawn"]
"""An open event may still go either way. A withdrawn one turned out to be within the run's noise."""

SAME_LOSS = 0.01
"""Two logs of one run agree this closely on a loss, however they round it."""


@dataclass(frozen=True)
class Change:
    event: Event
    state: State


@dataclass(eq=False)
class _Told:
    """An event that has been reported. With more of the log, its kind and its ends can shift."""

    event: Event
    states: set[State] = field(default_factory=set)

    def is_same(self, event: Event) -> bool:
        told = self.event
        return (
            (told.segment, _family(told)) == (event.segment, _family(event))
            and told.start_step <= event.end_step
            and event.start_step <= told.end_step
        )


class Tracker:
    """Follows one training, from its first report."""

    def __init__(self, report: Report, ignore_existing: bool = False) -> None:
        self.report = report
        self.verdict: Verdict = "healthy"
        """What is beyond doubt. An open event does not count."""
        self.open: list[Event] = []
        self._told: list[_Told] = []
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
        self.open = [told.event for told, state in states if state == "open"]
        found = {state for _, state in states}
        self.verdict = "failed" if "failed" in found else "unstable" if "recovered" in found else "healthy"
        changes = []
        for told, state in states:
            # An event on the edge of a threshold comes and goes. It is reported once in each state.
            if state not in told.states and (state != "open" or not told.states):
                told.states.add(state)
                changes.append(Change(told.event, state))
        return changes

    def _states(self, report: Report) -> Iterator[tuple[_Told, State]]:
        run = report.run
        if len(run.loss) <= self._ignored_points:
            return
        since = int(run.loss.order[self._ignored_points]) if self._ignored_points else 0
        events = [
            event for event in report.events if run.series[event.metric].order[event.end_index] >= since
        ]
        unseen = dict.fromkeys(self._told)
        present = []
        for event in events:
            told = next((told for told in unseen if told.is_same(event)), None)
            if told is None:
                self._told.append(told := _Told(event))
            unseen.pop(told, None)
            told.event = event
            present.append(told)
        for told in unseen:
            if told.states == {"open"} and not any(told.is_same(event) for event in report.events):
                yield told, "withdrawn"
        for told in present:
            if told.event.recovered:
                yield told, "recovered"
            else:
                yield told, "failed" if is_settled(run, told.event, report.events, since) else "open"


def _family(event: Event) -> str:
    """A rise is a divergence until it comes back as a spike."""
    return "rise" if event.kind in ("spike", "divergence", "high_loss", "resume_jump") else event.kind
