"""Whether two sources tell of the same training, judged by their losses, and the one run that they make."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from losscheck._core import words
from losscheck._core.model import Facts, Floats, Ints, Mark, Mask, Note, Run, Series, concatenate

TELLING_VALUES = 3
"""Runs with one seed share their first loss, and any two runs can sit at 0 or NaN."""
TELLING_STEPS = 10
"""A flat loss is the same one where it was also logged at this many of the same steps."""
PRINTED_PRECISION = 6e-4
"""Half a unit in the fourth significant digit, which is the least that trainers print."""
MAX_OFFSETS = 50
"""More places than this where a source could begin means a flat loss, which tells nothing."""
_UNITS = 10.0 ** -np.arange(2, 7)
_FLOAT32 = 2e-7


class Overlap(NamedTuple):
    """Indices of the same points, in the loss of the main source and in that of its twin."""

    main: Ints
    twin: Ints


def merged(main: Run, twin: Run, is_copy: bool) -> Run | None:
    """`main` with all that only its twin knows. None for two trainings, or where points would be lost.

    `is_copy` says that one tool wrote both, so their values must be equal.
    """
    shared = _overlap(main, twin, is_copy)
    return shared and _absorb(main, _restepped(twin, main, shared), shared)


def _overlap(main: Run, twin: Run, is_copy: bool) -> Overlap | None:
    """The points that both hold, provided that they disagree on none."""
    ours, theirs = main.loss.value, twin.loss.value
    margin = max(rounding(ours), rounding(theirs))

    def same(a: Floats, b: Floats) -> Mask:
        return np.isclose(a, b, 0, 0, equal_nan=True) if is_copy else agree(a, b, margin)

    def holds(found: Overlap, is_enough: bool = False) -> bool:
        values = theirs[found.twin]
        return bool((is_enough or is_telling(values)) and same(ours[found.main], values).all())

    if main.step_kind == twin.step_kind != "point":
        found = _by_step(main.loss, twin.loss)
        # A broken run may log nothing but 0.0, and a checkpoint may come after the first point.
        is_whole = len(found.twin) == len(theirs) and main.format == twin.format == "hf-trainer"
        if holds(found, is_enough=is_whole or len(found.twin) >= TELLING_STEPS):
            return found
    # Steps differ between sources: a console may print none, and a tracker may count its own calls.
    opening = theirs[:TELLING_VALUES]
    fits = np.ones(max(len(ours) - len(opening) + 1, 0), dtype=bool)
    for at in range(len(opening)):
        fits &= same(ours[at : at + len(fits)], opening[at : at + 1])
    for offset in np.flatnonzero(fits[:1] if is_copy else fits)[:MAX_OFFSETS]:
        shared = np.arange(min(len(theirs), len(ours) - offset))
        if holds(found := Overlap(shared + offset, shared)):
            return found
    return None


def agree(ours: Floats, theirs: Floats, margin: float | Floats) -> Mask:
    return np.isclose(ours, theirs, PRINTED_PRECISION, margin, equal_nan=True)


def is_telling(values: Floats) -> bool:
    return len(set(values[np.isfinite(values)].tolist())) >= TELLING_VALUES


def _by_step(main: Series, twin: Series) -> Overlap:
    """Pairs the last point at each step, as a replayed step overwrites the first in the Trainer's state."""
    _, ours, theirs = np.intersect1d(main.step[::-1], twin.step[::-1], return_indices=True)
    ours, theirs = len(main) - 1 - ours, len(twin) - 1 - theirs
    in_order = np.argsort(theirs)
    return Overlap(ours[in_order], theirs[in_order])


def rounding(values: Floats) -> float:
    """The most by which printing to a fixed number of decimals can have moved these values."""
    sample = values[:1000][np.isfinite(values[:1000])].clip(-1e9, 1e9)
    scaled = np.outer(1 / _UNITS, sample)
    fits = (np.abs(scaled - scaled.round()) <= _FLOAT32 * np.abs(scaled)).all(axis=1)
    return 0.51 * float(_UNITS[fits].max(initial=0))


