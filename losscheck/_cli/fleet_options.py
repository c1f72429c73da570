"""The options of the commands that work through whole trees."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypedDict

import click

from losscheck._cli.options import Command
from losscheck._cli.progress import progress_bar


class Fleet(TypedDict):
    """The keyword arguments of `_fleet.each_run` and `_fleet.scan`."""

    jobs: int | None
    scheduler: str | None
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    progress: Callable[[int, int], None] | None


def fleet_options(command: Command) -> Command:
    """Passes `fleet: Fleet` to the command."""

    @click.option("--include", multiple=True, metavar="GLOB", help="In folders, read only such paths.")
    @click.option("--exclude", multiple=True, metavar="GLOB", help="In folders, pass over such paths.")
    @click.option(
        "--jobs", type=click.IntRange(1), metavar="N", help="Local processes.  [default: the cores]"
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
    @wraps(command)
    def wrapper(
        include: tuple[str, ...],
        exclude: tuple[str, ...],
        jobs: int | None,
        scheduler: str | None,
        **rest: Any,
    ) -> Any:
        with progress_bar() as progress:
            return command(
                fleet=Fleet(
                    jobs=jobs, scheduler=scheduler, include=include, exclude=exclude, progress=progress
                ),
                **rest,
            )

    return wrapper
