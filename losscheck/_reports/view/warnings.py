"""The warnings in words, for a headline and for `losscheck explain`."""

from __future__ import annotations

from typing import NamedTuple

from losscheck._core.model import Role


class Wording(NamedTuple):
    clause: str
    """What a headline says after "but"."""
    meaning: str
    charts: Role | None = None
    """A metric that shows it, where the loss does not."""


WARNINGS = {
    "crashed": Wording("the job crashed", "The job died, and the crash rule is switched off."),
    "error_after_finish": Wording("the job ended in an error", "The training finished, but its job did not."),
    "interrupted": Wording("the job was interrupted", "Someone or something asked the job to stop."),
    "incomplete": Wording(
        "the log stops", "The log is short of its plan: the job was killed, or still runs."
    ),
    "no_progress": Wording("there was no progress", "The loss never fell, or an RL run has no gradient."),
    "loss_stops": Wording(
        "the loss stops before the log does",
        "Steps go on with no loss, which is how many writers save a NaN.",
    ),
    "grad_norm_nan": Wording(
        "the gradient norm is NaN", "The gradient norm stays NaN, so every update is skipped.", "grad_norm"
    ),
    "validation_nan": Wording(
        "the validation loss is NaN",
        "The validation loss ends as NaN, and the training loss does not.",
        "val_loss",
    ),
    "loss_collapse": Wording(
        "the loss fell too far", "The loss falls a hundredfold between two points, or runs away below zero."
    ),
    "loss_drift": Wording(
        "the loss is climbing", "The loss climbs steadily, but too little for a divergence."
    ),
    "reward_fell": Wording("the reward fell", "An RL run lost most of its reward."),
    "overfitting": Wording(
        "the model is overfitting", "The validation loss has risen while the training loss fell.", "val_loss"
    ),
    "lr_zero": Wording(
        "the learning rate is 0", "The learning rate is 0 long before the end.", "learning_rate"
    ),
    "schedule_restarted": Wording(
        "the schedule started again at a resume", "A resume began the warm-up again.", "learning_rate"
    ),
    "slowdown": Wording(
        "training slowed down", "Steps took far longer from some point on, or the job paused."
    ),
    "gradsq_not_loaded": Wording(
        "a resume lost the optimizer's state", "GloVe was resumed without its squared gradients."
    ),
    "checkpoint_not_finite": Wording(
        "a checkpoint holds NaN or inf", "A checkpoint's weights are not all finite."
    ),
    "checkpoint_damaged": Wording(
        "a checkpoint is damaged", "A checkpoint is cut or empty, or lacks a shard."
    ),
    "checkpoint_not_resumable": Wording(
        "a checkpoint cannot be resumed from",
        "A checkpoint has its weights, but not all that a resume needs.",
    ),
    "stale_checkpoint": Wording(
        "the folder holds a stale checkpoint",
        "An automatic resume could load a checkpoint that is spoilt, or of another training.",
    ),
    "unread_training": Wording(
        "a training died before it logged a loss",
        "A notebook's cell ended in an error before its first loss.",
    ),
    "null_loss": Wording(
        "some losses are missing", "Some losses are logged as null or None, which may hide NaN."
    ),
    "parts_out_of_order": Wording(
        "the joined logs seem out of order",
        "The logs given to --join do not seem to be in the order of time.",
    ),
    "damaged": Wording("part of the log is damaged", "Part of the log is cut or corrupt. The rest was read."),
    "loss_choice": Wording(
        "the metric judged may not be the training loss", "The training loss was a guess. --metric names it."
    ),
    "sampled_export": Wording(
        "the log is only a sample", "An export left points out, which can hide a spike."
    ),
}
"""By code, gravest first."""
