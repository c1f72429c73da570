"""What every image shares: the style, and a layout that grows downward."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from losscheck._core.words import printable
from losscheck._reports.figure.axes import INK, MUTED
from losscheck._reports.view.chart import COLOURS

# The layout is in inches, from the top down: a layout engine would take longer than all the drawing.
WIDTH, LEFT, RIGHT, COLUMN_GAP, LINE_HEIGHT = 10.0, 0.95, 0.3, 0.7, 0.23
HEADLINE_CHARS = 84

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "text.color": INK,
    "axes.edgecolor": "#afb8c1",
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaeef2",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "svg.fonttype": "none",
    "savefig.dpi": 150,
}


@contextmanager
def styled() -> Iterator[None]:
    """The defaults come first, so that a user's matplotlibrc cannot hand a log's text to LaTeX."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """matplotlib reads much of its style only as it renders, which for `plot()` is in the caller's hands."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with styled():
            super().savefig(*arguments, **options)

    def save(self, path: Path) -> None:
        self.savefig(path, format=path.name.rpartition(".")[2].lower())

    def _repr_png_(self) -> bytes:
        self.savefig(stream := io.BytesIO(), format="png")
        return stream.getvalue()


class Sheet:
    """A figure that grows downward. `depth` is the inches used so far. Fill it inside `styled()`."""

    def __init__(self) -> None:
        self.figure = StyledFigure()
        self.depth = 0.2
        self._texts: list[tuple[float, float, str, dict[str, Any]]] = []
        self._boxes: list[tuple[Axes, float, float, float, float]] = []

    def write(self, text: str, left: float, chars: int, **style: Any) -> None:
        for line in textwrap.wrap(printable(text), chars):
            self.stamp(line, left, **style)
            self.depth += LINE_HEIGHT

    def headline(self, badge: str, tone: str, text: str) -> float:
        """Returns the left edge of the text, for the lines that follow it."""
        box = {"boxstyle": "round,pad=0.35", "facecolor": COLOURS[tone], "linewidth": 0}
        self.stamp(badge.upper(), 0.3, color="white", weight="bold", size=10, bbox=box)
        left = 0.52 + 0.098 * len(badge)
        self.write(text, left, HEADLINE_CHARS, size=11.5, weight="bold")
        self.depth += 0.04
        return left

    def stamp(self, text: str, left: float, **style: Any) -> None:
        self._texts.append((left, self.depth + LINE_HEIGHT / 2, text, style))

    def row(self, height: float, filled: int = 1, columns: int = 1) -> list[Axes]:
        width = column_width(columns)
        row = [self.figure.add_axes((0, 0, 1, 1)) for _ in range(filled)]
        for column, axes in enumerate(row):
            self._boxes.append((axes, LEFT + column * (width + COLUMN_GAP), self.depth, width, height))
        self.depth += height
        return row

    def finish(self) -> StyledFigure:
        total = self.depth
        self.figure.set_size_inches(WIDTH, total)
        for left, top, text, style in self._texts:
            self.figure.text(left / WIDTH, 1 - top / total, text, va="center", **style)
        for axes, left, top, width, height in self._boxes:
            axes.set_position((left / WIDTH, 1 - (top + height) / total, width / WIDTH, height / total))
        return self.figure


def column_width(columns: int) -> float:
    return (WIDTH - LEFT - RIGHT - COLUMN_GAP * (columns - 1)) / columns
