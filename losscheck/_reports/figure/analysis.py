"""The figure that `--plot` saves."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losscheck._core.results import VERDICTS, Report
from losscheck._core.summary import summarize
from losscheck._core.words import printable
from losscheck._reports.figure.axes import INK, MUTED, draw_close_up, draw_panel, label_steps, name_events
from losscheck._reports.terminal.screen import shortened
from losscheck._reports.view import wording
from losscheck._reports.view.chart import COLOURS, Chart
from losscheck._reports.view.report import AnalysisView, Limits, ReportView

MAX_FULL_RUNS = 2
"""More runs than this are compared side by side, each as its loss alone."""
MAX_TILES = 24
MAX_CLOSE_UPS = 3

# The layout is in inches, from the top down: a layout engine would take longer than all the drawing.
WIDTH, LEFT, RIGHT, COLUMN_GAP = 10.0, 0.95, 0.3, 0.7
LOSS_HEIGHT, COMPANION_HEIGHT, TILE_HEIGHT, LINE_HEIGHT = 2.6, 0.95, 1.45, 0.23
HEADLINE_CHARS, SUBTITLE_CHARS, TITLE_CHARS_PER_INCH = 84, 125, 14

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": "#afb8c1",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaeef2",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "svg.fonttype": "none",
    "savefig.dpi": 150,
}


class _Page:
    """A figure that grows downward. `depth` is the inches used so far."""

    def __init__(self) -> None:
        self.figure = Figure()
        self.depth = 0.2
        self._texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self._boxes: list[tuple[Axes, float, float, float, float]] = []

    def write(self, text: str, left: float, chars: int, **style: Any) -> None:
        for line in textwrap.wrap(printable(text), chars):
            self.stamp(line, left, **style)
            self.depth += LINE_HEIGHT

    def stamp(self, text: str, left: float, **style: Any) -> None:
        self._texts.append((left, self.depth + LINE_HEIGHT / 2, text, style))

    def row(self, height: float, filled: int = 1, columns: int = 1) -> list[Axes]:
        width = _column_width(columns)
        row = [self.figure.add_axes((0, 0, 1, 1)) for _ in range(filled)]
        for column, axes in enumerate(row):
            self._boxes.append((axes, LEFT + column * (width + COLUMN_GAP), self.depth, width, height))
        self.depth += height
        return row

    def finish(self) -> Figure:
        total = self.depth
        self.figure.set_size_inches(WIDTH, total)
        for left, top, text, style in self._texts:
            self.figure.text(left / WIDTH, 1 - top / total, text, va="center", **style)
        for axes, left, top, width, height in self._boxes:
            axes.set_position((left / WIDTH, 1 - (top + height) / total, width / WIDTH, height / total))
        return self.figure


def save_figure(analysis: AnalysisView, path: Path) -> None:
    # The defaults come first, so that a user's matplotlibrc cannot hand a log's text to LaTeX.
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw_figure(analysis).savefig(path, format=path.name.rpartition(".")[2].lower())


def draw_figure(analysis: AnalysisView) -> Figure:
    page = _Page()
    if len(analysis.reports) > MAX_FULL_RUNS:
        _tiles(page, analysis.reports)
    else:
        for view in analysis.runs(Limits(MAX_CLOSE_UPS)):
            _full(page, view)
    return page.finish()


def _full(page: _Page, view: ReportView) -> None:
    chart = view.chart
    _heading(page, view)
    for metric in chart.metrics:
        page.depth += 0.3 if metric in chart.judged and view.detailed else 0.14
        tall = LOSS_HEIGHT if len(chart.judged) == 1 else LOSS_HEIGHT * 0.65
        (axes,) = page.row(tall if metric in chart.judged else COMPANION_HEIGHT)
        draw_panel(axes, chart, chart.panel(metric))
        name_events(axes, chart, metric, view.numbers)
        axes.tick_params(labelbottom=metric == chart.metrics[-1])
    label_steps(axes, chart)
    page.depth += 0.6
    if view.detailed:
        page.depth += 0.35
        shown = sorted(view.detailed, key=lambda one: one.number)
        for axes, one in zip(page.row(TILE_HEIGHT, len(shown), len(shown)), shown, strict=True):
            span = chart.spans[one.number - 1]
            draw_close_up(axes, chart, span, chart.close_up(one.event), 12 // len(shown))
            _title(axes, f"{one.number}. {one.title}", span.colour, len(shown))
        page.depth += 0.45


def _heading(page: _Page, view: ReportView) -> None:
    badge = {"boxstyle": "round,pad=0.35", "facecolor": COLOURS[view.verdict], "linewidth": 0}
    page.stamp(view.verdict.upper(), 0.3, color="white", weight="bold", size=10, bbox=badge)
    left = 0.52 + 0.098 * len(view.verdict)
    page.write(view.headline, left, HEADLINE_CHARS, size=11.5, weight="bold")
    page.depth += 0.04
    page.write(view.gist, left, SUBTITLE_CHARS, size=10)
    page.write(shortened(printable(view.name), SUBTITLE_CHARS - 15), left, SUBTITLE_CHARS, color=MUTED)


def _tiles(page: _Page, reports: Sequence[Report]) -> None:
    shown = sorted(reports, key=lambda report: -VERDICTS.index(report.verdict))[:MAX_TILES]
    heading = wording.verdict_counts((report.verdict for report in reports), 0)
    heading += f" The worst {len(shown)} are drawn." if len(shown) < len(reports) else ""
    page.write(heading, 0.3, HEADLINE_CHARS, size=11.5, weight="bold")
    columns = 2 if len(shown) == 4 else 3
    for start in range(0, len(shown), columns):
        row = shown[start : start + columns]
        page.depth += 0.55
        for axes, report in zip(page.row(TILE_HEIGHT, len(row), columns), row, strict=True):
            chart, summary = Chart(report), summarize(report)
            draw_panel(axes, chart, chart.panel(chart.judged[-1]), small=True)
            name = shortened(
                printable(summary.name), int(_column_width(columns) * TITLE_CHARS_PER_INCH * 0.9)
            )
            axes.annotate(name, (0, 1), (0, 17), "axes fraction", "offset points", weight="bold")
            verdict = ": ".join(filter(None, [summary.verdict, wording.trouble(summary).split(", ")[0]]))
            _title(axes, verdict, COLOURS[summary.verdict], columns, lines=1)
        page.depth += 0.3
    page.depth += 0.15


def _title(axes: Axes, text: str, colour: str, columns: int, lines: int = 2) -> None:
    chars = int((_column_width(columns) + RIGHT) * TITLE_CHARS_PER_INCH * 1.1)
    axes.set_title(
        textwrap.fill(text, chars, max_lines=lines, placeholder="…"),
        loc="left",
        size=8.5,
        color=colour,
        pad=5,
    )


def _column_width(columns: int) -> float:
    return (WIDTH - LEFT - RIGHT - COLUMN_GAP * (columns - 1)) / columns
