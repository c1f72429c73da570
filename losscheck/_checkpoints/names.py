"""How frameworks name their checkpoints. A new naming scheme goes here."""

from __future__ import annotations

import re
from typing import NamedTuple

_WEIGHTS = re.compile(
    r"(?i)(.+?)(\.(pt|pth|ckpt|bin|safetensors|h5|hdf5|keras|weights|caffemodel|pdparams|nemo|tar))+"
)
_TENSORFLOW = re.compile(r"(.*ckpt-(\d+))\.(index|meta|data-\d+-of-\d+)")
_GLOVE = re.compile(r"(?!.*(?:gradsq|train|val|data|shard|cooccur)).+\.(\d{3})\.(bin|txt)")
_STEP = re.compile(
    r"(?i)(?<![a-z])(?:global_?step|steps?|iter(?:ation)?|it|ba|updates?)[-_=]?(\d+)(?![\d.]*[a-z]|\.\d)"
)
_EPOCH = re.compile(r"(?i)(?<![a-z])(?:epoch|ep)[-_=]?(\d+)(?![\d.]*[a-z]|\.\d)")
_NUMBERED = re.compile(r"(?i)(?:checkpoint|ckpt|model)[-_](?:\d+_)?(\d+)")
_FOLDER = re.compile(
    r"(?i)(?:checkpoint[-_]?)?(?:global_?step|step|iter|epoch)[-_=]?\d+(-unsharded)?|(?:checkpoint|ckpt)[-_]\d+"
)
_NOT_THE_MODEL = re.compile(r"(?i)optim|sched|rng|meta|sample|scaler")


class NamedCheckpoint(NamedTuple):
    """A checkpoint whose run is not known yet. Its name gives a step, an epoch or both."""

    path: str
    step: int | None
    epoch: int | None


def checkpoint_named(name: str, is_folder: bool) -> NamedCheckpoint | None:
    """The checkpoint that a file or folder of this name is."""
    if is_folder:
        stem = name if _FOLDER.fullmatch(name) else None
    elif found := _TENSORFLOW.fullmatch(name):
        return NamedCheckpoint(found[1], int(found[2]), None)
    elif (found := _GLOVE.fullmatch(name)) and (found[2] == "bin" or "vec" in name):
        return NamedCheckpoint(name, int(found[1]), int(found[1]))
    else:
        stem = found[1] if (found := _WEIGHTS.fullmatch(name)) and not _NOT_THE_MODEL.search(name) else None
    if stem is None:
        return None
    step, epoch = _STEP.search(stem), _EPOCH.search(stem)
    if step or epoch:
        return NamedCheckpoint(name, int(step[1]) if step else None, int(epoch[1]) if epoch else None)
    # A bare number counts what the log counts.
    return (
        NamedCheckpoint(name, int(found[1]), int(found[1])) if (found := _NUMBERED.fullmatch(stem)) else None
    )


def is_weights(name: str) -> bool:
    return bool(_WEIGHTS.fullmatch(name))
