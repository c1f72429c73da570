"""Reads the files of a group, and tells a log that is broken from a file that is no log."""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from losscheck import _readers
from losscheck._core.errors import LogError, LosscheckError, NotALogError
from losscheck._core.model import Log, Run
from losscheck._core.options import ReadOptions
from losscheck._core.results import Skipped
from losscheck._runs import layout
from losscheck._runs.normalize import normalize
from losscheck._storage.files import File
from losscheck._storage.sources import Source, scrub

_OUR_OUTPUT = re.compile(
    rb"""(?x) run,event,kind,phase, | run,verdict,events, | run\ +loss\ [ a-z]+verdict\r?\n
    | \{\s*"schema_version":\ \d+,\s*"(runs|guard)"
    | (FAILED|UNSTABLE|HEALTHY|INCONCLUSIVE)\ \ (.*\n){1,9}Run\ {6}"""
)
"""How our reports begin. They quote losses, and people save them beside their runs."""
_RECORDS = re.compile(r"(?i).*\.(jsonl?|ndjson)(\.gz|\.zst)?")
_TABLE = re.compile(r"(?i).*\.[ct]sv(\.gz|\.zst)?")
_LOSS_KEY = re.compile(r"""(?i)(loss|cost|kl|nll)[^"'\n]{0,60}["']\s*:\s*[-"'\[{\dNI]""")
_LOSS_COLUMN = re.compile(r"(?i)(loss|cost|kl|nll)[^\s,;]{0,60}( \S+){0,3} *([,;\t\"]|\r?$)|Wall time", re.M)
HEADER_LINES = 200
"""Title rows and config dumps above a table's header stay well under this."""
LARGE_BYTES = 1 << 20
"""A smaller file costs no more to read than to vet."""


@dataclass(frozen=True)
class Found:
    """A run, as one source tells it."""

    run: Run
    log: Log
    sources: tuple[Source, ...]
    tag: str = ""
    """What follows the path in its name: "#2", where the source holds several."""

    @property
    def label(self) -> str | None:
        return self.log.label


@dataclass
class Parts:
    """Reads files one part at a time, and keeps account of those that gave no run."""

    options: ReadOptions
    broken: list[Skipped] = field(default_factory=list)
    lossless: list[tuple[Source, str]] = field(default_factory=list)

    def named(self, source: Source) -> list[Found]:
        logs = _readers.combine(_readers.read_file(source.open(), self.options))
        return self._runs(logs, [source])

    def read(self, sources: Sequence[Source]) -> list[Found]:
        """The runs of one part of a tree: a file, or the files over which a format spreads a run."""
        logs = [log for source in sources for log in self._logs(source)]
        if not logs:
            return []
        try:
            found = self._runs(_readers.combine(logs), sources)
        except Exception as error:
            self._account(sources[0], error)
            return []
        return [one for one in found if _is_training(one, self.options)]

    def _logs(self, source: Source) -> list[Log]:
        try:
            file = source.open()
            return _readers.read_file(file, self.options) if self._is_worth_reading(source, file) else []
        except Exception as error:
            self._account(source, error)
            return []

    def _is_worth_reading(self, source: Source, file: File) -> bool:
        """A dataset in JSON Lines or CSV would be parsed to its end before it showed that it has no loss."""
        if _OUR_OUTPUT.match(file.head):
            return False
        if _is_expected(source):
            return True
        is_vouched_for = self.options.metric or self.options.pattern or "loss" in source.basename.lower()
        if source.size < LARGE_BYTES or is_vouched_for:
            return True
        if _RECORDS.fullmatch(source.basename):
            return bool(_LOSS_KEY.search(file.head_text))
        if _TABLE.fullmatch(source.basename):
            return bool(_LOSS_COLUMN.search("\n".join(file.head_text.split("\n", HEADER_LINES)[:-1])))
        return True

    def _runs(self, logs: list[Log], sources: Sequence[Source]) -> list[Found]:
        found: list[Found] = []
        refusal = NotALogError(sources[0].path, "it holds no logged values; pass a training log")
        for log in logs:
            own = tuple(source for source in sources if source.path in log.paths) or tuple(sources)
            try:
                runs = normalize(log, own[0].path, self.options)
            except NotALogError as error:  # Beside trainings, a store may hold runs that only evaluate.
                refusal = error
                continue
            found += [Found(run, log, own, run.name.removeprefix(own[0].path)) for run in runs]
        if not found:
            raise refusal
        if len(logs) > 1 and all(layout.is_events(source.basename) for source in sources):
            return list(map(_in_own_folder, found))
        # An MLflow run's folder has a random name.
        if len(logs) > 1 or (found[0].label and found[0].run.format.startswith("mlflow")):
            return list(_tagged(found))
        return found

    def _account(self, source: Source, error: Exception) -> None:
        if isinstance(error, NotALogError):
            if _is_expected(source):
                self.lossless.append((source, error.reason))
        elif isinstance(error, LogError):
            if _is_expected(source) or "log" in source.basename.lower() or _mentions_loss(source):
                self.broken.append(Skipped(source.path, error.reason))
        elif isinstance(error, LosscheckError):  # A wrong option is wrong for every file.
            raise error
        else:
            self.broken.append(Skipped(source.path, unexpected(error, source)))


def by_part(sources: Iterable[Source]) -> list[list[Source]]:
    parts = defaultdict(list)
    for source in sources:
        parts[source.part].append(source)
    return list(parts.values())


def unexpected(error: BaseException, source: Source) -> str:
    cause = scrub(f"{type(error).__name__}: {error}", source.place.url)
    return f"losscheck failed on it ({cause}); please report this, with the log"


def _is_expected(source: Source) -> bool:
    """Whether the name or the place of a file says that it is a log."""
    return (
        source.part != source.name
        or layout.is_always_log(source.basename)
        or layout.is_console(source.basename)
    )


def _mentions_loss(source: Source) -> bool:
    """A file that cannot be looked into may be a log too, as may one that a Git LFS pointer stands for."""
    try:
        head = source.open().head_text
    except LogError:
        return source.size > 0  # A broken link has no size.
    return "loss" in head.lower() or head.startswith("version https://git-lfs")


def _is_training(found: Found, options: ReadOptions) -> bool:
    """Any table of numbers can be read as a series. In a tree, only a training's loss counts as one."""
    run = found.run
    if _is_expected(found.sources[0]) or options.metric or options.pattern:
        return True
    if run.kind == "other":
        return not options.needs_loss and "kl" in run.roles
    if run.format == "console" and _RECORDS.fullmatch(found.sources[0].basename):  # prose in a dataset
        return False
    return len(run.loss) > 1 and (run.step_kind != "point" or "loss" in run.loss.name.lower())


def _in_own_folder(found: Found) -> Found:
    """Event folders that were read together, and proved to be separate runs, go by their own names."""
    folder = posixpath.commonpath([posixpath.dirname(source.name) for source in found.sources])
    return replace(found, sources=tuple(replace(source, part=folder) for source in found.sources))


def _tagged(found: list[Found]) -> Iterator[Found]:
    tags = [f"#{one.label}{one.tag}" if one.label else f"#{number}" for number, one in enumerate(found, 1)]
    counts, taken = Counter(tags), Counter[str]()
    for one, tag in zip(found, tags, strict=True):
        taken[tag] += 1
        yield replace(one, tag=f"{tag}#{taken[tag]}" if counts[tag] > 1 else tag)
