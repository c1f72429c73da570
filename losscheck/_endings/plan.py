"""How far a run got, against how far it meant to go."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from losscheck._core.model import Run, Series, counts_steps

RECENT_POINTS = 20
"""The logging stride at the end of a run is read from this many points."""
OVERSHOOT = 1.05
"""A run may end a little past its plan. Further past it, the number was the total of something else."""


@dataclass(frozen=True)
class Progress:
    step: float
    planned_steps: float | None = None
    epoch: float | None = None
    planned_epochs: float | None = None
    is_done: bool = False
    """The last planned step or epoch was logged."""
    may_be_done: bool = False
    """No further point was due before the end of the plan."""

    @property
    def is_short(self) -> bool:
        return (self.planned_steps or self.planned_epochs) is not None and not self.may_be_done


def progress_of(run: Run) -> Progress:
    loss, facts = run.loss, run.facts
    if run.step_kind != "step" and (shown := _last_shown(run)) and run.step_kind != "cumulated":
        return _in_steps(run, shown, 0, facts.planned_steps)  # only a bar counts the steps
    step = _last_step(run)
    epochs = _in_epochs(run, step)
    if not counts_steps(run.step_kind) or facts.planned_steps is None:
        return epochs or Progress(step)
    gaps = np.diff(loss.step[-RECENT_POINTS:])
    stride = float(gaps.max(initial=1, where=gaps <= 2 * np.median(gaps))) if len(gaps) else 1
    steps = _in_steps(run, step, stride - (step - loss.step[-1]), facts.planned_steps)
    return steps if steps.planned_steps else epochs or steps


def _last_shown(run: Run) -> float | None:
    """The last step of a progress bar or a saved state, in the run's last segment."""
    begin = run.resumes[-1] if run.resumes else -np.inf
    steps = [mark.step for mark in run.marks if mark.kind == "progress" and mark.order >= begin]
    return max(filter(None, steps), default=None)


def _last_step(run: Run) -> float:
    """A validation, or a bar, may be later than the last training loss."""
    last = float(run.loss.step[-1])
    if run.step_kind != "step":
        return last
    held_out, planned = run.get("val_loss"), run.facts.planned_steps or np.inf
    later = [_last_shown(run) or last]
    if held_out is not None and held_out.order[-1] > run.loss.order[-1] and held_out.step[-1] <= planned:
        later.append(float(held_out.step[-1]))
    return max(last, *later)


def _in_steps(run: Run, step: float, until_next: float, planned: float | None) -> Progress:
    if planned is None or step > planned * OVERSHOOT + 1:
        return Progress(step)
    done = step + _counts_from_zero(run.loss)
    is_done = done >= planned
    return Progress(step, planned, is_done=is_done, may_be_done=is_done or done + until_next > planned)


def _counts_from_zero(loss: Series) -> bool:
    return bool(loss.step[0] == 0)


def _in_epochs(run: Run, step: float) -> Progress | None:
    planned, logged = run.facts.planned_epochs, run.get("epoch")
    epochs = run.loss.step if run.step_kind == "epoch" else None if logged is None else logged.value
    if planned is None or epochs is None or not np.isfinite(epochs).all():
        return None
    epoch = float(epochs[-1])
    if epoch > planned * OVERSHOOT + 1:
        return None
    if (epochs != np.floor(epochs)).any():  # the share of the data that has been seen
        stride = float(np.diff(epochs[-RECENT_POINTS:]).max(initial=0))
        return Progress(step, None, epoch, planned, epoch >= planned, epoch + stride >= planned)
    is_last = epoch + (epochs[0] == 0) >= planned
    is_whole = np.count_nonzero(epochs == epoch) >= np.count_nonzero(epochs == epoch - 1)
    return Progress(step, None, epoch, planned, bool(is_last and is_whole), bool(is_last and is_whole))
