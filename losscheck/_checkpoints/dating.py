"""At which of a run's steps each checkpoint was saved."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from losscheck._checkpoints.names import NamedCheckpoint
from losscheck._core.model import Checkpoint, Run


def dated(saved: Iterable[NamedCheckpoint], run: Run) -> tuple[Checkpoint, ...]:
    """The checkpoints on the run's own steps, one for each. Those that cannot be dated are left out."""
    paths: dict[float, str] = {}
    for one in sorted(saved, key=lambda one: (len(one.path), one.path)):
        if (step := _step_of(one, run)) is not None:
            paths.setdefault(float(step), one.path)
    return tuple(Checkpoint(step, paths[step]) for step in sorted(paths))


def _step_of(saved: NamedCheckpoint, run: Run) -> float | None:
    if run.step_kind == "point":
        return None
    if run.step_kind == "epoch":
        # The Trainer's checkpoint-N counts steps, also where its console prints only fractions of epochs.
        return saved.epoch if np.all(run.loss.step % 1 == 0) else None
    if saved.step is not None:
        return saved.step
    epochs = run.get("epoch")
    if epochs is None or saved.epoch is None:
        return None
    # It is saved as its epoch ends.
    within = epochs.step[epochs.value == saved.epoch]
    return float(within[-1]) if len(within) else None
