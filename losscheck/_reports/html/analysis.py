"""The page that `analyze --html` saves."""

from __future__ import annotations

from dataclasses import replace

from losscheck._core.words import printable, unit
from losscheck._reports.data.json_report import Json
from losscheck._reports.html.page import render, scale_json, steps_json, values_json
from losscheck._reports.view.chart import Panel, Trace
from losscheck._reports.view.report import AnalysisView, Limits, ReportView

LIMITS = Limits(detailed=30, listed=200)
MAX_SHADED = 300
"""A browser redraws every shaded span at each zoom."""


def analysis_html(analysis: AnalysisView) -> str:
    views = replace(analysis, abridged=False).runs(LIMITS)
    return render("analysis.html.j2", analysis=analysis, views=views, charts=list(map(_chart, views)))


def _chart(view: ReportView) -> Json:
    chart = view.chart
    onsets = {one.number: chart.onset(one.event) for one in view.detailed}
    zooms = {}
    for position, indices in onsets.items():
        x = chart.timeline.place(chart.run.series[chart.spans[position - 1].event.metric], indices)
        zooms[position] = (float(x.min()), float(x.max()))
    worst = sorted(chart.spans, key=lambda span: -span.event.severity)[:MAX_SHADED]
    labelled = view.numbers[: Limits().detailed + Limits().listed]
    return {
        "unit": unit(chart.run.step_kind),
        "range": (chart.left, chart.right),
        "panels": [
            _panel(chart.panel(metric, list(zooms.values())), metric in chart.judged)
            for metric in chart.metrics
        ],
        "stretches": [(part.first, part.last, part.shift) for part in chart.timeline.stretches],
        "spans": [
            {
                "left": span.left,
                "right": span.right,
                "colour": span.colour,
                "label": span.number * (span.number in labelled),
            }
            for span in worst
        ],
        "rollback": chart.rollback,
        "zooms": zooms,
    }


def _panel(panel: Panel, judged: bool) -> Json:
    curves = [panel.curve, *([panel.validation] if panel.validation else [])]
    return {
        "scale": scale_json(panel.scale),
        "weight": 2.5 if judged else 1,
        "curves": list(map(_curve, curves)),
    }


def _curve(curve: Trace) -> Json:
    return {
        "name": printable(curve.name),
        "colour": curve.colour,
        "x": steps_json(curve.x),
        "y": values_json(curve.value),
    }
