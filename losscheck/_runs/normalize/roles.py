"""Which metric is the training loss, which the learning rate and so on."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from losscheck._core.errors import NotALogError
from losscheck._core.model import BARE_ROWS, Log, Note, Role, RunKind, Series
from losscheck._core.options import ReadOptions
from losscheck._names import (
    GENERATOR,
    POLICY,
    TRAINING,
    loss_doubt,
    may_stand_in,
    role_of,
    variant_of,
    words,
)
from losscheck._runs.normalize.kind import kind_of

DENSE_SHARE = 1 / 3
"""A loss with far fewer points than another is its epoch mean or a closing average."""
LISTED_METRICS = 12

_CRITIC = {"critic", "vf", "value"}
_SCORES = {"acc", "accuracy", "map", "iou", "miou", "dice", "f", "bleu", "auc", "precision", "recall", "psnr"}
_NOT_MINIMIZED = _SCORES | {"entropy", "variance", "fps", "throughput", "length", "len", "score", "top"}


def choose_loss(log: Log, options: ReadOptions) -> tuple[Series, RunKind, tuple[Note, ...]]:
    series, kind = _without_closing_averages(log.series), kind_of(log.series)
    if name := _asked_for(log, options.metric) if options.metric else log.loss:
        return log.series[name], kind if options.metric or _could_be_loss(name) else "other", ()
    losses = [one for name, one in series.items() if role_of(name) == "loss"]
    most = max(map(len, losses), default=0)
    dense = [one for one in losses if len(one) >= DENSE_SHARE * most]
    if totals := {one: doubt for one in dense if (doubt := loss_doubt(one.name)) is not None}:
        return min(totals, key=lambda one: (totals[one], -len(one), len(one.name))), kind, ()
    if dense:
        loss, how = _from_parts(dense, kind)
        return loss, kind, (Note("loss_choice", f"The log has no total loss, so {how}."),) if how else ()
    metrics = [one for name, one in series.items() if role_of(name) != "epoch" and name != BARE_ROWS]
    stand_ins = [one for one in metrics if may_stand_in(one.name) and not _is_score(one)]
    if stand_ins and len(metrics) > 1 and options.needs_loss:
        chosen = max(stand_ins, key=lambda one: (len(one), not TRAINING.isdisjoint(words(one.name))))
        message = f"No metric is named as a loss, so {chosen.name} stands for it."
        return chosen, kind, (Note("loss_choice", message, "warning"),)
    if not options.needs_loss:
        metrics = [one for one in metrics if role_of(one.name) == "kl"][:1] or metrics
    # A lone rate among event files is what is left when the loss went to a folder of its own.
    is_stray = log.format == "tensorboard" and all(role_of(one.name) == "learning_rate" for one in metrics)
    if len(metrics) == 1 and not is_stray and (len(metrics[0]) > 1 or not options.needs_loss):
        only = metrics[0]
        if _could_be_loss(only.name) and not (may_stand_in(only.name) and _is_score(only)):
            said = "was taken for the loss"
        else:
            kind, said = "other", "is not a loss. It was checked only for NaN and blow-ups"
        return only, kind, (Note("loss_choice", f"The log's only series, {only.name}, {said}.", "warning"),)
    if not metrics:
        raise NotALogError(log.paths[0], "no loss is logged in it yet; wait for one, or pass another file")
    raise NotALogError(log.paths[0], f"no training loss among {_listed(series)}; choose one with --metric")


def with_role(series: Series) -> Series:
    return replace(series, role=role_of(series.name), variant=variant_of(series.name))


def side_roles(series: Mapping[str, Series]) -> dict[Role, str]:
    """For each role but the loss, the densest metric with the plainest name."""
    rivals: dict[Role, list[Series]] = {}
    for one in series.values():
        if one.role and one.role != "loss":
            rivals.setdefault(one.role, []).append(one)

    def plainest(role: Role, candidates: list[Series]) -> str:
        most = max(map(len, candidates))
        return min(
            candidates,
            key=lambda one: (
                role == "val_loss" and loss_doubt(" ".join(words(one.name)[1:])) is None,
                len(one) < DENSE_SHARE * most,
                role == "epoch" and one.value[0] == one.value[-1],  # the planned number of epochs
                not _CRITIC.isdisjoint(words(one.name)),
                len(set(words(one.name)) - TRAINING),
            ),
        ).name

    return {role: plainest(role, candidates) for role, candidates in rivals.items()}


def _without_closing_averages(series: Mapping[str, Series]) -> Mapping[str, Series]:
    """Trainer ends with `train_loss`, the mean of the whole run, beside `train_runtime`."""
    closing = {name.replace("runtime", "loss") for name in series if name.endswith("train_runtime")}
    return {name: one for name, one in series.items() if name not in closing}


def _from_parts(parts: list[Series], kind: RunKind) -> tuple[Series, str]:
    if len(parts) == 1:
        return parts[0], ""
    for said in ({"total"}, {"rl": POLICY, "gan": GENERATOR}.get(kind, set())):
        if named := [one for one in parts if not set(words(one.name)).isdisjoint(said)]:
            chosen = min(named, key=lambda one: len(words(one.name)))
            return chosen, f"{chosen.name} stands for it"
    # Beside "model/loss", "model/aux_loss" is a part of it.
    plainest = min(parts, key=lambda one: len(set(words(one.name))))
    others = [set(words(one.name)) for one in parts if one is not plainest]
    if all(set(words(plainest.name)) < other for other in others):
        return plainest, ""
    first = max(parts, key=len)
    beside = {one.name: _at_points_of(first, one) for one in parts}
    whole = {name: values for name, values in beside.items() if values is not None}
    if kind in ("rl", "gan") or len(whole) == 1:
        return first, f"{first.name} stands for it"
    with np.errstate(invalid="ignore", over="ignore"):
        total = replace(first, name="sum of losses", value=reduce(np.add, whole.values()))
    return total, f"the sum of {_listed(whole)} stands for it"


def _at_points_of(first: Series, other: Series) -> np.ndarray | None:
    """None unless `other` was logged at every point: a sum with gaps would jump."""
    if np.array_equal(first.order, other.order) or (len(first) == len(other) and np.isnan(first.step).all()):
        return other.value
    values, logged = first.beside(other)
    return values if logged.all() else None


def _could_be_loss(name: str) -> bool:
    role = role_of(name)
    return role in ("loss", "val_loss") or (role is None and _NOT_MINIMIZED.isdisjoint(words(name)))


def _is_score(series: Series) -> bool:
    """A series named only "train" is as likely an accuracy, which rises and stays within 100."""
    value = series.value
    is_bounded = bool(((value >= 0) & (value <= 100)).all())
    return set(words(series.name)) <= TRAINING and is_bounded and bool(np.median(value) >= value[0])


def _asked_for(log: Log, metric: str) -> str:
    alike = [name for name in log.series if name == metric] or [
        n for n in log.series if words(n) == words(metric)
    ]
    if alike:
        return alike[0]
    nearest = difflib.get_close_matches(metric, log.series, n=1)
    way_out = f"did you mean {nearest[0]}?" if nearest else f"it has {_listed(log.series) or 'no metric'}"
    raise NotALogError(log.paths[0], f"no metric is named {metric}; {way_out}")


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - LISTED_METRICS} more" if len(names) > LISTED_METRICS else ""
    return ", ".join(names[:LISTED_METRICS]) + more
