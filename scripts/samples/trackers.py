"""What TensorBoard, W&B, MLflow and table loggers keep of a training."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from scripts.samples import wire
from scripts.samples.clock import START
from scripts.samples.language_model import Step

Runs = dict[str, list[Step]]

_MLFLOW_TABLES = """
CREATE TABLE experiments (experiment_id INTEGER PRIMARY KEY, name VARCHAR(256), lifecycle_stage VARCHAR(32));
CREATE TABLE runs (run_uuid VARCHAR(32) PRIMARY KEY, name VARCHAR(250), start_time BIGINT,
    lifecycle_stage VARCHAR(20), experiment_id INTEGER);
CREATE TABLE tags ("key" VARCHAR(250), value VARCHAR(8000), run_uuid VARCHAR(32));
CREATE TABLE metrics ("key" VARCHAR(250), value FLOAT, timestamp BIGINT, run_uuid VARCHAR(32), step BIGINT,
    is_nan BOOLEAN);
INSERT INTO experiments VALUES (1, 'tiny', 'active');
"""


def _metrics(step: Step) -> dict[str, float]:
    row = {"train/loss": step.loss, "train/learning_rate": step.rate, "train/grad_norm": step.grad_norm}
    row |= {} if step.val_loss is None else {"val/loss": step.val_loss}
    return {name: float(f"{value:.5g}") for name, value in row.items()}


def pytorch_events(steps: list[Step]) -> dict[str, bytes]:
    events = (
        wire.summary_event(START + step.step, step.step, tag, wire.simple_value(value))
        for step in steps
        for tag, value in _metrics(step).items()
    )
    return {f"events.out.tfevents.{START}.sample.1.0": wire.version_event(START) + b"".join(events)}


def tensorflow_events(steps: list[Step]) -> Iterator[tuple[str, bytes]]:
    for number, (folder, field) in enumerate({"train": "loss", "validation": "val_loss"}.items()):
        events = (
            wire.summary_event(START + step.step, step.step, "loss", wire.tensor_value(value))
            for step in steps
            if (value := getattr(step, field)) is not None
        )
        name = f"{folder}/events.out.tfevents.{START}.sample.1.{number}.v2"
        yield name, wire.version_event(START) + b"".join(events)


def tensorboard_csv(steps: list[Step]) -> list[str]:
    return ["Wall time,Step,Value", *(f"{START + s.step:.1f},{s.step},{s.loss:.5g}" for s in steps)]


def tensorboard_json(steps: list[Step]) -> list[str]:
    return [json.dumps([[float(START + s.step), s.step, float(f"{s.loss:.5g}")] for s in steps])]


def wandb_csv(runs: Runs) -> Iterator[str]:
    twins = ("", "__MIN", "__MAX")
    yield ",".join(['"Step"', *(f'"{name} - train/loss{twin}"' for name in runs for twin in twins)])
    for row in zip(*runs.values(), strict=True):
        yield ",".join([f'"{row[0].step}"', *(f'"{step.loss:.4f}"' for step in row for _ in twins)])


def wandb(steps: list[Step]) -> bytes:
    rows = (
        {"_step": call, "_timestamp": START + step.step, "train/global_step": step.step, **_metrics(step)}
        for call, step in enumerate(steps)
    )
    return wire.wandb_file(map(wire.wandb_history, rows))


def mlflow_files(runs: Runs) -> Iterator[tuple[str, list[str]]]:
    yield "1/meta.yaml", ["experiment_id: '1'", "lifecycle_stage: active", "name: tiny"]
    for number, (name, steps) in enumerate(runs.items(), start=1):
        run = f"{number:032x}"
        meta = ["experiment_id: '1'", "lifecycle_stage: active", f"run_id: '{run}'", f"run_name: {name}"]
        yield f"1/{run}/meta.yaml", meta
        lines: dict[str, list[str]] = {}
        for step in steps:
            for metric, value in _metrics(step).items():
                lines.setdefault(metric, []).append(f"{(START + step.step) * 1000} {value} {step.step}")
        yield from ((f"1/{run}/metrics/{metric}", content) for metric, content in lines.items())


def mlflow_database(runs: Runs) -> bytes:
    """Only the tables and columns that say what was logged."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_MLFLOW_TABLES)
        for number, (name, steps) in enumerate(runs.items(), start=1):
            run = f"{number:032x}"
            database.execute("INSERT INTO runs VALUES (?, ?, ?, 'active', 1)", (run, name, START * 1000))
            rows = (
                (metric, value, (START + step.step) * 1000, run, step.step)
                for step in steps
                for metric, value in _metrics(step).items()
            )
            database.executemany("INSERT INTO metrics VALUES (?, ?, ?, ?, ?, 0)", rows)
        database.commit()
        return database.serialize()


def json_lines(steps: list[Step]) -> list[str]:
    return [json.dumps({"step": step.step, **_metrics(step)}) for step in steps]


def history(steps: list[Step]) -> list[str]:
    """One list a metric and one item an evaluation, as Keras keeps them."""
    rows = [step for step in steps if step.val_loss is not None]
    columns = {name: [round(getattr(step, name), 4) for step in rows] for name in ("loss", "val_loss")}
    return [json.dumps(columns)]
