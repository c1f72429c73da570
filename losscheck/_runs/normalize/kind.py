"""What kind of training a log is of."""

from __future__ import annotations

from collections.abc import Iterable

from losscheck._core.model import RunKind
from losscheck._names import DISCRIMINATOR, GENERATOR, POLICY, role_of, words


def kind_of(names: Iterable[str]) -> RunKind:
    said = [(role_of(name), set(words(name))) for name in names]
    losses = [each for role, each in said if role == "loss"]
    if any({"chosen", "rejected"} & each for _, each in said):
        return "dpo"
    if any(role in ("reward", "clip_fraction") for role, _ in said) or any(POLICY & each for each in losses):
        return "rl"
    if any(role == "kl" and each & (POLICY | {"approx", "objective", "ppo"}) for role, each in said):
        return "rl"
    if any(each & {"critic", "td", "q", "qf"} for each in losses):
        return "rl"
    adversaries = any(GENERATOR & each for each in losses) and any(DISCRIMINATOR & each for each in losses)
    return (
        "gan"
        if adversaries or any({"generator", "discriminator"} & each for each in losses)
        else "supervised"
    )
