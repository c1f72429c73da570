"""The page that `analyze --html` saves."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from losscheck._core.words import unit
from losscheck._reports.data.json_report import Json
from losscheck._reports.html.page import curve_json, render, scale_json
from losscheck._reports.view.chart import Panel
from losscheck._reports.view.report import AnalysisView, Limits, ReportView

LIMITS = Limits(detailed=500, listed=0, stand_alone=True)
"""Nobody steps through more events of one run, and each costs a diagnosis and 2 kB."""
ZOOM_POINTS = 400
"""A zoom shows this much of an event. Of a longer one, the onset would be a dot."""


def analysis_html(analysis: AnalysisView) -> str:
    views = replace(analysis, abridged=False).runs(LIMITS)
    return render("analysis.html.j2", analysis=analysis, views=views, charts=list(map(_chart, views)))


def _chart(view: ReportView) -> Json:
    chart, spans = view.chart, []
    zoomed = [np.empty(0)]
    for span in (chart.spans[number - 1] for number in view.numbers):
        event = span.event
        x = chart.timeline.place(chart.run.series[event.metric], chart.onset(event, ZOOM_POINTS))
        pad = float(np.ptp(x)) / 100 or 1.0
        zoom = (float(x.min()) - pad, float(x.max()) + pad)
        spans.append(
            {
                "number": span.number,
                "left": span.left,
                "right": span.right,
                "colour": span.colour,
                "zoom": zoom,
            }
        )
        zoomed.append(x)
    panels = chart.linked_panels(np.concatenate(zoomed))
    return {
        "unit": unit(chart.run.step_kind),
        "range": (chart.left, chart.right),
        "panels": [_panel(panel, panel.curve.name in chart.main) for panel in panels],
        "stretches": [(part.first, part.last, part.shift) for part in chart.timeline.stretches],
        "spans": spans,
        "rollback": chart.rollback,
    }


def _panel(panel: Panel, is_main: bool) -> Json:
    curves = [panel.curve, *([panel.validation] if panel.validation else [])]
    return {
        "scale": scale_json(panel.scale),
        "weight": 2.2 if is_main else 1,
        "curves": [curve_json(one.name, one.colour, one.x, one.value) for one in curves],
    }
