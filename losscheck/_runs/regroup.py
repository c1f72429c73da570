"""Moves a log that lies outside its run's folder into that folder's group.

wandb/, mlruns/ and slurm-12.out land where the job was started, and only their losses tell whose they are.
A tree with no such file is not opened here.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from losscheck._core.model import Floats, Mask, Series
from losscheck._core.options import ReadOptions
from losscheck._runs import layout
from losscheck._runs.assemble import assemble
from losscheck._runs.assemble.overlap import agree, overlap, rounding
from losscheck._runs.find import Group
from losscheck._storage.sources import Source, below

GroupMap = Callable[[Callable[[Group], Any], Sequence[Group]], Iterable[Any]]
"""`map`, or one that uses workers. For a group whose worker died, it gives a list of `Skipped`."""

OPENING_POINTS = 512
"""Enough to share three steps with a source that logs a hundred times less often."""
MAX_LOOKALIKES = 32
"""A log that opens like more runs than this is not surely any one's."""
# A log moves only to a run whose source comes later in this order.
_CONSOLE, _TRACKER, _IN_RUN_FOLDER = range(3)


class _Opening(NamedTuple):
    """The start of a run: small enough to keep for each of thousands."""

    group: int
    locations: tuple[str, ...]
    rank: int
    loss: Series


def regroup(groups: Sequence[Group], options: ReadOptions, map_groups: GroupMap) -> Sequence[Group]:
    folders = {at: _start_folder(group) for at, group in enumerate(groups) if not group.is_named}

    def read(indices: list[int]) -> list[_Opening]:
        results = map_groups(partial(_openings, options), [groups[at] for at in indices]) if indices else ()
        found = ((at, one) for at, some in zip(indices, results, strict=True) for one in some)
        return [one._replace(group=at) for at, one in found if isinstance(one, _Opening)]

    outer = _outer_groups(groups, folders)
    openings = read(sorted(outer))
    tops = tuple({folders[one.group] for one in openings if one.rank < _IN_RUN_FOLDER})
    openings += read([at for at, folder in folders.items() if at not in outer and folder.startswith(tops)])

    owners = dict(_owners(openings, folders))
    uses = Counter(location for one in openings for location in one.locations)
    result = list(groups)
    for log, owner in owners.items():
        host = owner.group
        # A file that holds other runs too stays, as does one whose owner is moving.
        if log.group != host and owner not in owners and all(uses[one] == 1 for one in log.locations):
            origin = result[log.group]
            # slurm-12.err goes with slurm-12.out.
            jobs = {layout.stem(one.name) for one in origin.sources if one.location in log.locations}
            moved = tuple(
                one
                for one in origin.sources
                if one.location in log.locations or (not uses[one.location] and layout.stem(one.name) in jobs)
            )
            staying = tuple(one for one in origin.sources if one not in moved)
            result[log.group] = replace(origin, sources=staying, is_whole=False, has_run_elsewhere=True)
            result[host] = replace(result[host], outside=result[host].outside + moved)
    return result


def _start_folder(group: Group) -> str:
    """The run folder, or the folder that an MLflow store is in. It ends in a slash."""
    return f"{below(group.top, group.folder)}/".partition("/mlruns/")[0].rstrip("/") + "/"


def _outer_groups(groups: Sequence[Group], folders: dict[int, str]) -> set[int]:
    """Those with a console's or a tracker's file, by its name, and with another group that might own it."""
    ranks = {at: [_rank_by_name(one) for one in groups[at].sources] for at in folders if groups[at].sources}
    highest: dict[str, int] = defaultdict(int)
    for at, some in ranks.items():
        highest[folders[at]] = max(highest[folders[at]], *some)
    names, shared = sorted(highest), Counter(folders[at] for at in ranks)

    def may_move(folder: str, rank: int) -> bool:
        following = names[bisect_left(names, folder) + 1 :][:1]
        is_beside = shared[folder] > 1 and highest[folder] > rank
        return rank < _IN_RUN_FOLDER and (is_beside or any(name.startswith(folder) for name in following))

    return {at for at, some in ranks.items() if may_move(folders[at], min(some))}


def _rank_by_name(source: Source) -> int:
    if layout.is_tracker_file(source):
        return _TRACKER
    return _IN_RUN_FOLDER if layout.is_structured(source.basename) else _CONSOLE


def _openings(options: ReadOptions, group: Group) -> list[_Opening]:
    openings = []
    for training in assemble(group, options)[0]:
        run = training.run
        is_tracker = run.format == "wandb" or run.format.startswith("mlflow")
        rank = _CONSOLE if run.format == "console" else _TRACKER if is_tracker else _IN_RUN_FOLDER
        loss = run.loss.take(np.arange(min(OPENING_POINTS, len(run.loss))))  # a copy, to free the rest
        openings.append(_Opening(0, tuple(one.location for one in training.all_sources), rank, loss))
    return openings


def _owners(openings: list[_Opening], folders: dict[int, str]) -> Iterator[tuple[_Opening, _Opening]]:
    """Each log that one run alone, in its folder or below, opens like. Whole histories are compared later."""
    for rank in {one.rank for one in openings}:
        if not (runs := [one for one in openings if one.rank > rank]):
            continue
        by_step = _Index([one.loss for one in runs], lambda loss: loss.step)
        by_position = _Index([one.loss for one in runs], lambda loss: np.arange(float(len(loss))))
        for log in (one for one in openings if one.rank == rank):
            alike = np.flatnonzero(by_step.alike(log.loss) | by_position.alike(log.loss))
            near = [runs[at] for at in alike if folders[runs[at].group].startswith(folders[log.group])]
            owners = [one for one in near if len(near) <= MAX_LOOKALIKES and overlap(one.loss, log.loss)]
            best = [one for one in owners if one.rank == max(owner.rank for owner in owners)]
            if len(best) == 1:
                yield log, best[0]


class _Index:
    """Many losses by a key of their points, so that a log is not compared in full with each of thousands."""

    def __init__(self, losses: list[Series], key: Callable[[Series], Floats]) -> None:
        keys = np.concatenate(list(map(key, losses)))
        by_key = np.argsort(keys)
        self._key, self._keys = key, keys[by_key]
        self._values = np.concatenate([loss.value for loss in losses])[by_key]
        self._owners = np.repeat(np.arange(len(losses)), list(map(len, losses)))[by_key]
        self._margins = np.array([rounding(loss.value) for loss in losses])

    def alike(self, loss: Series) -> Mask:
        """Tries the first, the middle and the last key that `loss` shares with any."""
        starts, ends = (
            self._keys.searchsorted(self._key(loss)),
            self._keys.searchsorted(self._key(loss), "right"),
        )
        shared, margins = np.flatnonzero(ends > starts), self._margins.clip(min=rounding(loss.value))
        agrees, differs = np.zeros((2, len(margins)), dtype=bool)
        for point in shared[[0, len(shared) // 2, -1]] if len(shared) else ():
            owners = self._owners[starts[point] : ends[point]]
            same = agree(self._values[starts[point] : ends[point]], loss.value[point], margins[owners])
            here = np.bincount(owners[same], minlength=len(margins)) > 0  # A resumed run has a step twice.
            agrees |= here
            differs[owners] |= ~here[owners]
        alike: Mask = agrees & ~differs
        return alike
