"""Lines of styled text for a terminal, with or without colour and Unicode."""

from __future__ import annotations

import textwrap

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from losscheck._core.words import printable
from losscheck._reports.view.text_canvas import Piece

VERDICT_STYLES = {"failed": "red", "unstable": "yellow", "healthy": "green", "inconclusive": "blue"}
MIN_WIDTH = 40
MAX_PROSE_WIDTH = 110
"""Longer lines are hard to read, however wide the window."""

_TO_ASCII = str.maketrans(
    {"×": "x", "–": "-", "—": "-", "−": "-", "…": "...", "→": "->", "±": "+/-", "√": "sqrt ", "≈": "~"}
    | dict(zip("─⋮◂’“”", '-:<\'""', strict=True))
)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit 1, which here means a broken run


class Screen:
    """Collects lines, then prints them at once. Text is never read as markup, and never holds an escape."""

    def __init__(self) -> None:
        self._console = _Console()
        self._segments: list[Segment] = []
        self.is_terminal = self._console.is_terminal
        self.unicode = self._console.encoding.startswith("utf")
        self.width = max(self._console.width, MIN_WIDTH)
        self.prose_width = min(self.width, MAX_PROSE_WIDTH)

    def clean(self, text: str) -> str:
        text = printable(text)
        return (
            text if self.unicode else text.translate(_TO_ASCII).encode("ascii", "backslashreplace").decode()
        )

    def line(self, *pieces: Piece) -> None:
        filled = list(pieces)
        while filled and not filled[-1][0].strip():
            filled.pop()
        for at, (text, style) in enumerate(filled, 1):
            text = self.clean(text.rstrip() if at == len(filled) else text)
            self._segments.append(Segment(text, Style.parse(style) if style else None))
        self._segments.append(Segment.line())

    def paragraph(self, text: str, style: str = "", label: Piece = ("", "")) -> None:
        """Wrapped text that hangs beside a label. Paths and flags stay whole, so that they can be copied."""
        indent = cell_len(label[0])
        room = max(self.prose_width - indent, MIN_WIDTH // 2)
        for row in textwrap.wrap(self.clean(text), room, break_long_words=False, break_on_hyphens=False):
            self.line(label, (row, style))
            label = (" " * indent, "")

    def show(self) -> None:
        self._console.print(Segments(self._segments), end="", crop=False)


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def shortened(text: str, width: int) -> str:
    """Names tend to differ at their ends, so the cut is made nearer the start."""
    if cell_len(text) <= width:
        return text
    head, tail = text[: (width - 2) // 4], text[-(width - 2 - (width - 2) // 4) :]
    while cell_len(head + tail) > width - 2:
        tail = tail[1:]
    return f"{head}..{tail}"
