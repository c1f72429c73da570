"""The one view of a report that every medium lays out: its sentences, its tables and its chart."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from losscheck._core.model import Note
from losscheck._core.options import WINDOW_AFTER, WINDOW_BEFORE
from losscheck._core.results import Event, Report, Skipped, Summary
from losscheck._core.summary import summarize
from losscheck._core.words import capital, count, listing, named_step, number, step, unit
from losscheck._reports.view import wording
from losscheck._reports.view.chart import Chart
from losscheck._reports.view.excerpt import Excerpt, excerpt
from losscheck._reports.view.kinds import event_name, nan_unlogged, traits

NOTE_LABELS = {"warning": "Warning", "info": "Note", "reassurance": "Normal"}
"""In the order in which they are shown."""
MAX_NAMED = 4
"""Checkpoints named in one sentence."""

Entry = tuple[str, tuple[str, ...]]
"""A label, and the sentences under it."""


@dataclass(frozen=True)
class Limits:
    """How many of the worst events are shown in detail, and how many get a line. The rest are counted."""

    detailed: int = 3
    listed: int = 5


BRIEF = Limits()


@dataclass(frozen=True)
class EventView:
    number: int
    """From 1, in the order of time, as in the window CSV."""
    event: Event
    title: str
    account: str
    """How far the metric moved."""
    line: str
    """The title and the account in brief, for an event that is only listed."""
    entries: tuple[Entry, ...] = ()
    window: Excerpt | None = None


class SummaryView:
    """The text of a report. It needs only what a scan keeps of a run."""

    def __init__(self, summary: Summary, limits: Limits = BRIEF, segments: int = 1) -> None:
        main = wording.main_event(summary.events)
        ranked = sorted(
            enumerate(summary.events, 1), key=lambda pair: (pair[1] is not main, -pair[1].severity)
        )
        shown = [_event_view(*pair, summary) for pair in ranked[: limits.detailed + limits.listed]]
        rest = [event for _, event in ranked[len(shown) :]]
        self.summary, self.name, self.verdict = summary, summary.name, summary.verdict
        self.headline = wording.headline(summary)
        self.gist = _gist(main, summary) if main else ""
        """The main event's cause and checkpoint, where either is known."""
        self.source = _source(summary, segments)
        self.detailed = _explained(shown[: limits.detailed], summary)
        self.listed = shown[limits.detailed :]
        self.numbers = [view.number for view in shown]
        """The events that the text mentions, and so a drawing should label, worst first."""
        self.rest = f"Not shown: {wording.tally(rest)}. --json lists every event." if rest else ""
        self.remarks = _remarks(summary.guard, summary.notes)


class ReportView(SummaryView):
    """Adds what needs the whole run: the chart, and the window of each detailed event."""

    def __init__(self, report: Report, limits: Limits, before: int, after: int, abridged: bool) -> None:
        super().__init__(summarize(report), limits, len(report.run.resumes) + 1)
        self.chart = Chart(report, before, after)
        self.detailed = [
            replace(view, window=excerpt(report.run, view.event, before, after, abridged))
            for view in self.detailed
        ]


@dataclass(frozen=True)
class AnalysisView:
    """What `analyze` shows. An output format is a function that takes one of these."""

    reports: Sequence[Report]
    skipped: Sequence[Skipped] = ()
    before: int = WINDOW_BEFORE
    after: int = WINDOW_AFTER
    abridged: bool = True
    """Whether a window's table may leave out points far from the event."""

    def runs(self, limits: Limits = BRIEF) -> list[ReportView]:
        return [ReportView(report, limits, self.before, self.after, self.abridged) for report in self.reports]

    @property
    def is_several(self) -> bool:
        return len(self.reports) + len(self.skipped) > 1

    @property
    def counts(self) -> str:
        return wording.verdict_counts((report.verdict for report in self.reports), len(self.skipped))


def _source(summary: Summary, segments: int) -> tuple[Entry, ...]:
    entries: list[Entry] = [("Read", (wording.what_was_read(summary, segments),))]
    whole_name = summary.name.rpartition("#")[0]
    files = [path.removeprefix(summary.name.rstrip("/") + "/") for path in summary.paths]
    if files and files not in ([summary.name], [whole_name]):
        named = listing(files if len(files) <= 2 else [files[0], f"{len(files) - 1:,} more"])
        if any(note.code == "source" for note in summary.notes):
            named = f"{files[0]}, the richest of {len(files):,} files"
        entries.append(("From", (named,)))
    if len(summary.events) > 1 and summary.steps_lost:
        entries.append(("Lost", (_cost(summary.steps_lost, summary.share_lost, summary),)))
    return tuple(entries)


def _gist(event: Event, summary: Summary) -> str:
    mixed = event.recovered and any(other.cause != event.cause for other in summary.events)
    label = "Cause of the worst" if mixed else "Cause"
    parts = [] if event.cause == "unknown" else [f"{label}: {wording.cause_name(event.cause)}."]
    if event.rollback_step is not None and not event.recovered:
        parts.append(f"Last safe checkpoint: {named_step(summary.step_kind, event.rollback_step)}.")
    return " ".join(parts)


