"""The progress bar, on standard error."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

QUIET_SECONDS = 1.0
"""Work that ends sooner needs no progress bar."""
REDRAW_SECONDS = 0.1
BAR_COLUMNS = 30


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    """A function to tell how much is done, and of how much. None where no terminal would show it."""
    bar = _Bar()
    try:
        yield bar.draw if sys.stderr.isatty() else None
    finally:
        bar.erase()


class _Bar:
    """Drawn by the caller, as a thread that drew it would make forking the workers unsafe."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._due = self._began + QUIET_SECONDS
        self._width = 0

    def draw(self, done: int, total: int) -> None:
        now = time.monotonic()
        if done >= total:
            self.erase()
        elif done and now >= self._due:
            self._due = now + REDRAW_SECONDS
            left = round((now - self._began) * (total - done) / done)
            bar = ("#" * (BAR_COLUMNS * done // total)).ljust(BAR_COLUMNS, "-")
            line = f"Reading [{bar}] {100 * done // total:2}%  {left // 60}:{left % 60:02} left"
            click.echo(f"\r{line.ljust(self._width)}", err=True, nl=False)
            self._width = max(self._width, len(line))

    def erase(self) -> None:
        if self._width:
            click.echo(f"\r{' ' * self._width}\r", err=True, nl=False)
        self._width = 0
