"""Does some work on each run of each group, wherever that happens, and settles the whole account."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Generic, NoReturn, TypeVar

from losscheck._core import words
from losscheck._core.errors import LogError, LosscheckError
from losscheck._core.model import Run
from losscheck._core.options import ReadOptions
from losscheck._core.results import Skipped
from losscheck._runs.assemble import Training, distant, read_group
from losscheck._runs.find import Group
from losscheck._runs.read import unexpected
from losscheck._storage.sources import below, redact

T = TypeVar("T")

NAMES_LISTED = 10


@dataclass(frozen=True, slots=True)
class Outcome(Generic[T]):
    name: str
    results: tuple[T | Skipped, ...]
    """One, or none where --run passes the run over."""
    locations: tuple[str, ...]
    fingerprint: distant.Fingerprint | None


@dataclass(frozen=True, slots=True)
class Harvest(Generic[T]):
    outcomes: tuple[Outcome[T], ...]
    skipped: tuple[Skipped, ...]


def harvest(group: Group, options: ReadOptions, work: Callable[[Run], T]) -> Harvest[T]:
    trainings, skipped = read_group(group, options)
    return Harvest(tuple(_outcome(group, training, options, work) for training in trainings), tuple(skipped))


def _outcome(group: Group, training: Training, options: ReadOptions, work: Callable[[Run], T]) -> Outcome[T]:
    run = training.found.run
    results: tuple[T | Skipped, ...]
    try:
        results = (work(run),) if is_chosen(training, options) else ()
    except LogError as error:
        results = (Skipped(run.paths[0], error.reason),)
    except LosscheckError:
        raise
    except Exception as error:
        results = (Skipped(run.paths[0] + training.found.tag, unexpected(error, training.sources[0])),)
    fingerprint = None if group.is_named else distant.fingerprint(run, below(group.top, group.home))
    return Outcome(run.name, results, tuple(source.location for source in training.sources), fingerprint)


def is_chosen(training: Training, options: ReadOptions) -> bool:
    """A name such as run[1] matches itself, though it is not a glob that does."""
    if options.run is None:
        return True
    name = training.found.run.name
    names = (name, name.partition("#")[2], *training.labels)
    return any(one == options.run or fnmatchcase(one, options.run) for one in names if one)


def settle(
    paths: Sequence[str],
    groups: Sequence[Group],
    options: ReadOptions,
    reap: Callable[[Sequence[Group]], Iterable[Harvest[T]]],
) -> list[T | Skipped]:
    """Every result, in the order of the groups. `reap` harvests groups, and keeps their order."""
    harvests = list(reap(groups))
    hosts = _rehouse(groups, harvests)
    for at, again in zip(hosts, reap(list(hosts.values())) if hosts else (), strict=True):
        harvests[at] = again
    results: list[T | Skipped] = []
    for one in harvests:
        results += [*(result for outcome in one.outcomes for result in outcome.results), *one.skipped]
    if all(isinstance(result, Skipped) for result in results):
        _refuse(paths, options, harvests, [result for result in results if isinstance(result, Skipped)])
    return results


def _rehouse(groups: Sequence[Group], harvests: list[Harvest[T]]) -> dict[int, Group]:
    """Takes each stray out of its harvest, and gives the groups that must be read again with theirs."""
    runs = [
        (at, outcome) for at, one in enumerate(harvests) for outcome in one.outcomes if outcome.fingerprint
    ]
    uses = Counter(location for _, outcome in runs for location in outcome.locations)
    moved: dict[int, set[str]] = defaultdict(set)
    hosts: dict[int, Group] = {}
    found = dict(distant.pairs([outcome.fingerprint for _, outcome in runs if outcome.fingerprint]))
    for stray, owner in found.items():
        (origin, outcome), (host, _) = runs[stray], runs[owner]
        # A file that holds other runs too stays, as does one whose owner is leaving.
        if origin != host and owner not in found and all(uses[one] == 1 for one in outcome.locations):
            moved[origin] |= set(outcome.locations)
            group = hosts.get(host, groups[host])
            guests = tuple(one for one in groups[origin].sources if one.location in outcome.locations)
            hosts[host] = replace(group, guests=group.guests + guests)
    for origin, gone in moved.items():
        staying = tuple(one for one in harvests[origin].outcomes if gone.isdisjoint(one.locations))
        harvests[origin] = replace(harvests[origin], outcomes=staying)
        if origin in hosts:
            sources = tuple(one for one in groups[origin].sources if one.location not in gone)
            hosts[origin] = replace(hosts[origin], sources=sources, is_whole=False, saved=())
    return hosts


def _refuse(
    paths: Sequence[str], options: ReadOptions, harvests: list[Harvest[T]], skipped: list[Skipped]
) -> NoReturn:
    passed_over = [outcome.name for one in harvests for outcome in one.outcomes if not outcome.results]
    if passed_over:
        raise no_match(paths, options, passed_over)
    if not skipped:
        raise LogError(_typed(paths), "no training log found; `losscheck formats` lists what is read")
    others = f" ({words.count(len(skipped) - 1, 'other log')} gave no run either)" if skipped[1:] else ""
    raise LogError(skipped[0].path, skipped[0].reason + others)


def no_match(paths: Sequence[str], options: ReadOptions, names: Sequence[str]) -> LogError:
    more = f" and {len(names) - NAMES_LISTED:,} more" if len(names) > NAMES_LISTED else ""
    listed = ", ".join(names[:NAMES_LISTED]) + more
    return LogError(
        _typed(paths), words.printable(f"no run matches --run '{options.run}'; the runs are {listed}")
    )


def _typed(paths: Sequence[str]) -> str:
    more = f" and {words.count(len(paths) - 1, 'other path')}" if paths[1:] else ""
    return redact(paths[0]) + more
