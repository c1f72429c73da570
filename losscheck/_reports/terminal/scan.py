"""The table that `losscheck scan` prints: one line a run."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rich.cells import cell_len

from losscheck._core.results import Scan, Summary
from losscheck._core.words import number
from losscheck._reports.terminal.analysis import add_entries, add_skipped
from losscheck._reports.terminal.ranking import add_ranking
from losscheck._reports.terminal.screen import VERDICT_STYLES, Screen, padded, shortened
from losscheck._reports.view import wording
from losscheck._reports.view.scan import ScanView
from losscheck._reports.view.sparkline import sparkline

GAP = "  "
MIN_SPARK, MAX_SPARK = 8, 24
MIN_NAME = 20
MAX_PADDED_NAME = 70
"""One very long name does not push every other row to the right."""


def print_scan(scan: Scan) -> None:
    screen, view = Screen(), ScanView(scan)
    if scan.runs:
        _table(screen, scan.runs)
    add_skipped(screen, scan.skipped)
    if scan.runs or scan.skipped:
        screen.line()
    screen.paragraph(view.counts, "bold")
    for finding in scan.findings:
        screen.paragraph(finding, label=("- ", ""))
    add_ranking(screen, scan)
    if view.answer:
        screen.line()
    add_entries(screen, view.answer)
    screen.show()


def _told_apart(names: list[str], width: int) -> list[str]:
    """Where names are too long, the words that they all share go first: the rest is what a sweep varied."""
    if len(names) < 2 or max(map(cell_len, names)) <= width:
        return names
    split = [re.findall(r"[^/_]+[/_]*|[/_]+", name) for name in names]
    shared = set(split[0]).intersection(*split)
    short = [
        re.sub("\0+", "..", "".join("\0" if word in shared else word for word in each)) for each in split
    ]
    return short if len(set(short)) == len(set(names)) else names


def _first_parts(trouble: str, width: int) -> str:
    while len(trouble) > width and ", " in trouble:
        trouble = trouble.rpartition(", ")[0]
    return trouble


def _table(screen: Screen, runs: Sequence[Summary]) -> None:
    names = [screen.clean(run.name) for run in runs]
    lasts = [number(run.loss.last) for run in runs]
    name_width = min(max(map(cell_len, ["run", *names])), MAX_PADDED_NAME)
    last_width = max(map(len, ["last", *lasts]))
    verdict_width = max(len(run.verdict) for run in runs)
    troubles = [wording.trouble(run) for run in runs]
    if screen.is_terminal:
        most = screen.width - min(name_width, MIN_NAME) - MIN_SPARK - verdict_width - 3 * len(GAP)
        troubles = [_first_parts(trouble, most) for trouble in troubles]

    # What gives way in a narrow window: the sparkline's length, then the last loss, then the name.
    room = screen.width - name_width - verdict_width - max(map(len, troubles)) - 3 * len(GAP)
    with_last = room - last_width - len(GAP) >= MIN_SPARK
    spark_width = min(max(room - with_last * (last_width + len(GAP)), MIN_SPARK), MAX_SPARK)
    if room < MIN_SPARK and screen.is_terminal:  # a pipe gets whole names, for grep
        name_width = min(name_width, max(name_width + room - MIN_SPARK, MIN_NAME))
    if screen.is_terminal:
        names = [shortened(name, name_width) for name in _told_apart(names, name_width)]

    def last_cell(text: str) -> str:
        return text.rjust(last_width) + GAP if with_last else ""

    header = f"{padded('run', name_width)}{GAP}{'loss':<{spark_width}}{GAP}{last_cell('last')}verdict"
    screen.line((header, "dim"))
    for run, name, last, trouble in zip(runs, names, lasts, troubles, strict=True):
        style = VERDICT_STYLES[wording.tone(run)]
        screen.line(
            (padded(name, name_width) + GAP, ""),
            (sparkline(run, spark_width, screen.unicode) + GAP, style),
            (last_cell(last), ""),
            (run.verdict.ljust(verdict_width) + GAP, f"bold {style}"),
            (trouble, ""),
        )
