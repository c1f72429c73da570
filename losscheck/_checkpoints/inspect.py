"""Looks at a run's checkpoints before it is judged, so that judging needs no files."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from losscheck._checkpoints.files import Folder, lost_weights
from losscheck._checkpoints.names import checkpoint_named
from losscheck._checkpoints.verify import Progress, verify_all
from losscheck._core.errors import LogError
from losscheck._core.model import Checkpoint, Note, Run, Verification
from losscheck._storage.sources import Source, below


def inspected(runs: Sequence[Run], verify: bool = False, progress: Progress | None = None) -> list[Run]:
    """The runs, with what a listing shows of each checkpoint or, with `verify`, what reading it shows."""
    folders: dict[str, Folder] = {}
    listings: dict[str, list[Source]] = {}
    for path in (checkpoint.path for run in runs for checkpoint in run.checkpoints):
        parent, name = posixpath.split(path)
        with suppress(OSError, LogError):  # A saved table names checkpoints of another machine.
            folders[parent] = folders.get(parent) or Folder.at(parent)
            listings[path] = folders[parent].files_of(name)
    if verify:
        found = dict(zip(listings, verify_all(list(listings.values()), progress), strict=True))
    else:
        found = {
            path: Verification("unchecked", fault, has_weights=False)
            for path, files in listings.items()
            if (fault := lost_weights(files))
        }
    return [
        replace(
            run,
            checkpoints=tuple(
                sorted(
                    (_with(run, one, found.get(one.path, Verification())) for one in run.checkpoints),
                    key=lambda one: one.step,
                )
            ),
            notes=run.notes + _of_another_training(run, folders) + _nothing_to_verify(run) * verify,
        )
        for run in runs
    ]


def _with(run: Run, checkpoint: Checkpoint, verification: Verification) -> Checkpoint:
    named = checkpoint_named(posixpath.basename(checkpoint.path), False)
    # Its name may count every optimizer's updates. Inside is the count that the log uses.
    is_redated = named and named.scheme == "lightning" and run.step_kind == "step"
    step = verification.step if is_redated else None
    return replace(checkpoint, step=checkpoint.step if step is None else step, verification=verification)


def _of_another_training(run: Run, folders: dict[str, Folder]) -> tuple[Note, ...]:
    """Automatic resuming takes the highest number in the folder, whichever training saved it."""
    if not run.checkpoints:
        return ()
    parent, own = posixpath.split(run.checkpoints[-1].path)
    entries = folders[parent].entries.values() if parent in folders else ()
    named = (checkpoint_named(entry.name, True) for entry in entries if entry.is_folder)
    steps = {one.path: one.step for one in named if one and one.step is not None}
    later = [
        name
        for name in sorted(steps, key=lambda name: steps[name])
        if own in steps and steps[name] > steps[own]
    ]
    if not later:
        return ()
    message = (
        f"{below(parent, later[-1])} is not a checkpoint of this training, but has the highest number "
        "in its folder. "
        f"An automatic resume would load it, and not {own}. Move "
        f"{', '.join(later[-3:])}{' and others' * (len(later) > 3)} "
        "away, or resume by name."
    )
    return (Note("stale_checkpoint", message, "warning"),)


def _nothing_to_verify(run: Run) -> tuple[Note, ...]:
    message = "No checkpoint of this run was found, so none was verified. Try losscheck checkpoints FOLDER."
    return () if run.checkpoints else (Note("not_verified", message),)
