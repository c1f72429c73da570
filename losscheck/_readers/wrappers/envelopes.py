"""Console lines inside JSON or CSV records: Docker, Kaggle, CloudWatch, Cloud Logging, JSON loggers.

Each record becomes the line that it carries, behind its time and rank, as `docker logs -t` would print it.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from losscheck._core.errors import LogError
from losscheck._core.model import Note
from losscheck._names import role_of, step_doubt, words
from losscheck._readers.json_text import ListStream
from losscheck._readers.wrappers.order import is_newest_first
from losscheck._readers.wrappers.rewritten import RewrittenFile
from losscheck._storage.files import File

Record = dict[str, Any]

SAMPLED_RECORDS = 1000
_BATCH_RECORDS = 5000
_TEXT_KEYS = (
    "message",
    "msg",
    "log",
    "text payload",
    "data",
    "line",
    "text",
    "raw",
    "content",
    "body",
    "event",
)
_TIME_KEYS = (
    *("timestamp", "time", "asctime", "ts", "date", "datetime", "created", "time generated"),
    "realtime timestamp",
)
_PROCESS_KEYS = ("rank", "global rank", "local rank", "log stream name", "log stream", "pod", "pod name")
_LOGGER_KEYS = {"level", "levelname", "severity", "stream", "stream name"}
_NESTED_KEYS = ("jsonPayload", "record", "_source", "fields", "extra")
_TEXT_KEY = re.compile(
    r'"[@_]?(?:message|msg|log|textPayload|data|line|text|raw|content|body|event)"\s*:\s*"', re.I
)
_LIST = re.compile(r'\s*(?:\{\s*"(?:events|entries|logEvents|logs)"\s*:\s*)?\[(?=\s*\{)')


class _Keys(NamedTuple):
    text: str | None
    time: str | None
    process: str | None
    numbers: tuple[str, ...]
    """A step or a metric that a logger files beside the message."""
    is_logged: bool
    """A data set has texts too, but no time or level."""


def without_envelope(file: File) -> File | None:
    """The lines that the file's records carry. None for any other file."""
    damage: set[Note] = set()
    sample, batches = _json_records(file, damage) or _csv_records(file) or ([], list)
    keys = [_keys_of(tuple(record)) for record in sample]
    cells = [record.get(each.text or "") for record, each in zip(sample, keys, strict=True) if each.is_logged]
    texts = [cell for cell in cells if isinstance(cell, str)]
    if 2 * len(texts) <= len(sample) or any(
        role_of(name) == "loss" for each in keys for name in each.numbers
    ):
        return None
    if not any(re.search(r"\s", text) or "{" in text or "," in text or "=" in text for text in texts):
        return None  # the name of a phase or a metric
    are_pieces = any(text.endswith("\n") for text in texts) and any(
        "stream" in "".join(each) for each in sample
    )
    is_reversed = is_newest_first("".join(map(_Lines(are_pieces=False).of, sample)))

    def pieces() -> Iterator[str]:
        ordered = (batch[::-1] for batch in reversed(list(batches()))) if is_reversed else batches()
        lines = _Lines(are_pieces)
        return ("".join(map(lines.of, batch)) for batch in ordered)

    return RewrittenFile(file, pieces, damage)


class _Lines:
    def __init__(self, are_pieces: bool) -> None:
        """Docker and Kaggle keep a stream's line ends, so a record with none goes on in the next."""
        self._are_pieces = are_pieces
        self._is_open = False

    def of(self, record: Record) -> str:
        keys = _keys_of(tuple(record))
        if not isinstance(text := record.get(keys.text or ""), str):
            return ""
        prefix = _time(record[keys.time]) if keys.time else ""
        if keys.process and record[keys.process] not in (None, ""):
            process = re.sub(r"[^\w.-]+|\.0$", "", str(record[keys.process]))
            prefix += f"[rank{process}]: " if process.isdigit() else f"[pod/{process}] "
        if not self._are_pieces and not text.startswith("{"):
            text += "".join(f" | {name}={record[name]}" for name in keys.numbers)
        text = text if self._are_pieces or text.endswith("\n") else f"{text}\n"
        opening, self._is_open = "" if self._is_open else prefix, not text.endswith("\n")
        return opening + text[:-1].replace("\n", f"\n{prefix}") + text[-1:]


def _time(value: Any) -> str:
    if isinstance(value, dict):  # loguru
        value = value.get("timestamp")
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        return (
            f"{value} " if isinstance(value, str) and re.match(r"[\d/-]+[ T]\d+:\d\d:\d\d\S*$", value) else ""
        )
    if not 0 <= seconds < 1e19:
        return ""
    while seconds > 1e11:  # milliseconds or finer
        seconds /= 1000
    return f"[{seconds:.3f}s] "


@lru_cache(maxsize=256)
def _keys_of(names: tuple[str, ...]) -> _Keys:
    plain = {" ".join(words(name)): name for name in names}
    text, time, process = (
        next((plain[name] for name in known if name in plain), None)
        for known in (_TEXT_KEYS, _TIME_KEYS, _PROCESS_KEYS)
    )
    numbers = tuple(name for name in names if role_of(name) or step_doubt(name) is not None)
    return _Keys(text, time, process, numbers, bool(time or _LOGGER_KEYS.intersection(plain)))


_Records = tuple[list[Record], Callable[[], Iterable[list[Record]]]]
"""The first records, and a way to read them all."""


def _json_records(file: File, damage: set[Note]) -> _Records | None:
    head = file.head_text
    opening = _LIST.match(head)
    if not (opening or head[:100].lstrip().startswith("{")) or not _TEXT_KEY.search(head, 0, 8192):
        return None
    start = opening.end() if opening else None
    sample = chain.from_iterable(_json_batches(File.of(file.name, head.encode()), start, set()))
    return list(islice(sample, SAMPLED_RECORDS)), partial(_json_batches, file, start, damage)


def _json_batches(file: File, start: int | None, damage: set[Note]) -> Iterator[list[Record]]:
    stream = ListStream(file, start)
    for batch in stream:
        yield [_flat(record) for record in batch if isinstance(record, dict)]
    if stream.corrupt or stream.is_cut:
        damage.add(Note("damaged", "Cut or corrupt records were left out.", "warning"))


def _flat(record: Record) -> Record:
    for key in _NESTED_KEYS:
        if isinstance(record.get(key), dict):
            record = record | record[key]
    return record


def _csv_records(file: File) -> _Records | None:
    header = file.head_text[:4096].partition("\n")[0].strip()
    delimiter = max(",;\t", key=header.count)
    keys = _keys_of(tuple(header.split(delimiter)))
    if not (keys.text and keys.is_logged):
        return None
    sample = chain.from_iterable(_csv_batches(File.of(file.name, file.head), delimiter))
    return list(islice(sample, SAMPLED_RECORDS)), partial(_csv_batches, file, delimiter)


def _csv_batches(file: File, delimiter: str) -> Iterator[list[Record]]:
    lines = chain.from_iterable(
        re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", block) for block in file.blocks()
    )
    reader = csv.DictReader(lines, delimiter=delimiter, restkey="")
    try:
        while batch := list(islice(reader, _BATCH_RECORDS)):
            yield batch
    except csv.Error as error:
        raise LogError(file.name, f"line {reader.line_num}: {error}; export the log as JSON") from None
