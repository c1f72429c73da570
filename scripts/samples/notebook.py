"""A Jupyter notebook, as nbformat 4 saves it."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from scripts.samples import console
from scripts.samples.language_model import Recipe, Step

Output = dict[str, Any]


def notebook(*cells: Sequence[Output], metadata: dict[str, Any] | None = None) -> str:
    """Each cell is given as its outputs."""
    code = {"cell_type": "code", "metadata": {}, "source": ["# training"]}
    saved = [code | {"execution_count": count, "outputs": outputs} for count, outputs in enumerate(cells, 1)]
    content = {"cells": saved, "metadata": metadata or {}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(content, indent=1) + "\n"


def stream(text: str, name: str = "stdout") -> Output:
    return {"name": name, "output_type": "stream", "text": text.splitlines(keepends=True)}


def display(markup: str) -> Output:
    data = {
        "text/html": markup.splitlines(keepends=True),
        "text/plain": ["<IPython.core.display.HTML object>"],
    }
    return {"data": data, "metadata": {}, "output_type": "display_data"}


def table(names: Iterable[str], rows: Iterable[Iterable[object]], bar: str = "") -> Output:
    def row(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>\n"

    body = "".join(row("td", cells) for cells in rows)
    return display(f"{bar}<table>\n<thead>\n{row('th', names)}</thead>\n<tbody>\n{body}</tbody>\n</table>")


def progress(value: int, total: int, label: str = "") -> str:
    return f"<div><progress value='{value}' max='{total}'></progress> [{value}/{total} {label}]</div>\n"


def two_trainings(recipe: Recipe, printed: list[Step], tabled: list[Step]) -> str:
    """A loop that prints its loss, and then a Trainer."""
    lines = "".join(f"{line}\n" for line in console.homemade(recipe, printed))
    rows = [(step.step, f"{step.loss:.6f}") for step in tabled]
    bar = progress(tabled[-1].step, tabled[-1].step)
    return notebook([], [stream(lines)], [table(("Step", "Training Loss"), rows, bar)])
