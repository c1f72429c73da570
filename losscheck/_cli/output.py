"""Writing the files that the user asks for, without ever harming one of theirs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from losscheck._core.errors import LogError, LosscheckError
from losscheck._core.options import ReadOptions


@contextmanager
def writing(path: str, inputs: Iterable[str]) -> Iterator[Path]:
    """A path to write to, with the same suffix. It replaces `path` only when the writing succeeds."""
    target = Path(path)
    try:
        if target.exists() and any(os.path.exists(given) and target.samefile(given) for given in inputs):
            raise LosscheckError(f"{path}: this is a log being read; choose another name for the output")
        if target.exists() and not target.is_file():  # such as /dev/stdout, which must not be replaced
            yield target
            return
        if target.exists() and _is_a_log(path):
            raise LosscheckError(
                f"{path}: this file holds a training log; choose another name for the output"
            )
        target = target.resolve()
        draft = target.with_name(f".{os.getpid()}.{target.name}")
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise LosscheckError(f"{path}: cannot write it: {cause}; choose another path") from error


def _is_a_log(path: str) -> bool:
    """A forgotten output name makes the first log of a glob the output. Our own outputs may be replaced."""
    from losscheck._readers import read_file
    from losscheck._runs.normalize import normalize
    from losscheck._storage.files import File

    file = File.local(path)
    if file.head.lstrip().startswith((b"<", b"%PDF")):
        return False
    try:
        logs = [log for log in read_file(file, ReadOptions()) if log.format != "losscheck-table"]
        return any(normalize(log, path, ReadOptions()) for log in logs)
    except LogError:
        return False


@contextmanager
def writing_text(path: str | None, inputs: Iterable[str]) -> Iterator[TextIO]:
    """A stream to `path`, or standard output where there is none."""
    if path is None or path == "-":
        yield sys.stdout
        return
    with (
        writing(path, inputs) as draft,
        draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
    ):
        yield stream
