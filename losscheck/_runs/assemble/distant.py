"""Logs kept outside their run's folder: wandb/, mlruns/ and slurm-12.out land where the job was started."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from losscheck._core.model import Floats, Run
from losscheck._runs.assemble import duplicates

OPENING_POINTS = 64
"""Runs of one sweep start alike, but part long before this. The whole histories are compared afterwards."""
MAX_LOOKALIKES = 32
_CONSOLE, _TRACKER, _AT_HOME = range(3)


class Fingerprint(NamedTuple):
    """Enough of a run to find its twin among thousands."""

    folder: str
    """Its run folder, or for a tracker the folder that its store is in. Ends in a slash."""
    rank: int
    """A source can move only to a run that ranks higher."""
    opening: Floats
    margin: float


def fingerprint(run: Run, folder: str) -> Fingerprint:
    is_tracker = run.format == "wandb" or run.format.startswith("mlflow")
    rank = _CONSOLE if run.format == "console" else _TRACKER if is_tracker else _AT_HOME
    opening = run.loss.value[:OPENING_POINTS].copy()
    return Fingerprint(
        f"{folder}/".partition("/mlruns/")[0].rstrip("/") + "/", rank, opening, duplicates.rounding(opening)
    )


def pairs(prints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Each stray and its owner: the one run, in its folder or below, that opens with the same losses."""
    ranks = np.array([one.rank for one in prints])
    if len(set(ranks.tolist())) < 2:
        return
    lengths = np.array([len(one.opening) for one in prints])
    margins = np.array([one.margin for one in prints])
    openings = np.zeros((OPENING_POINTS, len(prints)))
    for at, one in enumerate(prints):
        openings[: lengths[at], at] = one.opening
    for at, stray in enumerate(prints):
        if stray.rank == _AT_HOME or not duplicates.is_telling(stray.opening):
            continue
        alike = np.flatnonzero((ranks > stray.rank) & (lengths >= duplicates.TELLING_VALUES))
        for point in (0, duplicates.TELLING_VALUES - 1, lengths[at] - 1):
            same = duplicates.agree(
                openings[point, alike], stray.opening[point], np.maximum(margins[alike], stray.margin)
            )
            alike = alike[same | (lengths[alike] <= point)]
        owners = (
            [other for other in alike.tolist() if _owns(prints[other], stray)]
            if len(alike) <= MAX_LOOKALIKES
            else []
        )
        best = [other for other in owners if ranks[other] == ranks[owners].max()]
        if len(best) == 1:
            yield at, best[0]


def _owns(owner: Fingerprint, stray: Fingerprint) -> bool:
    shared = slice(min(len(owner.opening), len(stray.opening)))
    same = duplicates.agree(owner.opening[shared], stray.opening[shared], max(owner.margin, stray.margin))
    return owner.folder.startswith(stray.folder) and bool(same.all())
