"""From a group of files to its trainings: one run each, named, with the checkpoints that are its own."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from losscheck._checkpoints.dating import dated
from losscheck._checkpoints.names import NamedCheckpoint
from losscheck._core.errors import LogError
from losscheck._core.model import Note, counts_steps
from losscheck._core.options import ReadOptions
from losscheck._core.results import Skipped
from losscheck._runs import layout
from losscheck._runs.assemble import duplicates
from losscheck._runs.find import Group, natural, shown_name
from losscheck._runs.read import Found, Parts, by_part
from losscheck._storage.sources import Source

_HISTORY = re.compile(rb'\n  "log_history": \[')
COMPARED_BYTES = 256 << 20
"""The most of a Trainer state to hold in memory, to compare its checkpoints' copies with."""
NEIGHBOUR_BYTES = 64 << 20
"""About a second of reading: the most to spend on other logs, only to learn whose the checkpoints are."""


@dataclass(eq=False)
class Training:
    """A run, and the sources that tell of it. The first is the one that was used."""

    found: Found
    others: list[Source]
    saved: tuple[NamedCheckpoint, ...] = ()
    other_labels: tuple[str | None, ...] = ()

    @property
    def labels(self) -> tuple[str | None, ...]:
        """What trackers call the run."""
        return self.found.label, *self.other_labels

    @property
    def sources(self) -> list[Source]:
        return [*self.found.sources, *self.others]


def read_group(group: Group, options: ReadOptions) -> tuple[list[Training], list[Skipped]]:
    """Raises `LogError` only for a file that the user named."""
    parts = Parts(options)
    if group.is_named:
        trainings = [Training(found, []) for found in parts.named(group.sources[0])]
    else:
        trainings = _gather(group, parts)
    _share_checkpoints(group, trainings)
    if group.around and len(trainings) == 1:
        trainings[0].saved = _saved_around(trainings[0], replace(group.around, joined=group.joined), options)
    for training, name in zip(trainings, _names(group, trainings), strict=True):
        _finish(training, name)
    return trainings, [*group.unlisted, *parts.broken, *_unaccounted(parts, trainings)]


def _gather(group: Group, parts: Parts, known: Training | None = None) -> list[Training]:
    """`known` has been read already."""
    read = {source.location for source in known.sources} if known else set()
    sources = [source for source in group.sources + group.guests if source.location not in read]
    states = [source for source in sources if layout.is_state(source.basename)]
    trainings = _read_states(states, parts, known)
    for part in by_part(source for source in sources if not layout.is_state(source.basename)):
        trainings += [Training(found, []) for found in parts.read(part)]
    if len(trainings) < 2:
        return trainings
    kept: list[Training] = []
    for training in sorted(trainings, key=_richness, reverse=True):
        stem = layout.stem(training.found.sources[0].name)
        hosts = sorted(kept, key=lambda host: layout.stem(host.found.sources[0].name) != stem)
        if not any(_absorb(host, training) for host in hosts):
            kept.append(training)
    return sorted(kept, key=lambda one: (natural(one.found.sources[0].part), trainings.index(one)))


def _read_states(states: list[Source], parts: Parts, known: Training | None) -> list[Training]:
    """Each checkpoint repeats the history so far. Comparing its bytes is 20 times faster than parsing it."""
    trainings = [known] if known else []
    hosts = [(known, _history(known.sources[0]))] if known and states else []
    for source in sorted(states, key=lambda source: (-source.size, len(source.name))):
        history = _history(source) if len(states) > 1 or known else b""
        host = next((host for host, whole in hosts if history and whole.startswith(history)), None)
        if host and _are_copies(host.found.sources[0], source):
            host.others.append(source)
            continue
        trainings += (read := [Training(found, []) for found in parts.read([source])])
        if len(read) == 1:
            hosts = [*hosts[-1:], (read[0], history)]
    return trainings


def _history(source: Source) -> bytes:
    """The text of the records in a state as the Trainer writes it, else nothing."""
    if source.size > COMPARED_BYTES or source.basename != layout.STATE:
        return b""
    try:
        content = b"".join(source.open().chunks())
    except LogError:  # Reading it will say why.
        return b""
    start = _HISTORY.search(content)
    end = content.find(b"\n  ]", start.end()) if start else -1
    return content[start.end() : end] if start and end > 0 else b""


def _richness(training: Training) -> tuple[int, ...]:
    """Real steps and the most points; then the most signals beside the loss, and values not rounded."""
    run = training.found.run
    depth = training.found.sources[0].name.count("/")
    has_steps, is_exact = counts_steps(run.step_kind), run.format != "console"
    return has_steps, len(run.loss), len(run.roles), run.format == "hf-trainer", is_exact, -depth