def _event_view(position: int, event: Event, summary: Summary) -> EventView:
    outcome = "recovered" if event.recovered else "not recovered"
    title = f"{capital(event_name(event))} {wording.when(event, summary)}, {outcome}"
    line = title
    if event.baseline is not None and math.isfinite(event.peak):
        line += f": {number(event.baseline)} to {number(event.peak)}"
    if event.cause != "unknown":
        line += f" ({wording.cause_name(event.cause)})"
    return EventView(position, event, title, _account(event, summary), line)


def _account(event: Event, summary: Summary) -> str:
    subject = "The loss" if event.metric == summary.loss.metric else f'"{event.metric}"'
    digits = 3 if event.baseline is None or number(event.baseline) != number(event.peak) else 6
    peak = number(event.peak, digits)
    if event.peak_step != event.start_step and math.isfinite(event.peak):
        peak += f" at {named_step(summary.step_kind, event.peak_step)}"
    if nan_unlogged(event, summary):
        return f"The last loss logged is {number(summary.loss.last)}."
    if event.metric == summary.loss.metric and (account := traits(event).account):
        return account
    if event.baseline is None:
        return f"{subject} was {peak}."
    return f"{subject} went from {number(event.baseline, digits)} to {peak}."


def _cost(steps: float, fraction: float, summary: Summary) -> str:
    return f"{count(steps, unit(summary.step_kind))}, {wording.share(fraction)} of the run"


def _explained(views: Sequence[EventView], summary: Summary) -> list[EventView]:
    """The worst event of each cause is explained. One like it points there; another kind adds what is new."""
    explained: list[EventView] = []
    for view in views:
        event = view.event
        same_cause = [other for other in explained if other.event.cause == event.cause]
        explanation = _explanation(event, summary)
        if same_cause:
            said = {
                sentence for other in same_cause for _, sentences in other.entries for sentence in sentences
            }
            alike = any(
                (other.event.kind, other.event.recovered) == (event.kind, event.recovered)
                for other in same_cause
            )
            explanation = {
                label: () if alike else tuple(sentence for sentence in sentences if sentence not in said)
                for label, sentences in explanation.items()
            }
            if event.cause != "unknown" or not explanation["Cause"]:
                cause = capital(wording.cause_name(event.cause))
                explanation["Cause"] = (f"{cause}, as for event {same_cause[0].number}.",)
        entries = {
            "Lost": (_cost(event.steps_lost, event.share_lost, summary),) if event.steps_lost else (),
            "Log says": (event.message,) if event.message else (),
            **explanation,
        }
        explained.append(replace(view, entries=tuple(entry for entry in entries.items() if entry[1])))
    return explained


def _explanation(event: Event, summary: Summary) -> dict[str, tuple[str, ...]]:
    units = unit(summary.step_kind)
    return {
        "Cause": (_cause(event),),
        "Evidence": tuple(sentence for sentence in event.evidence if sentence != event.warning),
        "First sign": (event.warning,) if event.warning else (),
        "Checkpoint": _checkpoints(event, units),
        "Data": (_suspect_data(*event.skip_steps, units),) if event.skip_steps else (),
        "Advice": event.advice,
    }


def _cause(event: Event) -> str:
    if event.cause != "unknown":
        return f"{capital(wording.cause_name(event.cause))}."
    candidates = listing([wording.cause_name(cause) for cause in event.candidates], "or")
    return "The log does not show it." + (f" Candidates: {candidates}." if candidates else "")


def _checkpoints(event: Event, units: str) -> tuple[str, ...]:
    sentences = []
    if event.rollback_step is not None:
        path = f": {event.rollback_path}" if event.rollback_path else "."
        sentences.append(f"The last safe one is at {units} {step(event.rollback_step)}{path}")
    if spoilt := [step(at) for at in event.spoilt_steps]:
        if len(spoilt) > MAX_NAMED:
            sentences.append(f"Spoilt: all {len(spoilt):,} from {units} {spoilt[0]} to {spoilt[-1]}.")
        else:
            sentences.append(f"Spoilt: {units}{'s' * (len(spoilt) > 1)} {listing(spoilt)}.")
    return tuple(sentences)


def _suspect_data(first: float, last: float, units: str) -> str:
    where = f"{units} {step(first)}" if first == last else f"{units}s {step(first)} to {step(last)}"
    return f"If the data is at fault, it is that of {where}."


def _remarks(guard: str | None, notes: Sequence[Note]) -> tuple[Entry, ...]:
    entries: list[Entry] = [("Guard", (guard,) if guard else ())]
    notes = [note for note in notes if note.code != "source"]  # "From" says it
    for level, label in NOTE_LABELS.items():
        entries.append((label, tuple(dict.fromkeys(note.message for note in notes if note.level == level))))
    return tuple(entry for entry in entries if entry[1])
