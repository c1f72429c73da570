"""What each cell of a notebook put out. The code is never looked at."""

from __future__ import annotations

import html
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from losscheck._core.startup import regex
from losscheck._readers.notebook.html_tables import ProgressTable, progress_table
from losscheck._readers.wrappers.escapes import without_escapes

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_WIDGET_STATE = "application/vnd.jupyter.widget-state+json"
_LINE_BREAK = regex(r"<(?:p|br|/div)\b[^<>]*>")
_TAG = regex(r"<style\b[^<]*</style>|<[^<>]*>")
_NOT_PROSE = regex(r"<(?:table|script|svg)\b")


@dataclass
class CellOutput:
    number: int
    """Its place in the notebook, from 1, as Jupyter's status bar shows it."""
    tables: list[ProgressTable] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    """What was printed before the first table, and after each."""
    bars: str = ""
    """The last frame of each tqdm widget."""
    error: str | None = None
    has_result: bool = False
    """Its last expression gave a value, so all of it ran."""


def cell_outputs(notebook: Any) -> Iterator[CellOutput]:
    widgets = _at(notebook, "metadata", "widgets", _WIDGET_STATE)
    widgets = _at(widgets, "state") or widgets  # Colab leaves out this level.
    sheets = _items(_at(notebook, "worksheets")) or [notebook]  # nbformat 3 has worksheets.
    cells = (cell for sheet in sheets for cell in _items(_at(sheet, "cells")))
    for number, cell in enumerate(cells, 1):
        if outputs := _items(_at(cell, "outputs")):
            yield _gathered(CellOutput(number), outputs, widgets)


def _gathered(cell: CellOutput, outputs: list[Any], widgets: Any) -> CellOutput:
    pieces: list[list[str]] = [[]]
    bars, last_stream = [], None
    for output in outputs:
        kind, data = _at(output, "output_type"), _at(output, "data")
        stream = (_at(output, "name") or _at(output, "stream")) if kind == "stream" else None
        # Pieces of one stream may part in mid-line, but a bar on stderr must not run into a line on stdout.
        if pieces[-1] and not pieces[-1][-1].endswith("\n") and (stream is None or stream != last_stream):
            pieces[-1].append("\n")
        last_stream = stream
        if kind == "stream":
            pieces[-1].append(_text(_at(output, "text")))
        elif kind in ("error", "pyerr"):
            cell.error = cell.error or _error(output)
        elif kind in ("execute_result", "pyout"):
            cell.has_result = True
        elif view := _at(data, _WIDGET_VIEW):
            bars.append(_last_frame(widgets, _text(_at(view, "model_id"))))
        elif table := progress_table(_text(_at(data, "text/html"))):
            cell.tables.append(table)
            pieces.append([])
        elif shown := _displayed(data):
            pieces[-1].append(shown)
    cell.texts, cell.bars = ["".join(piece) for piece in pieces], "\n".join(filter(None, bars))
    return cell


def _displayed(data: Any) -> str:
    """Text shown through `display`, as Rich and fastprogress do. An object's <repr> says nothing."""
    markup, plain = _text(_at(data, "text/html")), _text(_at(data, "text/plain"))
    if _NOT_PROSE.search(markup):
        return ""
    return _without_markup(markup) if plain.startswith("<") else plain


def _last_frame(widgets: Any, model: str) -> str:
    """tqdm's widget is a box of a label, a bar, and a label with the counts and the postfix."""
    children = _items(_at(widgets, model, "state", "children"))
    labels = (_at(widgets, _text(child).removeprefix("IPY_MODEL_"), "state", "value") for child in children)
    texts = [_without_markup(label) for label in labels if isinstance(label, str)]
    return "|#|".join(texts).replace("\N{FIGURE SPACE}", " ")


def _error(output: Any) -> str:
    """The exception's own line. The traceback has it whole, where Colab saves "ignored" as the value."""
    name, value = _text(_at(output, "ename")), _text(_at(output, "evalue"))
    lines = [without_escapes(_text(entry)).strip() for entry in _items(_at(output, "traceback"))]
    if not name:  # An editor's report that the kernel died.
        return next(filter(None, lines), "The cell failed.").partition(". ")[0]
    message = next((line for line in reversed(lines) if line.startswith(f"{name}:")), f"{name}: {value}")
    return " ".join(message.split()).removesuffix(":")


def _without_markup(markup: str) -> str:
    return html.unescape(_TAG.sub("", _LINE_BREAK.sub("\n", markup)))


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str:
    """nbformat stores text whole, or as a list of lines."""
    return value if isinstance(value, str) else "".join(line for line in _items(value) if type(line) is str)
