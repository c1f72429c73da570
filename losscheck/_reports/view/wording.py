"""The sentences that every report shares. They need only a summary, so a scan can say them too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from losscheck._core.results import VERDICTS, Event, Summary, Verdict
from losscheck._core.words import capital, count, listing, named_step, number, step
from losscheck._reports.view.kinds import event_name, nan_unlogged, traits, what_happened

_ABBREVIATIONS = {"lr": "learning rate", "kl": "KL", "nan": "NaN", "fp16": "FP16"}
_DOUBTS = {
    "crashed": "the job crashed",
    "loss_stops": "the loss stops before the log does",
    "grad_norm_nan": "the gradient norm is NaN",
    "loss_frozen": "the loss is frozen",
    "loss_collapse": "the loss collapsed",
    "loss_drift": "the loss is climbing",
    "reward_fell": "the reward is lost",
}
"""Warnings too grave to leave under a healthy verdict, and so said beside it."""
_STEP_KINDS = {
    "step": "steps {}",
    "cumulated": "steps {} (added up over epochs)",
    "epoch": "epochs {} (the log has no steps)",
    "point": "numbered {} (the log has no steps)",
}


def main_event(events: Sequence[Event]) -> Event | None:
    """Where the run broke for good, or else its worst event."""
    lasting = next((event for event in events if not event.recovered), None)
    return lasting or max(events, key=lambda event: event.severity, default=None)


def headline(summary: Summary) -> str:
    """The reason for the verdict, in one sentence."""
    loss, main = summary.loss, main_event(summary.events)
    if main is None:
        course = f"the loss went from {number(loss.first)} to {number(loss.last)}"
        if summary.verdict == "inconclusive":
            return f"The log has only {count(loss.points, 'point')}, too few to judge."
        if made_no_progress(summary):
            return f"Nothing broke, but there was no progress: {course}."
        if doubts := _doubts(summary):
            return f"No spike, divergence or NaN was found, but {_DOUBTS[doubts[0]]}: see the warning below."
        return f"Nothing broke: {course}."
    happened = what_happened(main, when(main, summary))
    nan = next((event for event in summary.events if traits(event).is_nan and not event.recovered), None)
    if main.recovered and len(summary.events) > 1:
        sentence = f"the run recovered from {tally(summary.events)}, the worst {when(main, summary)}"
    elif main.recovered:
        sentence = f"{happened}, and the run recovered"
    elif nan and not traits(main).is_nan:
        sentence = f"{happened}, and training ran into {event_name(nan)} {when(nan, summary)}"
    elif nan_unlogged(main, summary):
        sentence = f"training ran into NaN {when(main, summary)}, and did not recover"
    else:
        sentence = f"{happened}, and the run did not recover"
    return capital(sentence) + (
        ", but made no progress." if main.recovered and made_no_progress(summary) else "."
    )


def trouble(summary: Summary) -> str:
    """The main event and its cause in a few words, as codes that a scan can be filtered by."""
    parts = ["no progress"] if made_no_progress(summary) else _doubts(summary)[:1]
    if main := main_event(summary.events):
        others = f" (+{len(summary.events) - 1:,})" if len(summary.events) > 1 else ""
        parts.append(f"{main.kind} at {step(main.start_step)}{others}")
        parts += [] if main.cause == "unknown" else [main.cause]
    return ", ".join(parts)


def _doubts(summary: Summary) -> list[str]:
    return [code for code in _DOUBTS if any(note.code == code for note in summary.notes)]


def made_no_progress(summary: Summary) -> bool:
    return any(note.code == "no_progress" for note in summary.notes)


def what_was_read(summary: Summary, segments: int = 1) -> str:
    loss = summary.loss
    steps = _STEP_KINDS[summary.step_kind].format(f"{step(loss.first_step)} to {step(loss.last_step)}")
    parts = [f'{summary.format}, {count(loss.points, "point")} of "{loss.metric}"', steps]
    if segments > 1:
        parts.append(f"in {segments} segments")
    if loss.nonfinite:
        parts.append(f"{loss.nonfinite:,} NaN or inf")
    return ", ".join(parts)


def cause_name(cause: str) -> str:
    """A cause's code, spelt out."""
    return " ".join(_ABBREVIATIONS.get(word, word) for word in cause.split("_"))


def when(event: Event, summary: Summary) -> str:
    """Such as "at step 410", with the segment where steps repeat."""
    word = "after" if nan_unlogged(event, summary) else "at"
    place = f"{word} {named_step(summary.step_kind, event.start_step)}"
    return place + (f" of segment {event.segment + 1}" if event.segment and _steps_repeat(summary) else "")


def tally(events: Iterable[Event]) -> str:
    """3 spikes and 1 NaN."""
    names = Counter(map(event_name, events))
    return listing(
        [count(n, f"{name} event" if name.endswith("s") else name) for name, n in names.most_common()]
    )


def verdict_counts(verdicts: Iterable[Verdict], skipped: int) -> str:
    """12 runs: 3 failed, 9 healthy. 1 log skipped."""
    found = Counter(verdicts)
    parts = ", ".join(f"{found[verdict]:,} {verdict}" for verdict in reversed(VERDICTS) if found[verdict])
    runs = f"{count(found.total(), 'run')}: {parts}." if found else "No runs."
    return runs + (f" {count(skipped, 'log')} skipped." if skipped else "")


def share(fraction: float) -> str:
    return "under 1%" if 0 < fraction < 0.01 else "over 99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def precise(value: float) -> str:
    """One digit more than a sentence would give, for tables and axes."""
    return number(value, 3 if 1000 <= abs(value) < 1e7 else 4)


def _steps_repeat(summary: Summary) -> bool:
    steps = summary.curve[0]
    return bool((steps[1:] < steps[:-1]).any())
