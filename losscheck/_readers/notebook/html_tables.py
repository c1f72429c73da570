"""The progress tables that transformers' Trainer and fastai display in a notebook."""

from __future__ import annotations

import html

from losscheck._core.startup import immutable, regex
from losscheck._names import role_of, step_doubt

_CELL = regex(r"<t(?:(r)|[hd])\b[^<>]*>([^<]*)")
_PROGRESS = regex(r"<progress value=['\"](\d{1,15})['\"][^<>]*? max=['\"](\d{1,15})['\"]")
_EPOCHS = regex(r"Epoch [\d.]+/(\d{1,15})\]")


@immutable()
class ProgressTable:
    names: list[str]
    rows: list[list[str]]
    progress: tuple[int, int] | None
    """The value and the total of the bar above it: steps for the Trainer, epochs for fastai."""
    epochs: float | None
    """Planned, as the Trainer's bar gives them."""

    @property
    def is_trainer(self) -> bool:
        return "Training Loss" in self.names


def progress_table(markup: str) -> ProgressTable | None:
    """None for any other table. A dataframe opens with its index, not with the step or the epoch."""
    above, _, table = markup.partition("<table")
    cells = (found.groups() for found in _CELL.finditer(table))
    next(cells, None)
    names = []
    for starts_row, text in cells:
        if starts_row:
            break
        names.append(html.unescape(text).strip())
    counts = bool(names) and (step_doubt(names[0]) is not None or role_of(names[0]) == "epoch")
    if not counts or "loss" not in map(role_of, names):
        return None
    rows: list[list[str]] = [[]]
    for starts_row, text in cells:
        if starts_row:
            rows.append([])
        else:
            rows[-1].append(text.strip())
    bar, epochs = _PROGRESS.search(above), _EPOCHS.search(above)
    progress = (int(bar[1]), int(bar[2])) if bar else None
    return ProgressTable(names, [row for row in rows if row], progress, float(epochs[1]) if epochs else None)
