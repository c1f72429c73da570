"""What stands around the lines that a training printed: records, prefixes, terminal codes, another order."""

from __future__ import annotations

from dataclasses import replace

from losscheck._core.model import Log
from losscheck._readers.wrappers.envelopes import without_envelope
from losscheck._readers.wrappers.order import is_newest_first, reversed_lines
from losscheck._storage.files import File


def printed_lines(file: File) -> File:
    """The lines as they were printed, oldest first. That is the file itself, unless a tool exported them."""
    if lines := without_envelope(file):
        return lines
    return reversed_lines(file) if is_newest_first(file.head_text) else file


def without_line_numbers(log: Log) -> Log:
    """For a log that was read from rearranged text, whose lines are not those of the user's file."""
    series = {name: replace(one, line=None) for name, one in log.series.items()}
    return replace(log, series=series, marks=tuple(replace(mark, line=None) for mark in log.marks))