def _absorb(host: Training, guest: Training) -> bool:
    ours, theirs = host.found, guest.found
    if ours.sources[0].part == theirs.sources[0].part:  # The reader has told these apart.
        return False
    is_copy = ours.run.format == theirs.run.format
    if is_copy and not _are_copies(ours.sources[0], theirs.sources[0]):
        return False
    # The poorer source leads where it alone has the beginning.
    for main, twin in ((host, guest), (guest, host)):
        if run := duplicates.merged(main.found.run, twin.found.run, is_copy):
            host.other_labels = main.other_labels + twin.labels
            host.found, host.others = replace(main.found, run=run), main.others + twin.sources
            return True
    return False


def _are_copies(one: Source, other: Source) -> bool:
    """Two files of one format are two runs, however alike, unless a tool is known to write both."""
    if layout.is_state(one.basename) and layout.is_state(other.basename):
        return layout.is_state_copy(one.name) or layout.is_state_copy(other.name)
    jobs = layout.job_folder(one.name), layout.job_folder(other.name)
    return layout.stem(one.part) == layout.stem(other.part) or (
        any(jobs) and (jobs[0] == jobs[1] or not all(jobs))
    )


def _share_checkpoints(group: Group, trainings: list[Training]) -> None:
    """All go to a folder's only training. Among several, each has those that hold its history."""
    residents = [one for one in trainings if not set(one.sources) <= set(group.guests)]
    is_alone = len(residents) == 1 or all(
        any(source.location in group.joined for source in one.sources) for one in residents
    )
    is_alone &= group.is_whole
    for training in residents if group.saved else ():
        folders = {posixpath.dirname(source.path) for source in training.sources}
        training.saved = tuple(one for one in group.saved if is_alone or one.path in folders)


def _saved_around(training: Training, around: Group, options: ReadOptions) -> tuple[NamedCheckpoint, ...]:
    """The checkpoints beside a named file. The other logs there tell whose they are."""
    by_location = {source.location: source for source in around.sources}
    own = tuple(by_location.get(source.location, source) for source in training.found.sources)
    states = tuple(source for source in around.sources if layout.is_state(source.basename))
    is_cheap = sum(source.size for source in set(around.sources) - {*states, *own}) <= NEIGHBOUR_BYTES
    around = around if is_cheap else replace(around, sources=states, is_whole=False)
    parts = Parts(replace(options, format=None))
    trainings = _gather(around, parts, Training(replace(training.found, sources=own), []))
    _share_checkpoints(around, trainings)
    return next(one.saved for one in trainings if own[0] in one.sources)


def _names(group: Group, trainings: list[Training]) -> Iterator[str]:
    """A run goes by its folder where its files are named by a tool, or are several; else by its file."""
    if group.is_named:
        yield from (group.sources[0].path + training.found.tag for training in trainings)
        return
    residents = [one for one in trainings if not set(one.sources) <= set(group.guests)]
    taken: set[str] = set()
    for training in trainings:
        source, tag = training.found.sources[0], training.found.tag
        has_state = any(layout.is_state(one.basename) for one in training.sources)
        # Short of a Trainer's state, nothing says that the scanned folder is itself a run's folder.
        if residents == [training] and group.is_whole and (has_state or (training.others and group.home)):
            name, tag = group.home, ""
        elif layout.is_state(source.basename):
            name = posixpath.dirname(source.name)
        else:
            name = layout.job_folder(source.name) or source.part
        name = source.name + tag if name + tag in taken else name + tag
        taken.add(name)
        yield shown_name(group, name.removesuffix(tag)) + tag


def _finish(training: Training, name: str) -> None:
    run, notes = training.found.run, training.found.run.notes
    if training.others:
        message = (
            f"Read from {run.paths[0]}, the richest of {len(training.sources):,} files of this training."
        )
        notes += (Note("source", message),)
    paths = tuple(dict.fromkeys([*run.paths, *(source.path for source in training.others)]))
    run = replace(
        run, name=name, paths=paths, notes=notes, checkpoints=dated(training.saved, run) or run.checkpoints
    )
    training.found = replace(training.found, run=run)


def _unaccounted(parts: Parts, trainings: list[Training]) -> Iterator[Skipped]:
    """Files that should have had a loss, unless they are the side output of a training that was read."""
    read = [source for training in trainings for source in training.sources]
    listed: set[str] = set()
    for source, reason in parts.lossless:
        if layout.is_state(source.basename):
            is_accounted = False
        elif layout.is_side_output(source.basename) and layout.is_console(source.basename):
            is_accounted = bool(read)
        else:
            is_accounted = bool(read) and not any(_is_sibling(source, other) for other in read)
        if not is_accounted and source.part not in listed:
            listed.add(source.part)
            yield Skipped(source.path, reason)


def _is_sibling(one: Source, other: Source) -> bool:
    """Whether two files look like the logs of two jobs, as slurm-1.out and slurm-2.out do."""
    (folder, name), (other_folder, other_name) = posixpath.split(one.name), posixpath.split(other.name)
    return (
        one.part == one.name
        and folder == other_folder
        and posixpath.splitext(name)[1] == posixpath.splitext(other_name)[1]
        and layout.stem(name) != layout.stem(other_name)
    )
