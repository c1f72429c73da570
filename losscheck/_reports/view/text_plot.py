"""Curves drawn in characters. Each column spans its lowest to its highest value, so no spike is lost."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from losscheck._core.model import Floats, Ints
from losscheck._core.words import number, printable, unit
from losscheck._reports.view.chart import Chart, Panel, Span
from losscheck._reports.view.scale import Scale

Piece = tuple[str, str]
"""Text, and the name of its rich style."""

LABEL_WIDTH = 9
COLUMNS_PER_TICK = 11
STACKED_HEIGHT = 5

# The bit that each dot of a character cell sets, and the character for each sum of bits.
_BRAILLE = np.array([[1, 8], [2, 16], [4, 32], [64, 128]]), " " + "".join(map(chr, range(0x2801, 0x2900)))
_ASCII = np.array([[1], [2], [4]]), " '-:.::|"
_TO_ASCII = str.maketrans("─━┤│└┬┊▲▼▾×", "-=+|++!^v*x")
_LEGEND = {"▲": "above the scale", "▼": "below the scale", "×": "NaN or inf", "┊": "resume"}


class TextPlot:
    """The rows of one chart, which share its horizontal axis."""

    def __init__(self, chart: Chart, width: int, unicode: bool) -> None:
        self._chart = chart
        self._columns = width - LABEL_WIDTH - 1
        self._bits, self._glyphs = _BRAILLE if unicode else _ASCII
        self._unicode = unicode
        self._symbols: set[str] = set()

    def draw(self, numbered: Sequence[int], height: int) -> Iterator[list[Piece]]:
        """The main metrics, the steps, and what the symbols mean."""
        chart, margin, legend = self._chart, " " * (LABEL_WIDTH + 1), []
        several = len(chart.main) > 1
        for metric in chart.main:
            panel = chart.panel(metric)
            if several:
                yield [(margin + printable(metric) + " (log scale)" * panel.scale.log, "dim")]
            elif panel.scale.log:
                legend.append("log scale")
            if any(span.event.metric == metric for span in chart.spans):
                yield self._spelt(self._marks(metric, numbered))
            yield from map(self._spelt, self._rows(panel, STACKED_HEIGHT if several else height))
        yield from map(self._spelt, self._axis())
        legend += [f"{symbol} {meaning}" for symbol, meaning in _LEGEND.items() if symbol in self._symbols]
        if legend:
            yield self._spelt([(margin + "   ".join(legend), "dim")])

    def _spelt(self, row: list[Piece]) -> list[Piece]:
        return row if self._unicode else [(text.translate(_TO_ASCII), style) for text, style in row]

    def _marks(self, metric: str, numbered: Sequence[int]) -> list[Piece]:
        """A row that shows where the events are, with the numbers that the text gives them."""
        cells = [(" ", "")] * self._columns
        for span, left, right in self._spans(metric):
            cells[left : right + 1] = [("━" if right > left else "▾", _style(span))] * (right + 1 - left)
        for span in (self._chart.spans[position - 1] for position in numbered):
            label = str(span.number)
            left = min(int(self._column(np.array(span.left))), self._columns - len(label))
            crowded = any(text.isdigit() for text, _ in cells[max(left - 1, 0) : left + len(label) + 1])
            if span.event.metric == metric and not crowded:
                cells[left : left + len(label)] = [(digit, f"bold {_style(span)}") for digit in label]
        return [(" " * (LABEL_WIDTH + 1), ""), *_merged(cells)]

    def _rows(self, panel: Panel, height: int) -> Iterator[list[Piece]]:
        grid = self._grid(panel, height)
        styles = [""] * self._columns
        for span, left, right in self._spans(panel.curve.name):
            styles[left : right + 1] = [_style(span)] * (right + 1 - left)
        labels = _labels(panel.scale, height)
        for row, characters in enumerate(grid):
            axis = f"{labels[row]:>{LABEL_WIDTH - 1}} ┤" if row in labels else "│".rjust(LABEL_WIDTH + 1)
            cells = [(c, "dim" if c == "┊" else style) for c, style in zip(characters, styles, strict=True)]
            yield [(axis, "dim"), *_merged(cells)]

    def _axis(self) -> Iterator[list[Piece]]:
        chart = self._chart
        rule, labels = ["─"] * self._columns, unit(chart.run.step_kind).rjust(LABEL_WIDTH - 1)
        for x, label in chart.timeline.ticks(chart.left, chart.right, self._columns // COLUMNS_PER_TICK + 1):
            column = int(self._column(np.array(x)))
            start = LABEL_WIDTH + 1 + min(column - len(label) // 2, self._columns - len(label))
            if start > len(labels):
                rule[column], labels = "┬", labels.ljust(start) + label
        yield [("└".rjust(LABEL_WIDTH + 1) + "".join(rule), "dim")]
        yield [(labels, "dim")]

    def _grid(self, panel: Panel, height: int) -> list[list[str]]:
        curve, scale = panel.curve, panel.scale
        down, across = self._bits.shape
        low, high = envelope(self._across(curve.x), scale.height(curve.value), self._columns * across)
        top_dot = height * down - 1
        level = np.arange(top_dot, -1, -1)[:, None]
        dots = (level >= np.round(low * top_dot)) & (level <= np.round(high * top_dot))
        codes = np.einsum("rdca,da->rc", dots.reshape(height, down, self._columns, across), self._bits)
        grid = [[self._glyphs[code] for code in row] for row in codes.tolist()]

        for column in set(self._column(np.array(self._chart.timeline.resumes)).tolist()):
            for row in grid:
                row[column] = row[column].replace(" ", "┊")
        finite = np.isfinite(curve.value)
        for symbol, edge, which in (
            ("▼", grid[-1], finite & (curve.value < scale.low)),
            ("▲", grid[0], finite & (curve.value > scale.high)),
            ("×", grid[0], ~finite),
        ):
            for column in set(self._column(curve.x[which]).tolist()):
                edge[column] = symbol
        self._symbols.update(*grid)
        return grid

    def _spans(self, metric: str) -> list[tuple[Span, int, int]]:
        """With their first and last columns. The worst come last, to be drawn on top."""
        spans = [span for span in self._chart.spans if span.event.metric == metric]
        spans.sort(key=lambda span: span.event.severity)
        ends = self._column(np.array([(span.left, span.right) for span in spans]).reshape(-1, 2))
        return [
            (span, left, max(left, right)) for span, (left, right) in zip(spans, ends.tolist(), strict=True)
        ]

    def _across(self, x: Floats) -> Floats:
        return (x - self._chart.left) / (self._chart.right - self._chart.left)

    def _column(self, x: Floats) -> Ints:
        return _cell(self._across(x), self._columns)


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


def _style(span: Span) -> str:
    return "yellow" if span.event.recovered else "red"


def _merged(cells: list[Piece]) -> list[Piece]:
    return [("".join(text for text, _ in run), style) for style, run in groupby(cells, lambda cell: cell[1])]
