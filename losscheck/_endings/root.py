"""Of all that a dying job prints, the line that says why."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from losscheck._core.model import Mark
from losscheck._endings.phrases import PhraseRole, phrase_of

FAILURE_KINDS = ("fatal", "error", "stop")
_BEST_FIRST: tuple[PhraseRole, ...] = (
    "cause",  # a process's own error
    "verdict",  # the scheduler's reason for killing it
    "symptom",  # a timeout, or a worker that is gone
    "limit",  # the time limit, which a job that hangs also meets in the end
    "signal",  # a process died without a word
    "request",  # Ctrl-C, scancel, SIGTERM
    "peer",  # a connection broke
    "echo",  # the launcher saw a process die
    "trace",  # a traceback whose last line is missing
)


def root_of(marks: Iterable[Mark]) -> Mark | None:
    """The line that explains most. Among equals the first, as the later ones follow from it."""
    failures = [mark for mark in marks if mark.kind in FAILURE_KINDS]
    by_file = (list(said) for _, said in groupby(failures, key=lambda mark: mark.path))
    kept = [mark for said in by_file for mark in _without_teardown(said)]
    root = min(kept, key=lambda mark: _BEST_FIRST.index(phrase_of(mark).role), default=None)
    if root is None or root.code not in ("exception", "device_assertion", "device_fault"):
        return root
    # Cleaning up after an error can raise a vaguer one, and print it first.
    own = (mark for mark in kept if mark.rank == root.rank and mark.path == root.path)
    clearer = (mark for mark in own if phrase_of(mark).role == "cause" and mark.code != "exception")
    return min(clearer, key=lambda mark: mark.kind != "fatal", default=root)


def _without_teardown(marks: Sequence[Mark]) -> list[Mark]:
    """A job's errors follow from being told to stop. Signals to the other ranks follow from its death."""
    kept: list[Mark] = []
    has_died = is_stopping = is_cleared = False
    for mark in marks:
        role = phrase_of(mark).role
        is_cleared |= has_died and role == "request"
        if role in ("verdict", "limit") or not (
            is_stopping or (is_cleared and role in ("request", "signal"))
        ):
            kept.append(mark)
            is_stopping |= mark.kind == "stop"
            has_died |= mark.kind != "stop" and role not in ("peer", "trace")
    return kept
