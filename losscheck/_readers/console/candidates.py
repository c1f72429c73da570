"""Gives the values of each print statement their steps, and picks one statement for each metric."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from losscheck._core.model import Floats, Ints, Series
from losscheck._names import TRAINING, VALIDATION, role_of, words
from losscheck._readers.columns import Column
from losscheck._readers.console.counts import UNNAMED
from losscheck._readers.console.extraction import IN_MESSAGE, SECTIONS, Key
from losscheck._readers.console.filters import (
    changes,
    in_second_pass,
    in_shorter_loop,
    in_validation_section,
    last_of_each_epoch,
)
from losscheck._readers.console.template import EPOCH, STEPS, TIME, TOTALS, Statement
from losscheck._readers.counters import best_counter

HEADED_SHARE = 0.9
"""A heading gives the step if nearly every loss has a new one above it. A cut log may lack a few."""
MAX_HEADINGS = 10
"""Only the most frequent are tried. Prose has thousands of lines with a counter in them."""


@dataclass(frozen=True)
class Candidate:
    """One metric, as one print statement gives it."""

    key: Key
    series: Series
    epoch: Floats
    total: Floats


class Candidates:
    def __init__(self, columns: dict[Key, Column], lines_of: Callable[[Ints], Ints]) -> None:
        self._columns = columns
        self._lines_of = lines_of
        self._headings: dict[str, list[tuple[Statement, Column]]] = defaultdict(list)
        for (kind, name, _), column in sorted(columns.items(), key=lambda item: -len(item[1].rows)):
            if (
                kind.heading
                and kind != IN_MESSAGE
                and not kind.phase
                and len(self._headings[name]) < MAX_HEADINGS
            ):
                self._headings[name].append((kind, column))

    def best(self) -> dict[str, Candidate]:
        """For each name, the statement that prints it most. That drops config dumps and second printings."""
        by_name: dict[str, list[Candidate]] = defaultdict(list)
        for key in self._columns:
            kind, name, _ = key
            if not name.startswith("#"):
                has_phase = VALIDATION.intersection(words(name)) or words(name)[:1] == ("train",)
                name = f"{kind.phase} {name}" if kind.phase and not has_phase else name
                by_name[name].append(self._candidate(key, name))
        best = {name: max(candidates, key=_preference) for name, candidates in by_name.items()}
        losses = [one for name, one in best.items() if role_of(name) == "loss"]
        if any(one.key[0] != IN_MESSAGE for one in losses):
            best = {name: one for name, one in best.items() if one.key[0] != IN_MESSAGE}
        return best | _merged_loss_scale(by_name)

    def _candidate(self, key: Key, name: str) -> Candidate:
        kind, column = key[0], self._columns[key]
        if not kind.phase and SECTIONS in self._columns and TRAINING.isdisjoint(words(name)):
            own_step = self._step(kind, column.rows)[0]
            training = ~in_validation_section(column.rows, own_step, self._columns[SECTIONS])
            column = Column(column.rows[training], column.cells[training])
        rows = column.rows
        step, total = self._step(kind, rows)
        epoch, heading = self._counter(kind, EPOCH, rows), np.zeros(len(rows), dtype=np.int64)
        if not kind.has_epoch and (above := self._epoch_heading(rows)):
            epoch, heading = above
        if not kind.step_name and not kind.has_epoch and (near := self._step_heading(column)):
            step, total = near

        keep = ~in_shorter_loop(total)
        if kind.bar == "keras":
            keep = last_of_each_epoch(heading, step, total)
            step = total = np.full(len(rows), np.nan)
        elif keep.all() and (step[1:] < step[:-1]).any():
            keep = ~in_second_pass(step, epoch)
        if kind.bar == "tqdm":
            keep[:-1] &= changes(step) | changes(epoch)
        time = self._counter(kind, TIME, rows) if (kind, TIME, "") in self._columns else None
        series = Series(name, rows, step, column.cells, time, self._lines_of(rows))
        if keep.all() or not keep.any():
            return Candidate(key, series, epoch, total)
        return Candidate(key, series.take(keep), epoch[keep], total[keep])

    def _counter(self, kind: Statement, name: str, rows: Ints) -> Floats:
        column = self._columns.get((kind, name, ""))
        return column.numbers_at(rows) if column else np.full(len(rows), np.nan)

    def _step(self, kind: Statement, rows: Ints) -> tuple[Floats, Floats]:
        """The step of each row, and the total that it is printed with."""
        steps = [self._counter(kind, name, rows) for name in STEPS if (kind, name, "") in self._columns]
        best = best_counter(steps)
        if not steps or (best is None and kind.step_name == UNNAMED and len(rows) > 2 and not kind.bar):
            return np.full(len(rows), np.nan), np.full(len(rows), np.nan)  # a rank, or a process id
        return steps[best or 0], self._counter(kind, TOTALS[best or 0], rows)

    def _epoch_heading(self, rows: Ints) -> tuple[Floats, Ints] | None:
        """The epoch that is announced above each row, and which line announces it."""
        best, most = None, 0
        for _, column in self._headings[EPOCH]:
            above = np.searchsorted(column.rows, rows) - 1
            used = int(np.count_nonzero(np.diff(above, prepend=-1)))
            # A line that first comes after the first values is a footer, and would be off by one.
            if above[0] >= 0 and used > most:
                best, most = (column.cells[above], above), used
        return best

    def _step_heading(self, values: Column) -> tuple[Floats, Floats] | None:
        """Step and total from the line that is printed above each value, or else below it."""
        rows, differs = values.rows, changes(values.cells)
        best, most = None, (False, 0)
        for kind, column in self._headings[STEPS[0]]:
            below = np.searchsorted(column.rows, rows)
            near = (below - 1).clip(min=0)
            # The top of the log may be missing, so only nearness tells a footer from a heading.
            if is_footer := below[0] == 0 and self._are_below(column.rows, rows):
                near = below.clip(max=len(column.rows) - 1)
            used = 1 + int(np.count_nonzero(np.diff(near)))
            # Two handlers may print one value twice under one heading.
            needed = 1 + np.count_nonzero(differs | (np.diff(near) != 0))
            if (
                used >= HEADED_SHARE * needed
                and (not is_footer, used) > most
                and (used > 1 or len(rows) == 1)
            ):
                best, most = (kind, column.rows[near]), (not is_footer, used)
        return self._step(*best) if best else None

    @staticmethod
    def _are_below(lines: Ints, rows: Ints) -> bool:
        """Whether the second row is at least as near to the line below it as to the one above."""
        below = int(np.searchsorted(lines, rows[1])) if len(rows) > 1 else 0
        return 0 < below < len(lines) and lines[below] - rows[1] <= rows[1] - lines[below - 1]


def _preference(one: Candidate) -> tuple[bool, bool, int, bool]:
    kind = one.key[0]
    counted = bool(kind.step_name or kind.has_epoch)
    return (
        kind != IN_MESSAGE,
        counted or len(one.series) > 1,
        len(one.series) * (1 + counted) * (2 - kind.hints_at_validation),
        not kind.sums_up,
    )


def _merged_loss_scale(by_name: dict[str, list[Candidate]]) -> dict[str, Candidate]:
    """The loss scale is printed with the loss, and by each overflow. Its fall may show only in the latter."""
    candidates = [
        s for name in by_name if role_of(name) == "loss_scale" for s in by_name[name] if len(s.series) > 1
    ]
    if len(candidates) < 2:
        return {}
    order, step, value = (
        np.concatenate([getattr(one.series, part) for one in candidates])
        for part in ("order", "step", "value")
    )
    line = np.concatenate([one.series.line for one in candidates if one.series.line is not None])
    longest = max(candidates, key=lambda one: len(one.series))
    merged = Series(longest.series.name, order, step, value, None, line).take(np.argsort(order))
    return {merged.name: replace(longest, series=merged)}
