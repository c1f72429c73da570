"""Which points two loss series share, if they are of the same training."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from losscheck._core.model import Floats, Ints, Mask, Series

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
    """Indices of the same points in each of two series."""

    main: Ints
    other: Ints


def overlap(
    main: Series, other: Series, by_step: bool = True, is_copy: bool = False, enough: int = TELLING_STEPS
) -> Overlap | None:
    """The points that both hold, provided that they disagree on none.

    `is_copy` says that one tool wrote both, so their values must be equal. `enough` shared steps prove
    it even of a flat loss.
    """
    ours, theirs = main.value, other.value
    margin = max(rounding(ours), rounding(theirs))

    def same(a: Floats, b: Floats) -> Mask:
        return np.isclose(a, b, 0, 0, equal_nan=True) if is_copy else agree(a, b, margin)

    def holds(found: Overlap, is_enough: bool = False) -> bool:
        values = theirs[found.other]
        return bool(same(ours[found.main], values).all() and (is_enough or _is_telling(values)))

    if by_step and holds(found := _by_step(main, other), len(found.other) >= enough):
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


def rounding(values: Floats) -> float:
    """The most by which printing to a fixed number of decimals can have moved these values."""
    sample = values[:1000][np.isfinite(values[:1000])].clip(-1e9, 1e9)
    scaled = np.outer(1 / _UNITS, sample)
    fits = (np.abs(scaled - scaled.round()) <= _FLOAT32 * np.abs(scaled)).all(axis=1)
    return 0.51 * float(_UNITS[fits].max(initial=0))


def _is_telling(values: Floats) -> bool:
    return len(set(values[np.isfinite(values)].tolist())) >= TELLING_VALUES


def _by_step(main: Series, other: Series) -> Overlap:
    """Pairs the last point at each step, as a replayed step overwrites the first in the Trainer's state."""
    _, ours, theirs = np.intersect1d(main.step[::-1], other.step[::-1], return_indices=True)
    ours, theirs = len(main) - 1 - ours, len(other) - 1 - theirs
    in_order = np.argsort(theirs)
    return Overlap(ours[in_order], theirs[in_order])
