"""The page that `scan --html` saves."""

from __future__ import annotations

import math

from losscheck._core.results import VERDICTS, Scan, Summary
from losscheck._core.words import number, printable, step, unit
from losscheck._reports.data.json_report import Json
from losscheck._reports.html.page import render, scale_json, steps_json, values_json
from losscheck._reports.view import wording
from losscheck._reports.view.chart import COLOURS, event_colour
from losscheck._reports.view.report import Limits, SummaryView
from losscheck._reports.view.scale import Scale
from losscheck._reports.view.sparkline import peaks, summary_scale

LIMITS = Limits(detailed=3, listed=10)
SPARK_COLUMNS, SPARK_HEIGHT = 60, 20
MAX_SHADED = 50


def scan_html(scan: Scan) -> str:
    scales = [summary_scale(summary) for summary in scan.runs]
    rows = [_row(summary, scale) for summary, scale in zip(scan.runs, scales, strict=True)]
    events = [event for summary in scan.runs for event in summary.events]
    return render(
        "scan.html.j2",
        scan=scan,
        rows=rows,
        charts=[_chart(summary, scale) for summary, scale in zip(scan.runs, scales, strict=True)],
        counts=wording.verdict_counts((summary.verdict for summary in scan.runs), len(scan.skipped)),
        filters={
            "verdict": [name for name in reversed(VERDICTS) if any(run.verdict == name for run in scan.runs)],
            "kind": sorted({event.kind for event in events}),
            "cause": sorted({event.cause for event in events}),
        },
        with_lr=any("peak_lr" in summary.traits for summary in scan.runs),
    )


def _row(summary: Summary, scale: Scale) -> Json:
    rate = summary.traits.get("peak_lr")
    lost = summary.steps_lost
    return {
        "view": SummaryView(summary, LIMITS),
        "trouble": wording.trouble(summary),
        "kinds": sorted({event.kind for event in summary.events}),
        "causes": sorted({event.cause for event in summary.events}),
        "spark": _spark(summary, scale),
        "rank": -VERDICTS.index(summary.verdict),
        # Each is the text of a cell, and the number that it sorts by.
        "last": (number(summary.loss.last), summary.loss.last),
        "steps": (step(summary.loss.last_step), summary.loss.last_step),
        "lost": (f"{step(lost)} ({wording.share(summary.share_lost)})" if lost else "", lost),
        "rate": ("", "") if rate is None or isinstance(rate, str) else (number(rate), rate),
    }


def _spark(summary: Summary, scale: Scale) -> Json:
    """SVG paths: the line, and a tick wherever the loss was NaN or inf."""
    line, broken, pen = "", "", "M"
    for column, height in enumerate(peaks(summary, scale, SPARK_COLUMNS).tolist()):
        if math.isnan(height):
            broken, pen = f"{broken}M{column} 0v4", "M"
        else:
            line, pen = f"{line}{pen}{column} {SPARK_HEIGHT * (1 - height):.1f}", "L"
    return {"line": line, "broken": broken, "box": f"0 -1 {SPARK_COLUMNS} {SPARK_HEIGHT + 2}"}


def _chart(summary: Summary, scale: Scale) -> Json:
    steps, values = summary.curve
    curve = {
        "name": printable(summary.loss.metric),
        "colour": COLOURS["loss"],
        "x": steps_json(steps),
        "y": values_json(values),
    }
    worst = sorted(summary.events, key=lambda event: -event.severity)[:MAX_SHADED]
    return {
        "name": printable(summary.name),
        "unit": unit(summary.step_kind),
        "range": (float(steps.min()), float(steps.max())),
        "panels": [{"scale": scale_json(scale), "weight": 2, "curves": [curve]}],
        "spans": [
            {"left": event.start_step, "right": event.end_step, "colour": event_colour(event)}
            for event in worst
        ],
    }
