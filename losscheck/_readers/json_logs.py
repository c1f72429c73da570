"""JSON in its three shapes: Trainer state, one record a line, and any other document with a loss in it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from losscheck._core.errors import NotALogError
from losscheck._core.model import Facts, Log, Mark, Note, order_range
from losscheck._core.options import ReadOptions
from losscheck._core.startup import regex
from losscheck._core.words import count
from losscheck._names import role_of, step_doubt
from losscheck._readers import json_text
from losscheck._readers.columns import Columns, left_out
from losscheck._readers.exports import as_export
from losscheck._readers.format import Format
from losscheck._readers.messages import mark_of
from losscheck._readers.records import MAX_NESTING, Records, too_deep
from losscheck._storage.files import File

_HISTORY = regex(r'"log_history"\s*:\s*\[')
_RECORD_LIST = regex(r"\s*\[(?=\s*\{)")
_DOCUMENT = regex(
    r'\s*(?:\{\s*["}]|\[\s*(?:[\[{\]]|(?:-?[\d.]+(?:[eE][-+]?\d+)?|NaN)\s*,\s*[-\d.NI][^\]]*(?:\]\s*)?\Z))'
)
_COUNTER_KEY = regex(r"(?:(epoch|step|iter(?:ation)?)[ _-]?)?(\d+)", re.IGNORECASE)
_PHASES = ("train", "training", "val", "valid", "validation", "test")
_SAMPLED_LINES = 50


def _read_trainer(file: File, options: ReadOptions) -> list[Log]:
    file = json_text.bare(file)
    if not (history := _HISTORY.search(file.head_text)):
        raise NotALogError(file.name, "it has no log_history; leave out --format")
    stream, records = json_text.ListStream(file, history.end()), Records(file)
    for batch in stream:
        records.add(batch)
    settings = file.head_text[: history.start()] + stream.rest

    def setting(name: str) -> float | None:
        found = re.search(rf'"{name}"\s*:\s*"?([1-9]\d{{0,14}})(?:\.0)?"?\s*[,}}]', settings)
        return float(found[1]) if found else None

    log = records.logs("hf-trainer")[0]
    framework = "trl" if log.facts.framework == "trl" else "transformers"
    facts = Facts(
        framework,
        planned_steps=setting("max_steps"),
        save_steps=setting("save_steps"),
        planned_epochs=setting("num_train_epochs"),
        snapshot="train_runtime" not in log.series or None,
    )
    # A state is saved between two rows of its history too.
    reached = (
        (Mark("progress", order_range(log).stop, step=step),) if (step := setting("global_step")) else ()
    )
    return [replace(log, marks=log.marks + reached, facts=facts, notes=log.notes + _damage(stream))]


def _damage(stream: json_text.ListStream) -> tuple[Note, ...]:
    message = f"Corrupt records were left out, in {count(stream.corrupt, 'place')}."
    return (Note("damaged", message, "warning"),) * bool(stream.corrupt) + (json_text.CUT,) * stream.is_cut


def _is_json_lines(file: File) -> bool:
    lines = [line.strip() for line in json_text.opening(file).split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES]]
    lines = [line for line in lines if line]
    records = sum(bool(re.match(r'\{\s*".*\},?$', line)) for line in lines)
    return len(lines) > 1 and 2 * records >= len(lines) and lines[0][0] != "[" and lines[0] != "{"


def _read_json_lines(file: File, options: ReadOptions) -> list[Log]:
    records, broken, first_line = Records(file, rows_are_lines=True), [], 1
    for block in file.blocks():
        lines = block.removesuffix("\n").split("\n")
        parsed = _parse_lines(file, lines)
        records.add(parsed, np.arange(first_line, first_line + len(lines)))
        for index in [index for index, record in enumerate(parsed) if record is None]:
            number = first_line + index
            if lines[index].lstrip(" \0").startswith("{"):
                broken.append(number)
            elif mark := mark_of(lines[index], number, number):
                records.marks.append(mark)
        first_line += len(lines)
    records.refuse_sweep_summary()
    notes = (left_out("Cut or corrupt lines", broken),) if broken else ()
    return [replace(log, notes=log.notes + notes) for log in records.logs("jsonl")]


def _parse_lines(file: File, lines: list[str]) -> list[Any]:
    """One value for each line; None where it is not JSON."""

    def attempt(text: str) -> Any:
        try:
            return json_text.parse(file, text)
        except json.JSONDecodeError:
            return None

    together = attempt(f"[{','.join(lines)}]")
    if together and len(together) == len(lines):
        return list(together)
    return [attempt(line.strip(", \r\0")) if "{" in line else None for line in lines]


def _read_document(file: File, options: ReadOptions) -> list[Log]:
    file = json_text.bare(file)
    if _RECORD_LIST.match(file.head_text) or json_text.opens_with_two_values(file.head_text):
        stream, records = json_text.ListStream(file), Records(file)
        for batch in stream:
            records.add(batch)
        records.refuse_sweep_summary()
        logs, notes = records.logs("json"), _damage(stream)
    else:
        value, notes = json_text.document(file)
        logs = _export(file, value) or list(_histories(file, value, ()))
        logs = [log for log in logs if "loss" in map(role_of, log.series)] or logs[:1]
    if not logs:
        raise NotALogError(file.name, "its JSON holds no series of numbers; pass the training log instead")
    return [replace(log, label=log.label if len(logs) > 1 else None, notes=log.notes + notes) for log in logs]


def _export(file: File, value: Any) -> list[Log]:
    """TensorBoard's [[wall time, step, value], ...]."""
    if not (isinstance(value, list) and value and all(type(row) is list and len(row) == 3 for row in value)):
        return []
    columns = Columns()
    for name, cells in zip(("Wall time", "Step", "Value"), zip(*value, strict=True), strict=True):
        columns.add(name, np.arange(len(value)), cells)
    return [as_export(file, "tensorboard-json", series) for _, series in columns.runs()]


