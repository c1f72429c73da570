"""The table that `losscheck checkpoints` prints."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence

from losscheck._core.results import CheckpointReport
from losscheck._core.words import listing, named_step, step, unit
from losscheck._reports.terminal.screen import Screen
from losscheck._reports.view.kinds import event_name

_STYLES = {"ok": "green", "not_finite": "red", "damaged": "red", "unchecked": "blue"}
_RESUMABLE = {True: "yes", False: "no", None: "unknown"}


def print_checkpoints(rows: Sequence[CheckpointReport]) -> None:
    screen = Screen()
    heading = unit(rows[0].step_kind) if rows[0].step is not None else "step"
    steps = [_when(row, heading) for row in rows]
    width = max(map(len, [heading, *steps]))
    screen.line((f"{heading:>{width}}  {'state':<12}{'resumable':<11}path", "dim"))
    for row, when in zip(rows, steps, strict=True):
        found = row.verification
        screen.line(
            (f"{when:>{width}}  ", ""),
            (f"{found.state.replace('_', ' '):<12}", f"bold {_STYLES[found.state]}"),
            (f"{_RESUMABLE[found.resumable]:<11}{row.path}", ""),
        )
        for remark in _remarks(row):
            screen.paragraph(remark, label=(" " * (width + 4), ""))
    screen.line()
    screen.paragraph(_conclusion(rows), "bold")
    screen.show()


def _when(row: CheckpointReport, heading: str) -> str:
    if row.step is None:
        return "-"
    return step(row.step) if unit(row.step_kind) == heading else named_step(row.step_kind, row.step)


def _remarks(row: CheckpointReport) -> Iterator[str]:
    if row.verification.fault:
        yield f"{row.verification.fault}."
    if row.verification.lacks:
        yield f"It has no {listing(row.verification.lacks, 'or')} state."
    if row.spoilt_by and row.verification.state in ("ok", "unchecked"):
        yield (
            f"The log shows it spoilt by the {event_name(row.spoilt_by)} at "
            f"{named_step(row.step_kind, row.spoilt_by.start_step)}."
        )


def _conclusion(rows: Sequence[CheckpointReport]) -> str:
    sound = [row for row in rows if row.verification.state == "ok" and not row.spoilt_by]
    if not sound:
        return "No checkpoint is known to be sound."
    # Of two at one step, last.ckpt is the one that gets overwritten.
    numbered = sorted(
        (row for row in sound if row.step is not None), key=lambda row: (row.step, len(row.path))
    )
    if len({posixpath.dirname(row.path) for row in numbered}) != 1:  # of several runs, or in no known order
        return f"Sound checkpoints: {len(sound):,} of {len(rows):,}."
    resumable = [row for row in numbered if row.verification.resumable]
    if resumable:
        return f"The last that is sound and resumable is {resumable[-1].path}."
    return (
        f"The last that is sound is {numbered[-1].path}. None of those has all the state that a resume needs."
    )
