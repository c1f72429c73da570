"""Takes the numbers and messages out of console text, parsing each shape of line once."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from losscheck._core.model import Ints, Mark
from losscheck._readers.columns import Column
from losscheck._readers.console.numbers import numbers_at, padded, times_at
from losscheck._readers.console.shapes import Shapes
from losscheck._readers.console.template import SECTION, TIME, Statement, template_of
from losscheck._readers.messages import mark_of

MAX_REMEMBERED_SHAPES = 50_000
MAX_STATEMENTS = 5000
"""Pairs of a kind of line and a key. A log has dozens; only prose has more, and its latest are dropped."""

IN_MESSAGE = Statement(heading="message")
"""Values inside a message, such as "Model diverged with loss = NaN"."""

Key = tuple[Statement, str, str]
"""A kind of line, the name of a value in it, and the sign before the value."""
SECTIONS: Key = (Statement(), SECTION, "")
"""1 where a line announces validation, and 0 where it announces training."""


@dataclass(frozen=True)
class _Plan:
    slots: tuple[tuple[int, int, int], ...] = ()
    """The column of each number, and the offsets of its start and end."""
    has_mark: bool = False
    section: str = ""
    numbered_keys: re.Pattern[bytes] | None = None
    """Finds keys with a digit, such as "loss1" and "loss2", which give different metrics one shape."""


@dataclass
class Extractor:
    """Collects a column of numbers for each `Key`. A row is a line, or a redraw of one."""

    wanted: str | None = None
    marks: list[Mark] = field(default_factory=list)
    examples: dict[Key, str] = field(default_factory=dict)
    lines: int = 0
    _keys: dict[Key, int] = field(default_factory=lambda: {SECTIONS: 0})
    _times: set[int] = field(default_factory=set)
    _parts: dict[int, list[Column]] = field(default_factory=lambda: defaultdict(list))
    _plans: dict[bytes, _Plan] = field(default_factory=dict)
    _redraws: list[Ints] = field(default_factory=list)
    _rows: int = 0

    def columns(self) -> dict[Key, Column]:
        return {key: Column.joined(self._parts.pop(i)) for key, i in self._keys.items() if i in self._parts}

    def lines_of(self, rows: Ints) -> Ints:
        if len(self._redraws) > 1:
            self._redraws = [np.concatenate(self._redraws)]
        return rows + 1 - np.searchsorted(self._redraws[0], rows)

    def add(self, text: str) -> None:
        """`text` has no terminal escapes."""
        data = text.encode(errors="replace")
        block = Shapes(data if data.endswith((b"\n", b"\r")) else data + b"\n")
        like, plans = self._plan_rows(block)
        lines = self.lines + 1 + np.cumsum(~block.redrawn) - ~block.redrawn
        for row in _rows_where(like, [row for row, plan in plans.items() if plan.has_mark]).tolist():
            self.marks += filter(None, [mark_of(block.line(row).decode(), self._rows + row, int(lines[row]))])
        for phase in ("train", "val"):
            if len(rows := _rows_where(like, [row for row, plan in plans.items() if plan.section == phase])):
                is_held_out = np.full(len(rows), float(phase == "val"))
                self._parts[self._keys[SECTIONS]].append(Column(self._rows + rows, is_held_out))
        self._read_numbers(block, like, plans)
        self._redraws.append(self._rows + np.flatnonzero(block.redrawn))
        self._rows += len(like)
        self.lines += int((~block.redrawn).sum())

    def _plan_rows(self, block: Shapes) -> tuple[Ints, dict[int, _Plan]]:
        """For each row, the first row with the same plan, and the plans of those."""
        if len(self._plans) > MAX_REMEMBERED_SHAPES:
            self._plans.clear()
        plans = {row: self._plan(shape, block, row) for shape, row in block.firsts.items()}
        numbered = {
            row: (shape, keys) for shape, row in block.firsts.items() if (keys := plans[row].numbered_keys)
        }
        like = block.like.copy()
        firsts: dict[bytes, int] = {}
        for row in _rows_where(like, list(numbered)).tolist():
            shape, keys = numbered[like[row]]
            variant = b"\n".join([shape, *keys.findall(block.line(row))])
            like[row] = first = firsts.setdefault(variant, row)
            plans[first] = self._plan(variant, block, row)
        return like, plans

    def _plan(self, shape: bytes, block: Shapes, row: int) -> _Plan:
        if (plan := self._plans.get(shape)) is None:
            plan = self._plans[shape] = self._new_plan(block, block.line(row).decode())
        return plan

    def _new_plan(self, block: Shapes, line: str) -> _Plan:
        mark = mark_of(line, 0)
        template = template_of(line, self.wanted)
        if template is None or (mark and template.kind.heading):
            return _Plan(has_mark=mark is not None)
        kind = IN_MESSAGE if mark and mark.kind == "fatal" else template.kind
        slots, position, offset = [], 0, 0
        for name, sign, start, end in sorted(template.fields, key=lambda each: each.start):
            key = (kind, name, sign)
            if key not in self._keys and len(self._keys) < MAX_STATEMENTS:
                self._keys[key], self.examples[key] = len(self._keys), line[-2000:]
                self._times |= {self._keys[key]} if name == TIME else set()
            offset += block.offset_after(line[position:start].encode())
            position = start
            if key in self._keys:
                slots.append((self._keys[key], offset, offset + block.offset_after(line[start:end].encode())))
        numbered = [re.escape(each.name) for each in template.fields if re.search(r"[0-9]", each.name)]
        keys = re.compile(re.sub(r"[0-9]", "[0-9]", "|".join(numbered)).encode()) if numbered else None
        return _Plan(tuple(slots), mark is not None, template.section, keys)

    def _read_numbers(self, block: Shapes, like: Ints, plans: dict[int, _Plan]) -> None:
        places: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        for first, plan in plans.items():
            for column, start, end in plan.slots:
                places[column].append((first, start, end))
        data = padded(block.data)
        alike: dict[bytes, tuple[Ints, Ints, Ints]] = {}
        for column, found in places.items():
            firsts, start_offsets, end_offsets = np.array(found).T
            if (shapes := firsts.tobytes()) not in alike:  # the fields of one statement share their rows
                index = np.full(len(like), -1)
                index[firsts] = np.arange(len(firsts))
                rows = np.flatnonzero(index[like] >= 0)
                alike[shapes] = rows, self._rows + rows, index[like[rows]]
            rows, log_rows, which = alike[shapes]
            starts = block.positions(rows, start_offsets[which])
            lengths = block.positions(rows, end_offsets[which]) - starts
            read = times_at if column in self._times else numbers_at
            self._parts[column].append(Column(log_rows, read(data, starts, lengths)))


def _rows_where(like: Ints, firsts: list[int]) -> Ints:
    return np.flatnonzero(np.isin(like, firsts)) if firsts else like[:0]