def _histories(file: File, value: Any, path: tuple[str, ...]) -> Iterator[Log]:
    """Each list of records, and each dictionary of lists, anywhere in a document."""
    if len(path) >= MAX_NESTING:
        raise too_deep(file)
    if isinstance(value, list):
        value = {"value": value}
    if not isinstance(value, dict):
        return
    if rows := _keyed_by_counter(value):
        value = {"value": rows}
    lists: dict[str, list[Any]] = {}
    for key, item in value.items():
        if isinstance(item, dict) and (key in _PHASES or role_of(key)) and _holds_lists(item):
            lists |= _named_lists(key, item)
        elif isinstance(item, dict) and item and all(name.isdigit() for name in item) and role_of(key):
            # pandas writes a column as {"0": ..., "1": ...}; others key a loss by its step.
            has_counter = any(step_doubt(name) is not None or role_of(name) == "epoch" for name in value)
            lists[key] = list(item.values()) if has_counter else list(map(list, item.items()))
        elif isinstance(item, dict) and step_doubt(key) is not None:
            lists[key] = list(item.values())
        elif isinstance(item, dict):
            yield from _histories(file, item, (*path, key))
        elif isinstance(item, list) and item and isinstance(item[0], dict):
            records = Records(file)
            records.add(item, prefix=f"{key}/" if role_of(f"{key} loss") == "val_loss" else "")
            with suppress(NotALogError):
                records.refuse_sweep_summary()
                yield from (replace(log, label="/".join((*path, key))) for log in records.logs("json"))
        elif isinstance(item, list) and item:
            lists[key] = item
    if lists:
        columns = _lists(lists)
        series = next(columns.runs())[1]
        yield Log("json", (file.name,), series, notes=tuple(columns.notes), label="/".join(path) or None)


def _keyed_by_counter(value: dict[str, Any]) -> list[dict[str, Any]]:
    """{"10": {...}} or {"epoch_1": {...}} as records. Empty where the keys are anything else."""
    rows = []
    for key, item in value.items():
        if not (found := _COUNTER_KEY.fullmatch(key)):
            return []
        rows.append({found[1] or "step": found[2]} | (item if isinstance(item, dict) else {"value": item}))
    return rows if len(rows) > 1 else []


def _holds_lists(item: dict[str, Any]) -> bool:
    return any(
        isinstance(inner, list) and inner and not isinstance(inner[0], dict) for inner in item.values()
    )


def _named_lists(key: str, item: dict[str, Any]) -> dict[str, list[Any]]:
    """{"train": {"loss": [...]}}, {"loss": {"train": [...]}}, or Sacred's {"loss": {"steps", "values"}}."""
    lists = {name: inner for name, inner in item.items() if isinstance(inner, list) and inner}
    for steps, values in (("steps", "values"), ("step", "value"), ("x", "y")):
        if steps in lists and values in lists:
            return {key: list(map(list, zip(lists[steps], lists[values], strict=False)))}
    return {f"{key}/{name}": inner for name, inner in lists.items()}


def _lists(lists: dict[str, list[Any]]) -> Columns:
    """Lists of different lengths, such as a loss a step and a score an epoch, are spread over one span."""
    for name, cells in lists.items():
        if role_of(name) == "loss" and all(type(cell) is list and len(cell) > 3 for cell in cells):
            lists[name] = [value for epoch in cells for value in epoch]
    columns, span = Columns(), max(map(len, lists.values()))
    has_step = any(step_doubt(name) is not None for name in lists)
    for name, cells in lists.items():
        if cells and all(type(cell) is list and len(cell) == 2 for cell in cells):  # (step, value) pairs
            steps, cells = map(list, zip(*cells, strict=True))
            if len(cells) == span and role_of(name) != "val_loss" and not has_step:
                columns.add("step", np.arange(span), steps)
                has_step = True
        if len(cells) == span or (cells and step_doubt(name) is None and role_of(name) != "epoch"):
            columns.add(name, np.arange(1, len(cells) + 1) * span // len(cells) - 1, cells)
    return columns


HF_TRAINER = Format(
    "hf-trainer",
    "trainer_state.json of transformers and TRL, or an output folder with checkpoints",
    lambda file: json_text.opening(file).lstrip().startswith("{") and bool(_HISTORY.search(file.head_text)),
    _read_trainer,
)
JSON_LINES = Format(
    "jsonl",
    "One JSON record a line: LLaMA-Factory, ms-swift, mmengine, detectron2, W&B history",
    _is_json_lines,
    _read_json_lines,
    may_be_preamble=True,
)
JSON = Format(
    "json",
    "A list of records, a dictionary of lists, or TensorBoard's JSON export",
    lambda file: bool(_DOCUMENT.match(json_text.opening(file))),
    _read_document,
    variants=("tensorboard-json",),
    may_be_preamble=True,
)
