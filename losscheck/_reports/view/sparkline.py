"""A summary's loss curve, small enough for one row of a table."""

from __future__ import annotations

import numpy as np

from losscheck._core.model import Floats
from losscheck._core.results import Summary
from losscheck._reports.view.scale import Scale, fit_scale

_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.-~=+*#"


def summary_scale(summary: Summary) -> Scale:
    events = [(event.start_step, event.end_step, event.recovered) for event in summary.events]
    return fit_scale(*summary.curve, events)


def peaks(summary: Summary, scale: Scale, columns: int) -> Floats:
    """The highest point of each column, from 0 to 1. NaN where the column holds a NaN or inf."""
    steps, values = summary.curve
    travelled = np.diff(steps, prepend=steps[0]).clip(min=0).cumsum()
    starts = np.searchsorted(travelled, np.arange(columns) * (travelled[-1] / columns))
    # A column with no point of its own takes the next one.
    return np.maximum.reduceat(scale.height(values), starts.clip(max=len(values) - 1))


def sparkline(summary: Summary, columns: int, unicode: bool) -> str:
    blocks = _BLOCKS if unicode else _ASCII_BLOCKS
    levels = np.nan_to_num(peaks(summary, summary_scale(summary), columns) * (len(blocks) - 1), nan=-1)
    return "".join(f"{blocks}×"[round(level)] for level in levels.tolist())
