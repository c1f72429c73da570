"""What the broken runs of a scan share. Each finding gives its counts, and chance must not explain it."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from losscheck._core.model import counts_steps
from losscheck._core.results import Event, Summary
from losscheck._core.words import number, printable, step

MIN_RUNS = 3
"""On each side of a comparison. Two runs that agree are an anecdote."""
MAX_CHANCE = 0.05
"""That runs which broke at random would show as much, allowing for every comparison that was tried."""
MIN_CONTRAST = 0.4
"""Among thousands of runs, a difference can be certain and still too small to act on."""
MAX_SHARED_STEPS = 3

_TRAITS = {"peak_lr": "a peak LR of", "batch_size": "a batch size of", "precision": "", "optimizer": ""}
_BROKEN = {("failed",): "failed", ("failed", "unstable"): "failed or were unstable"}


class _Side(NamedTuple):
    """The runs on one side of a comparison."""

    words: str
    broken: int
    runs: int


class _Split(NamedTuple):
    chance: float
    worse: _Side
    better: _Side


def findings(runs: Sequence[Summary]) -> tuple[str, ...]:
    judged = [run for run in runs if run.verdict != "inconclusive"]
    by_trait = (sentence for trait in _TRAITS for sentence in _by_trait(judged, trait))
    return (*by_trait, *_shared_steps(judged), *_shared_cause(judged))


def _by_trait(runs: Sequence[Summary], trait: str) -> Iterator[str]:
    groups: dict[float | str, list[Summary]] = defaultdict(list)
    for run in runs:
        if (value := run.traits.get(trait)) is not None:
            # The logged peak misses the configured one by a little, and by another little in each run.
            groups[float(f"{value:.2g}") if trait == "peak_lr" else value].append(run)
    said = set()
    for verdicts, verb in _BROKEN.items():
        counts = {
            value: (sum(run.verdict in verdicts for run in some), len(some)) for value, some in groups.items()
        }
        splits = list(_splits(counts, _TRAITS[trait]))
        best = min(filter(_is_stark, splits), default=None)
        if best and best.chance * len(splits) <= MAX_CHANCE and best.worse.broken not in said:
            said.add(best.worse.broken)
            yield _sentence(best, verb, trait)


def _splits(counts: dict[float | str, tuple[int, int]], words: str) -> Iterator[_Split]:
    """Numbers are cut into the high and the low. A word is set against all the others."""
    broken, runs = (sum(count[at] for count in counts.values()) for at in (0, 1))
    numbers = sorted(value for value in counts if not isinstance(value, str))
    sides = [
        (_Side(printable(value), *count), "the others")
        for value, count in counts.items()
        if isinstance(value, str)
    ]
    low_broken = low_runs = 0
    for at, value in enumerate(numbers[:-1]):
        low_broken, low_runs = low_broken + counts[value][0], low_runs + counts[value][1]
        low = number(value) + (" or below" if at else "")
        high = number(numbers[at + 1]) + (" or above" if at + 2 < len(numbers) else "")
        if low_broken / low_runs > broken / runs:
            sides.append((_Side(f"{words} {low}", low_broken, low_runs), high))
        else:
            sides.append((_Side(f"{words} {high}", broken - low_broken, runs - low_runs), low))
    for worse, rest in sides:
        better = _Side(rest, broken - worse.broken, runs - worse.runs)
        if min(worse.runs, better.runs) >= MIN_RUNS and worse.broken / worse.runs >= broken / runs:
            yield _Split(_fisher(worse, better), worse, better)


def _is_stark(split: _Split) -> bool:
    _, worse, better = split
    return (
        worse.broken >= MIN_RUNS and worse.broken / worse.runs - better.broken / better.runs >= MIN_CONTRAST
    )


def _fisher(worse: _Side, better: _Side) -> float:
    """The chance that at least this many of the broken runs fall on one side."""
    broken = worse.broken + better.broken
    ways = _log_choose(worse.runs + better.runs, broken)
    return sum(
        math.exp(_log_choose(worse.runs, here) + _log_choose(better.runs, broken - here) - ways)
        for here in range(worse.broken, min(worse.runs, broken) + 1)
    )


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _sentence(split: _Split, verb: str, trait: str) -> str:
    _, worse, better = split
    most = f"All {worse.runs:,}" if worse.broken == worse.runs else f"{worse.broken:,} of {worse.runs:,}"
    few = f"{better.broken:,}" if better.broken else "none"
    rest = f"{better.runs:,} others" if better.words == "the others" else f"{better.runs:,} at {better.words}"
    hint = ", which points at the learning rate" if trait == "peak_lr" else ""
    return f"{most} runs with {worse.words} {verb}; {few} of the {rest} did{hint}."


def _shared_steps(runs: Sequence[Summary]) -> Iterator[str]:
    """Steps at which more runs spike than would by chance."""
    runs = [run for run in runs if counts_steps(run.step_kind)]
    spikes: dict[float, list[Event]] = defaultdict(list)
    for run in runs:
        for start, event in {one.start_step: one for one in run.events if one.kind == "spike"}.items():
            spikes[start].append(event)
    # If spikes fell at random, this many would start at any one logged step.
    expected = sum(sum(one.kind == "spike" for one in run.events) / run.loss.points for run in runs)
    places = max((run.loss.points for run in runs), default=0)
    for start, events in sorted(spikes.items(), key=lambda item: (-len(item[1]), item[0]))[:MAX_SHARED_STEPS]:
        count = len(events)
        if count < MIN_RUNS or _log_poisson_tail(count, expected) + math.log(places) > math.log(MAX_CHANCE):
            break
        # Runs share a schedule as well as their data.
        causes = {event.cause for event in events}
        hint = (
            ", which points at the data, if they read it in the same order"
            if causes <= {"bad_batch", "unknown"}
            else ""
        )
        yield f"{count:,} runs spike at step {step(start)}{hint}."


def _log_poisson_tail(count: int, mean: float) -> float:
    """An upper bound: past the mean, each term is smaller than the last by at least `mean / (count + 1)`."""
    if count <= mean:
        return 0.0
    return count * math.log(mean) - mean - math.lgamma(count + 1) - math.log(1 - mean / (count + 1))


def _shared_cause(runs: Sequence[Summary]) -> Iterator[str]:
    broken = [run for run in runs if run.events]
    causes = Counter(
        cause for run in broken for cause in sorted({one.cause for one in run.events} - {"unknown"})
    )
    for cause, count in causes.most_common(1):
        if count >= MIN_RUNS and count > len(broken) / 2:
            share = f"All {count:,}" if count == len(broken) else f"{count:,} of the {len(broken):,}"
            yield f"{share} broken runs have the cause {cause}; see `losscheck explain {cause}`."
