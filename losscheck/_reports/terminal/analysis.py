"""The report that `losscheck analyze` prints."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len

from losscheck._core.results import Skipped
from losscheck._core.words import count
from losscheck._reports.terminal.screen import VERDICT_STYLES, Screen, shortened
from losscheck._reports.view.answer import Entry
from losscheck._reports.view.excerpt import Excerpt
from losscheck._reports.view.report import AnalysisView, EventView, ReportView
from losscheck._reports.view.text_plot import TextPlot

QUIET_HEIGHT, EVENTFUL_HEIGHT = 5, 9
"""Rows of the plot: for a run with no event, which takes half a screen, and for one with."""
INDENT = "   "
LABEL_WIDTH = 10
FIXED_TABLE_WIDTH = 28
"""Of a window: the indent, the step and a remark. The metrics share the rest."""
MIN_HEADER_WIDTH = 9

_LABEL_STYLES = {"Warning": "yellow", "Normal": "green", "Advice": "bold", "Cause": "bold"}


def print_analysis(analysis: AnalysisView) -> None:
    screen = Screen()
    for position, view in enumerate(analysis.runs()):
        if position:
            screen.line()
            screen.line(("─" * screen.prose_width, "dim"))
        _report(screen, view)
    add_skipped(screen, analysis.skipped)
    if analysis.is_several:
        screen.line()
        screen.paragraph(analysis.counts, "bold")
    screen.show()


def add_skipped(screen: Screen, skipped: Sequence[Skipped]) -> None:
    if skipped:
        screen.line()
    for log in skipped:
        screen.paragraph(f"{log.path}: {log.reason}", label=("Skipped  ", "yellow"))


def _report(screen: Screen, view: ReportView) -> None:
    verdict = (f"{view.verdict.upper()}  ", f"bold {VERDICT_STYLES[view.tone]}")
    screen.paragraph(view.headline, "bold", verdict)
    screen.line()
    add_entries(screen, view.answer)
    if view.answer:
        screen.line()
    add_entries(screen, [("Run", (view.name,)), *view.source])
    screen.line()
    plot = TextPlot(view.chart, screen.prose_width, screen.unicode)
    for row in plot.draw(view.numbers, EVENTFUL_HEIGHT if view.detailed else QUIET_HEIGHT):
        screen.line(*row)
    for one in view.detailed:
        screen.line()
        _event(screen, one)
    if view.listed:
        screen.line()
    for one in view.listed:
        screen.paragraph(one.line, label=(f"{one.number}. ", "bold"))
    screen.paragraph(view.rest)
    if view.remarks:
        screen.line()
        add_entries(screen, view.remarks)


def _event(screen: Screen, one: EventView) -> None:
    colour = VERDICT_STYLES[one.tone]
    screen.paragraph(one.title, f"bold {colour}", (f"{one.number}. ", f"bold {colour}"))
    screen.paragraph(one.account, label=(INDENT, ""))
    if one.window:
        screen.line()
        _window(screen, one.window, colour)
    if one.entries:
        screen.line()
    add_entries(screen, one.entries, INDENT)


def _window(screen: Screen, window: Excerpt, colour: str) -> None:
    room = max((screen.width - FIXED_TABLE_WIDTH) // (len(window.header) - 1) - 2, MIN_HEADER_WIDTH)
    names = map(screen.clean, window.header)
    header = [shortened(name if len(name) <= room else name.rpartition("/")[2], room) for name in names]
    columns = zip(header, *(row.cells for row in window.rows), strict=True)
    widths = [max(map(cell_len, column)) for column in columns]

    def aligned(cells: Sequence[str]) -> str:
        return INDENT + "".join(" " * (2 + w - cell_len(c)) + c for c, w in zip(cells, widths, strict=True))

    screen.line((aligned(header), "dim"))
    for row in window.rows:
        if row.left_out:
            screen.line((f"{INDENT}{'⋮':>{2 + widths[0]}}  {count(row.left_out, 'point')}", "dim"))
        style = colour if row.phase == "during" else ""
        screen.line((aligned(row.cells), style), (f"  ◂ {row.remark}" if row.remark else "", style))


def add_entries(screen: Screen, entries: Sequence[Entry], indent: str = "") -> None:
    for label, sentences in entries:
        margin = f"{indent}{label:<{LABEL_WIDTH}}  "
        for sentence in sentences:
            bullet = "- " if len(sentences) > 1 else ""
            screen.paragraph(sentence, label=(margin + bullet, _LABEL_STYLES.get(label, "dim")))
            margin = " " * len(margin)
