"""How a `Report` and a `Scan` display themselves in a notebook."""

from __future__ import annotations

from base64 import b64encode

from losscheck._core.results import Report, Scan
from losscheck._reports.html.page import render
from losscheck._reports.html.scan import table_row
from losscheck._reports.view.report import AnalysisView
from losscheck._reports.view.scan import ScanView

MAX_ROWS = 50


def report_fragment(report: Report) -> str:
    from losscheck._reports.figure.analysis import draw_charts

    (view,) = AnalysisView([report]).runs()
    return render("notebook.html.j2", view=view, image=b64encode(draw_charts(view)._repr_png_()).decode())


def scan_fragment(scan: Scan) -> str:
    return render("notebook.html.j2", view=ScanView(scan), rows=list(map(table_row, scan.runs[:MAX_ROWS])))
