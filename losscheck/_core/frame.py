"""A run as one long dataframe, which keeps a value that was not logged apart from a NaN."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from losscheck._core.model import Run


def to_frame(run: Run) -> pd.DataFrame:
    role_of = {name: role for role, name in reversed(list(run.roles.items()))}
    parts = [
        pd.DataFrame(
            {
                "order": series.order,
                "step": series.step,
                "time": np.nan if series.time is None else series.time,
                "metric": name,
                "role": role_of.get(name, ""),
                "value": series.value,
                "text": "",
            }
        )
        for name, series in run.series.items()
    ]
    said = pd.DataFrame(_said(run), columns=["order", "step", "metric", "role", "value", "text"])
    said = said.astype({"order": "int64", "step": "float64", "value": "float64"}).assign(time=np.nan)
    frame = pd.concat([said, *parts]).sort_values("order", kind="stable", ignore_index=True)
    frame["run"], frame["segment"] = run.name, run.segments(frame["order"].to_numpy())
    return frame


def _said(run: Run) -> list[tuple[object, ...]]:
    """Rows for all that is not a logged value, so that the table read back gives the same events."""
    first = min(int(series.order[0]) for series in run.series.values())
    facts = asdict(run.facts) | {"step_kind": run.step_kind}
    return [
        *(
            (first, None, name, "fact", *((None, value) if isinstance(value, str) else (value, "")))
            for name, value in facts.items()
            if value is not None
        ),
        *((first, saved.step, "checkpoint", "fact", None, saved.path) for saved in run.checkpoints),
        *((mark.order, mark.step, mark.code, mark.kind, None, mark.text) for mark in run.marks),
    ]
