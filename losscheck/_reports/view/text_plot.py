"""The chart of one run, in characters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from losscheck._core.words import printable, unit
from losscheck._reports.view.chart import Chart, Panel, Span
from losscheck._reports.view.text_canvas import Piece, TextCanvas

STACKED_HEIGHT = 5


class TextPlot:
    def __init__(self, chart: Chart, width: int, unicode: bool) -> None:
        self._chart = chart
        self._canvas = TextCanvas(chart.timeline, chart.left, chart.right, width, unicode)

    def draw(self, numbered: Sequence[int], height: int) -> Iterator[list[Piece]]:
        """The main metrics, the steps, and what the symbols mean."""
        chart, canvas, legend = self._chart, self._canvas, []
        metrics = dict.fromkeys([*chart.main, *chart.warned])
        several = len(metrics) > 1
        for metric in metrics:
            panel = chart.panel(metric)
            if several:
                yield canvas.title(printable(metric) + " (log scale)" * panel.scale.log)
            elif panel.scale.log:
                legend.append("log scale")
            if any(span.event.metric == metric for span in chart.spans):
                yield self._marks(metric, numbered)
            yield from self._rows(panel, STACKED_HEIGHT if several else height)
        yield from canvas.axis(unit(chart.run.step_kind))
        yield from canvas.legend(legend, "resume")

    def _marks(self, metric: str, numbered: Sequence[int]) -> list[Piece]:
        """A row that shows where the events are, with the numbers that the text gives them."""
        cells = [(" ", "")] * self._canvas.columns
        for span, left, right in self._spans(metric):
            cells[left : right + 1] = [("━" if right > left else "▾", _style(span))] * (right + 1 - left)
        for span in (self._chart.spans[position - 1] for position in numbered):
            label = str(span.number)
            left = min(int(self._canvas.column(np.array(span.left))), self._canvas.columns - len(label))
            crowded = any(text.isdigit() for text, _ in cells[max(left - 1, 0) : left + len(label) + 1])
            if span.event.metric == metric and not crowded:
                cells[left : left + len(label)] = [(digit, f"bold {_style(span)}") for digit in label]
        return self._canvas.row(cells)

    def _rows(self, panel: Panel, height: int) -> Iterator[list[Piece]]:
        styles = [""] * self._canvas.columns
        for span, left, right in self._spans(panel.curve.name):
            styles[left : right + 1] = [_style(span)] * (right + 1 - left)
        cells = [
            list(zip(row, styles, strict=True)) for row in self._canvas.grid(panel.curve, panel.scale, height)
        ]
        return self._canvas.rows(cells, panel.scale, self._chart.timeline.resumes)

    def _spans(self, metric: str) -> list[tuple[Span, int, int]]:
        """With their first and last columns. The worst come last, to be drawn on top."""
        spans = [span for span in self._chart.spans if span.event.metric == metric]
        spans.sort(key=lambda span: span.event.severity)
        ends = self._canvas.column(np.array([(span.left, span.right) for span in spans]).reshape(-1, 2))
        return [
            (span, left, max(left, right)) for span, (left, right) in zip(spans, ends.tolist(), strict=True)
        ]


def _style(span: Span) -> str:
    return "yellow" if span.event.recovered else "red"
