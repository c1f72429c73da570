"""Curves drawn in characters. Each column spans its lowest to its highest value, so no spike is lost."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np

from losscheck._core.model import Floats, Ints
from losscheck._core.words import number
from losscheck._reports.view.chart import Trace
from losscheck._reports.view.scale import Scale
from losscheck._reports.view.timeline import Timeline

Piece = tuple[str, str]
"""Text, and the name of its rich style."""

LABEL_WIDTH = 9
COLUMNS_PER_TICK = 11

# The bit that each dot of a character cell sets, and the character for each sum of bits.
_BRAILLE = np.array([[1, 8], [2, 16], [4, 32], [64, 128]]), " " + "".join(map(chr, range(0x2801, 0x2900)))
_ASCII = np.array([[1], [2], [4]]), " '-:.::|"
_TO_ASCII = str.maketrans("─━┤│└┬┊▲▼▾×○⠒", "-=+|++!^v*xo-")
_LEGEND = {"▲": "above the scale", "▼": "below the scale", "×": "NaN or inf"}


class TextCanvas:
    """Rows of characters that share one horizontal axis."""

    def __init__(self, timeline: Timeline, left: float, right: float, width: int, unicode: bool) -> None:
        self._timeline, self._left, self._right = timeline, left, right
        self.columns = width - LABEL_WIDTH - 1
        self._bits, self._glyphs = _BRAILLE if unicode else _ASCII
        self._unicode = unicode
        self._symbols: set[str] = set()

    def grid(self, curve: Trace, scale: Scale, height: int) -> list[list[str]]:
        down, across = self._bits.shape
        low, high = envelope(self._across(curve.x), scale.height(curve.value), self.columns * across)
        top_dot = height * down - 1
        level = np.arange(top_dot, -1, -1)[:, None]
        dots = (level >= np.round(low * top_dot)) & (level <= np.round(high * top_dot))
        codes = np.einsum("rdca,da->rc", dots.reshape(height, down, self.columns, across), self._bits)
        grid = [[self._glyphs[code] for code in row] for row in codes.tolist()]
        finite = np.isfinite(curve.value)
        for symbol, edge, which in (
            ("▼", grid[-1], finite & (curve.value < scale.low)),
            ("▲", grid[0], finite & (curve.value > scale.high)),
            ("×", grid[0], ~finite),
        ):
            for column in set(self.column(curve.x[which]).tolist()):
                edge[column] = symbol
        return grid

    def rows(self, cells: list[list[Piece]], scale: Scale, lines: Sequence[float]) -> Iterator[list[Piece]]:
        """Styled characters beside their scale, with an upright line behind them at each of `lines`."""
        labels, ruled = _labels(scale, len(cells)), set(self.column(np.array(lines)).tolist())
        for at, row in enumerate(cells):
            axis = f"{labels[at]:>{LABEL_WIDTH - 1}} ┤" if at in labels else "│".rjust(LABEL_WIDTH + 1)
            drawn = [("┊", "dim") if x in ruled and cell[0] == " " else cell for x, cell in enumerate(row)]
            self._symbols.update(text for text, _ in drawn)
            yield self.row(drawn, axis)

    def row(self, cells: Iterable[Piece], axis: str = "") -> list[Piece]:
        runs = [
            ("".join(text for text, _ in run), style) for style, run in groupby(cells, lambda cell: cell[1])
        ]
        return self._spelt([(axis.rjust(LABEL_WIDTH + 1), "dim" if axis else ""), *runs])

    def title(self, text: str) -> list[Piece]:
        return [(" " * (LABEL_WIDTH + 1) + text, "dim")]

    def axis(self, unit: str) -> Iterator[list[Piece]]:
        rule, labels = ["─"] * self.columns, unit.rjust(LABEL_WIDTH - 1)
        for x, label in self._timeline.ticks(self._left, self._right, self.columns // COLUMNS_PER_TICK + 1):
            column = int(self.column(np.array(x)))
            start = LABEL_WIDTH + 1 + min(column - len(label) // 2, self.columns - len(label))
            if start > len(labels):
                rule[column], labels = "┬", labels.ljust(start) + label
        yield self._spelt([("└".rjust(LABEL_WIDTH + 1) + "".join(rule), "dim")])
        yield [(labels, "dim")]

    def legend(self, first: Sequence[str], line: str) -> Iterator[list[Piece]]:
        """What the symbols drawn so far mean. `line` names the upright line."""
        meanings = _LEGEND | {"┊": line}
        rows: list[str] = []
        for item in [*first, *(f"{sign} {text}" for sign, text in meanings.items() if sign in self._symbols)]:
            if rows and len(joined := f"{rows[-1]}   {item}") <= self.columns:
                rows[-1] = joined
            else:
                rows.append(item)
        return (self._spelt(self.title(row)) for row in rows)

    def column(self, x: Floats) -> Ints:
        return _cell(self._across(x), self.columns)

    def _across(self, x: Floats) -> Floats:
        return (x - self._left) / (self._right - self._left)

    def _spelt(self, row: list[Piece]) -> list[Piece]:
        return row if self._unicode else [(text.translate(_TO_ASCII), style) for text, style in row]


def envelope(across: Floats, height: Floats, columns: int) -> tuple[Floats, Floats]:
    """The lowest and highest point of a line in each column, or NaN. `across` runs from 0 to 1."""
    order = np.argsort(across, kind="stable")
    edges = np.arange(1, columns)
    crossing = np.interp(edges / columns, across[order], height[order], left=np.nan, right=np.nan)
    column = np.concatenate([_cell(across, columns), edges - 1, edges])
    heights = np.concatenate([height, crossing, crossing])
    low, high = np.full((2, columns), np.nan)
    np.fmin.at(low, column, heights)
    np.fmax.at(high, column, heights)
    return low, high


def _cell(across: Floats, columns: int) -> Ints:
    return np.clip(across * columns, 0, columns - 1).astype(np.int64)


def _labels(scale: Scale, height: int) -> dict[int, str]:
    values = {row: scale.value_at(1 - row / (height - 1)) for row in (0, (height - 1) // 2, height - 1)}
    if not scale.log:  # a middle label of 3e-05 on an axis from -1 to 1 is only noise
        places = 2 - math.floor(math.log10(scale.high - scale.low))
        values = {row: round(value, places) + 0.0 for row, value in values.items()}
    digits = 3 if len({number(value) for value in values.values()}) == len(values) else 5
    labels = {row: number(value, digits) for row, value in values.items()}
    return {
        row: text if len(text) < LABEL_WIDTH else f"{values[row]:.1e}"[: LABEL_WIDTH - 1]
        for row, text in labels.items()
    }