def _restepped(twin: Run, main: Run, shared: Overlap) -> Run:
    """The twin on the steps of `main`, where it counts otherwise and `main` logs at a fixed stride."""
    steps = main.loss.step[shared.main]
    strides = np.unique(np.diff(steps[1:]))  # The very first step is often logged out of turn.
    if np.array_equal(steps, twin.loss.step[shared.twin]) or len(strides) != 1 or twin.resumes:
        return twin
    steps = np.concatenate([steps, steps[-1] + strides * np.arange(1, len(twin.loss) - len(steps) + 1)])

    def moved(series: Series) -> Series:
        before = np.searchsorted(twin.loss.order, series.order, side="right") - 1
        return replace(series, step=steps[before.clip(min=0)])

    # A save line names the true step, whatever the lines around it count.
    marks = tuple(mark if mark.kind == "checkpoint" else replace(mark, step=None) for mark in twin.marks)
    return replace(twin, series={name: moved(one) for name, one in twin.series.items()}, marks=marks)


def _absorb(main: Run, twin: Run, shared: Overlap) -> Run | None:
    same_steps = np.array_equal(main.loss.step[shared.main], twin.loss.step[shared.twin])
    later = len(twin.loss) - 1 - int(shared.twin[-1])
    lost = np.ones(len(twin.loss), dtype=bool)
    lost[shared.twin] = False
    lost[len(lost) - later :] = False
    # A source with replayed or earlier steps may hold an incident that the main one does not.
    if lost.any() and (len(twin.resumes) > len(main.resumes) or twin.loss.step[0] < main.loss.step[0]):
        return None
    if later and twin.loss.step[-1] > main.loss.step[-1] and same_steps:
        main, shared = _extend(main, twin, shared)
    elif later and not same_steps:
        return None
    known = {(mark.kind, mark.text, mark.path) for mark in main.marks}
    marks = [
        _moved(mark, main, twin, shared, same_steps)
        for mark in twin.marks
        if mark.kind not in ("resume", "load") and (mark.kind, mark.text, mark.path) not in known
    ]
    missing = [one.name for one in fields(Facts) if getattr(main.facts, one.name) is None]
    return replace(
        main,
        paths=tuple(dict.fromkeys(main.paths + twin.paths)),
        marks=tuple(sorted([*main.marks, *marks], key=lambda mark: mark.order)),
        facts=replace(main.facts, **{name: getattr(twin.facts, name) for name in missing}),
    )


def _moved(mark: Mark, main: Run, twin: Run, shared: Overlap, same_steps: bool) -> Mark:
    """A mark of the twin, after the same point of the main source. Its line number is of another file."""
    before = int(np.searchsorted(twin.loss.order[shared.twin], mark.order, side="right")) - 1
    at = int(shared.main[max(before, 0)])
    step = mark.step if same_steps or mark.kind == "checkpoint" else None
    return replace(mark, order=int(main.loss.order[at]) - (before < 0), step=step, line=None)


def _extend(main: Run, twin: Run, shared: Overlap) -> tuple[Run, Overlap]:
    """Adds the twin's points past the end of `main`, such as the crash after the last checkpoint."""
    end = main.loss.step[-1]
    last = max(int(series.order[-1]) for series in main.series.values() if len(series))
    shift = last + 1 - min(int(series.order[0]) for series in twin.series.values() if len(series))
    series = dict(main.series)
    for role, name in main.roles.items():
        if (theirs := twin.get(role)) is not None:
            tail = theirs.take(theirs.step > end)
            series[name] = concatenate([series[name], replace(tail, order=tail.order + shift, line=None)])
    added = np.flatnonzero(twin.loss.step > end)
    message = f"The points after {words.named_step(main.step_kind, end)} are from {twin.paths[0]}."
    return (
        replace(main, series=series, notes=(*main.notes, Note("extended", message))),
        Overlap(
            np.concatenate([shared.main, len(main.loss) + np.arange(len(added))]),
            np.concatenate([shared.twin, added]),
        ),
    )
