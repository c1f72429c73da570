"""Finds and verifies every checkpoint under a path, with or without a log."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from losscheck._checkpoints.files import Folder
from losscheck._checkpoints.names import NamedCheckpoint, checkpoint_named, is_training_state, is_weights
from losscheck._checkpoints.verify import Progress, verify_all
from losscheck._core.errors import LogError
from losscheck._core.results import CheckpointReport, Report
from losscheck._storage.sources import below, is_url, redact

_MODEL_FILE = re.compile(
    r"(?:(?:adapter_|(?:diffusion_)?pytorch_)?model(?:-\d+-of-\d+)?\.(?:safetensors|bin)(?:\.index\.json)?|.*\.distcp)"
)
"""Makes its folder a checkpoint, whatever that is called."""
_NOT_ENTERED = re.compile(r"\..*|wandb|node_modules|site-packages|__pycache__")


def verify_under(path: str, reports: Sequence[Report], progress: Progress | None) -> list[CheckpointReport]:
    """In step order. `reports` are those of the logs at `path`: they date checkpoints, and condemn some."""
    dated = {_key(one.path): (one, report) for report in reports for one in report.run.checkpoints}
    try:
        found = list(_found_at(path)) or [_with_folder(one.path) for one, _ in dated.values()]
        listings = [folder.files_of(named.path) for folder, named in found]
    except OSError as error:
        raise LogError(
            redact(path), f"{str(error.strerror or error).lower()}; check the path and its permissions"
        ) from None
    if not found:
        raise LogError(redact(path), "no checkpoint was found; name a run's folder, or one checkpoint")

    rows = []
    for (folder, named), verification in zip(found, verify_all(listings, progress), strict=True):
        shown = below(folder.path, named.path)
        shown = os.path.relpath(shown) if "../" in shown and not is_url(shown) else shown
        row = CheckpointReport(
            shown,
            named.epoch if named.step is None else named.step,
            "epoch" if named.step is None else "step",
            verification,
        )
        if _key(shown) in dated:
            checkpoint, report = dated[_key(shown)]
            spoilt_by = next((one for one in report.events if checkpoint.step in one.spoilt_steps), None)
            row = replace(row, step=checkpoint.step, step_kind=report.run.step_kind, spoilt_by=spoilt_by)
        if verification.step is not None and (row.step is None or named.scheme == "lightning"):
            row = replace(row, step=verification.step, step_kind="step")
        rows.append(row)
    return sorted(rows, key=lambda row: (row.step is None, row.step, row.path))


def _key(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def _with_folder(path: str) -> tuple[Folder, NamedCheckpoint]:
    parent, name = posixpath.split(path)
    folder = Folder.at(parent)
    named = checkpoint_named(name, name in folder.entries and folder.entries[name].is_folder)
    return folder, named or NamedCheckpoint(name, None, None)


def _found_at(path: str) -> Iterator[tuple[Folder, NamedCheckpoint]]:
    top = Folder.at(path)
    name = posixpath.basename(top.location.rstrip("/"))
    parent = Folder(top.place, posixpath.dirname(top.location.rstrip("/")), _parent(top.path, name))
    if top.place.kind(top.location) != "folder":
        if (named := checkpoint_named(name, False)) or is_weights(name):
            yield parent, named or NamedCheckpoint(name, None, None)
    else:
        yield from _found_in(parent, name, set())


def _parent(path: str, name: str) -> str:
    """A path such as "." does not end in its folder's name."""
    head, tail = posixpath.split(path.rstrip("/"))
    return head if tail == name else below(path, "..")


def _found_in(parent: Folder, name: str, seen: set[str]) -> Iterator[tuple[Folder, NamedCheckpoint]]:
    """The checkpoints that a folder is, or holds."""
    folder = parent.child(name)
    if (identity := folder.place.identify(folder.location, True)[0]) in seen:
        return
    seen.add(identity)
    if named := checkpoint_named(name, True) or _weights_named(name):
        yield parent, named
        return
    # Links come last, so that a checkpoint goes by its real name and not by "latest".
    entries = sorted(folder.entries.values(), key=lambda entry: entry.is_link)
    if any(_MODEL_FILE.fullmatch(entry.name) for entry in entries):
        # Beside checkpoints, these are the final model's files.
        if not any(entry.is_folder and checkpoint_named(entry.name, True) for entry in entries):
            yield parent, NamedCheckpoint(name, None, None)
            return
        entries = [entry for entry in entries if entry.is_folder]
    for entry in entries:
        if entry.is_folder:
            yield from () if _NOT_ENTERED.fullmatch(entry.name) else _found_in(folder, entry.name, seen)
        elif named := _weights_named(entry.name):
            identity = folder.place.identify(below(folder.location, named.path), True)[0]
            yield from () if identity in seen else [(folder, named)]
            seen.add(identity)


def _weights_named(name: str) -> NamedCheckpoint | None:
    """Also one without a number, such as last.ckpt. Such a .bin or .tar file is as likely to be data."""
    is_data = name.endswith((".bin", ".tar")) and ".pth" not in name
    is_model = is_weights(name) and not is_data and not is_training_state(name)
    return checkpoint_named(name, False) or (NamedCheckpoint(name, None, None) if is_model else None)
