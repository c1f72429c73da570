"""Lines of styled text for a terminal, with or without colour and Unicode."""

from __future__ import annotations

import os
import shutil
import sys
import textwrap

import click
from rich.cells import cell_len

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


class Screen:
    """Collects lines, then prints them at once. Text is never read as markup, and never holds an escape."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self.is_terminal = bool(os.getenv("FORCE_COLOR")) or sys.stdout.isatty()
        self._has_colour = self.is_terminal and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
        self.unicode = (sys.stdout.encoding or "utf-8").lower().startswith("utf")
        self.width = max(shutil.get_terminal_size().columns, MIN_WIDTH)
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
            self._pieces.append(_styled(text, style) if style and self._has_colour else text)
        self._pieces.append("\n")

    def paragraph(self, text: str, style: str = "", label: Piece = ("", "")) -> None:
        """Wrapped text that hangs beside a label. Paths and flags stay whole, so that they can be copied."""
        indent = cell_len(label[0])
        room = max(self.prose_width - indent, MIN_WIDTH // 2)
        for row in textwrap.wrap(self.clean(text), room, break_long_words=False, break_on_hyphens=False):
            self.line(label, (row, style))
            label = (" " * indent, "")

    def show(self) -> None:
        click.echo("".join(self._pieces), nl=False, color=self._has_colour)


def _styled(text: str, style: str) -> str:
    """A style is a colour, "bold" or "dim", or several of them."""
    words = style.split()
    colour = next((word for word in words if word not in ("bold", "dim")), None)
    return click.style(text, fg=colour, bold="bold" in words or None, dim="dim" in words or None)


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
