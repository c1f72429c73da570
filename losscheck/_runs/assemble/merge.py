"""One run from two sources of the same training."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from losscheck._core import words
from losscheck._core.model import Mark, Note, Run, Series, concatenate, merged_facts
from losscheck._runs.assemble.overlap import TELLING_STEPS, Overlap, overlap


def merge(main: Run, other: Run, is_copy: bool) -> Run | None:
    """`main` with all that only the other knows. None for two trainings, or where points would be lost."""
    # A broken run may log nothing but 0.0, and a checkpoint may come after the first point.
    are_states = main.format == other.format == "hf-trainer"
    enough = min(len(other.loss), TELLING_STEPS) if are_states else TELLING_STEPS
    shared = overlap(main.loss, other.loss, main.step_kind == other.step_kind != "point", is_copy, enough)
    return shared and _absorb(main, _restepped(other, main, shared), shared)


def _restepped(other: Run, main: Run, shared: Overlap) -> Run:
    """The other run on the steps of `main`, where it counts otherwise and `main` logs at a fixed stride."""
    steps = main.loss.step[shared.main]
    strides = np.unique(np.diff(steps[1:]))  # The very first step is often logged out of turn.
    if np.array_equal(steps, other.loss.step[shared.other]) or len(strides) != 1 or other.resumes:
        return other
    steps = np.concatenate([steps, steps[-1] + strides * np.arange(1, len(other.loss) - len(steps) + 1)])

    def moved(series: Series) -> Series:
        before = np.searchsorted(other.loss.order, series.order, side="right") - 1
        return replace(series, step=steps[before.clip(min=0)])

    # A save line names the true step, whatever the lines around it count.
    marks = tuple(mark if mark.kind == "checkpoint" else replace(mark, step=None) for mark in other.marks)
    return replace(other, series={name: moved(one) for name, one in other.series.items()}, marks=marks)


def _absorb(main: Run, other: Run, shared: Overlap) -> Run | None:
    same_steps = np.array_equal(main.loss.step[shared.main], other.loss.step[shared.other])
    later = len(other.loss) - 1 - int(shared.other[-1])
    lost = np.ones(len(other.loss), dtype=bool)
    lost[shared.other] = False
    lost[len(lost) - later :] = False
    # A source with replayed or earlier steps may hold an incident that the main one does not.
    if lost.any() and (len(other.resumes) > len(main.resumes) or other.loss.step[0] < main.loss.step[0]):
        return None
    if later and other.loss.step[-1] > main.loss.step[-1] and same_steps:
        main, shared = _extend(main, other, shared)
    elif later and not same_steps:
        return None
    known = {(mark.kind, mark.text, mark.path) for mark in main.marks}
    marks = [
        _moved(mark, main, other, shared, same_steps)
        for mark in other.marks
        if mark.kind not in ("resume", "load") and (mark.kind, mark.text, mark.path) not in known
    ]
    return replace(
        main,
        paths=tuple(dict.fromkeys(main.paths + other.paths)),
        marks=tuple(sorted([*main.marks, *marks], key=lambda mark: mark.order)),
        facts=merged_facts([other, main]),
    )


def _moved(mark: Mark, main: Run, other: Run, shared: Overlap, same_steps: bool) -> Mark:
    """A mark of the other run, after the same point of `main`. Its line number is of another file."""
    before = int(np.searchsorted(other.loss.order[shared.other], mark.order, side="right")) - 1
    at = int(shared.main[max(before, 0)])
    step = mark.step if same_steps or mark.kind == "checkpoint" else None
    return replace(mark, order=int(main.loss.order[at]) - (before < 0), step=step, line=None)


def _extend(main: Run, other: Run, shared: Overlap) -> tuple[Run, Overlap]:
    """Adds the other's points past the end of `main`, such as the crash after the last checkpoint."""
    end = main.loss.step[-1]
    last = max(int(series.order[-1]) for series in main.series.values() if len(series))
    shift = last + 1 - min(int(series.order[0]) for series in other.series.values() if len(series))
    series = dict(main.series)
    for role, name in main.roles.items():
        if (theirs := other.get(role)) is not None:
            tail = theirs.take(theirs.step > end)
            series[name] = concatenate([series[name], replace(tail, order=tail.order + shift, line=None)])
    added = np.flatnonzero(other.loss.step > end)
    message = f"The points after {words.named_step(main.step_kind, end)} are from {other.paths[0]}."
    return (
        replace(main, series=series, notes=(*main.notes, Note("extended", message))),
        Overlap(
            np.concatenate([shared.main, len(main.loss) + np.arange(len(added))]),
            np.concatenate([shared.other, added]),
        ),
    )
