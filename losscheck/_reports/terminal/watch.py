"""The lines that `losscheck watch` prints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from losscheck._core.results import Event, Report, Summary
from losscheck._core.summary import summarize
from losscheck._core.words import count, named_step, number, step, unit
from losscheck._live.tracker import Change, Tracker
from losscheck._live.watch import Update
from losscheck._reports.terminal.screen import VERDICT_STYLES, Screen
from losscheck._reports.view import wording
from losscheck._reports.view.kinds import event_name
from losscheck._rules import rule_of

LABEL_WIDTH = 11
_STYLES = {**VERDICT_STYLES, "open": "yellow", "recovered": "green"}


def print_update(update: Update, with_name: bool) -> None:
    if not update.is_new and not update.changes:
        return
    screen, summary = Screen(), summarize(update.report)
    if update.is_new:
        _say(screen, "watching", f"{summary.name}: {wording.what_was_read(summary)}")
    for change in update.changes:
        name = f"{summary.name}: " if with_name else ""
        _say(screen, change.state, name + _sentence(change, summary))
        if change.state == "failed":
            for line in _remedy(change.event):
                _say(screen, "", line)
    screen.show()


def event_lines(changes: list[Change], report: Report) -> Iterator[tuple[str, str]]:
    summary = summarize(report) if changes else None
    for change in changes:
        assert summary
        yield change.state, _sentence(change, summary)
        if change.state == "failed":
            yield from (("", line) for line in _remedy(change.event))


def print_closing(trackers: Iterable[Tracker]) -> None:
    screen = Screen()
    for tracker in trackers:
        run = tracker.report.run
        verdict: str = tracker.verdict if tracker.report.verdict != "inconclusive" else "inconclusive"
        if tracker.open and verdict != "failed":
            verdict = f"undecided, with {count(len(tracker.open), 'event')} still open"
        _say(screen, "ended", f"{run.name} at {named_step(run.step_kind, run.loss.step[-1])}: {verdict}")
    screen.show()


def _say(screen: Screen, label: str, text: str) -> None:
    piece = (label.ljust(LABEL_WIDTH), f"bold {_STYLES.get(label, '')}")
    if screen.is_terminal:
        screen.paragraph(text, label=piece)
    else:  # one line each, for grep
        screen.line(piece, (text, ""))


def _sentence(change: Change, summary: Summary) -> str:
    event, steps = change.event, unit(summary.step_kind)
    name = (change.state != "failed" and rule_of(event).open_label) or event_name(event)
    what = f"{name} {wording.when(event, summary)}"
    if change.state == "withdrawn":
        return f"{what}: with more of the log, it is no event"
    if event.baseline is not None and math.isfinite(event.peak) and not rule_of(event).is_nan:
        what += f", from {number(event.baseline)} to {number(event.peak)}"
    if change.state == "open":
        return f"{what}: too early to tell"
    if change.state == "recovered":
        return f"{what}: over after {steps} {step(event.end_step)}"
    if event.message:
        return f'{what}: the log says "{event.message}"'
    return f"{what}: not back by {steps} {step(summary.loss.last_step)}"


def _remedy(event: Event) -> list[str]:
    cause = [] if event.cause == "unknown" else [f"Cause: {wording.cause_name(event.cause)}."]
    return [*cause, *event.advice[:1]]
