"""The page that `analyze --html` saves."""

from __future__ import annotations

from collections.abc import Sequence

from losscheck._core.results import Report, Skipped
from losscheck._core.words import printable, unit
from losscheck._reports.data.json_report import Json
from losscheck._reports.html.page import render, scale_json, steps_json, values_json
from losscheck._reports.view import wording
from losscheck._reports.view.chart import Chart, Curve, Panel
from losscheck._reports.view.report import Depth, Story, tell_report

DEPTH = Depth(told=30, listed=200)
MAX_SHADED = 300
"""A browser redraws every shaded span at each zoom."""


def analysis_html(reports: Sequence[Report], skipped: Sequence[Skipped], before: int, after: int) -> str:
    stories = [tell_report(report, before, after, DEPTH) for report in reports]
    charts = [
        _chart(Chart(report), story, before, after) for report, story in zip(reports, stories, strict=True)
    ]
    counts = wording.verdict_counts((report.verdict for report in reports), len(skipped))
    return render("analysis.html.j2", stories=stories, charts=charts, skipped=skipped, counts=counts)


def _chart(chart: Chart, story: Story, before: int, after: int) -> Json:
    onsets = {incident.number: chart.onset(incident.event, before, after) for incident in story.told}
    zooms = {}
    for position, indices in onsets.items():
        x = chart.timeline.place(chart.run.series[chart.spans[position - 1].event.metric], indices)
        zooms[position] = (float(x.min()), float(x.max()))
    worst = sorted(chart.spans, key=lambda span: -span.event.severity)[:MAX_SHADED]
    labelled = story.numbers[: Depth().told + Depth().listed]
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


def _curve(curve: Curve) -> Json:
    return {
        "name": printable(curve.name),
        "colour": curve.colour,
        "x": steps_json(curve.x),
        "y": values_json(curve.value),
    }
