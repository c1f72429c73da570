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
_NEVER_TEARDOWN = ("out_of_memory", "not_finite")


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
    stopped: set[int | None] = set()
    has_died = is_cleared = is_at_limit = False
    for mark in marks:
        phrase = phrase_of(mark)
        role = phrase.role
        is_cleared |= has_died and role == "request"
        # A launcher's signal may be printed before the error that set it off.
        is_own = role == "cause" and (
            phrase.reason in _NEVER_TEARDOWN or not (mark.rank is None or stopped & {mark.rank, None})
        )
        follows_stop = is_at_limit or (stopped and not is_own)
        if role in ("verdict", "limit") or not (
            follows_stop or (is_cleared and role in ("request", "signal"))
        ):
            kept.append(mark)
            has_died |= mark.kind != "stop" and role not in ("peer", "trace")
        if mark.kind == "stop" and not is_cleared:
            stopped.add(mark.rank)
        is_at_limit |= role == "limit"
    return kept
