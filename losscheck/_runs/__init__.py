"""From paths to runs: finds the logs, reads them, and gives each training once."""

from __future__ import annotations

from collections.abc import Sequence

from losscheck._core.errors import LosscheckError
from losscheck._core.model import Run
from losscheck._core.options import ReadOptions
from losscheck._core.results import Skipped
from losscheck._runs.collect import harvest, settle
from losscheck._runs.find import discover
from losscheck._runs.join import joined
from losscheck._storage.sources import redact

__all__ = ["load", "redact"]


def load(paths: Sequence[str], options: ReadOptions, join: bool = False) -> tuple[list[Run], list[Skipped]]:
    """The runs in `paths`, and the logs inside folders that could not be read.

    Raises `LogError` for an unreadable file that is named directly, and when there is no run at all.
    """
    if not paths:
        raise LosscheckError("no path was given; name a log or a folder")
    if join and len(paths) > 1:
        return joined(paths, options)
    results = settle(
        paths, discover(paths), options, lambda groups: (harvest(one, options, _itself) for one in groups)
    )
    runs = [result for result in results if isinstance(result, Run)]
    return runs, [result for result in results if isinstance(result, Skipped)]


def _itself(run: Run) -> Run:
    return run
