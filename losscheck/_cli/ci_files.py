"""The files that CI services read, as `analyze` and `scan` save them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from losscheck._cli.gate import exit_status, level_of
from losscheck._cli.options import bundle
from losscheck._cli.output import OutputPath, writing_text
from losscheck._core.errors import LosscheckError

if TYPE_CHECKING:
    from losscheck._core.results import Report, Skipped, Summary


def _file(ctx: click.Context, param: click.Parameter, path: str | None) -> str | None:
    if path == "-":
        raise LosscheckError(f"--{param.name} writes a file; give it a name")
    return path


ci_options = bundle(
    click.option(
        "--junit",
        type=OutputPath(".xml"),
        metavar="FILE",
        callback=_file,
        help="Also save JUnit XML, for CI.",
    ),
    click.option(
        "--sarif", type=OutputPath(".sarif"), metavar="FILE", callback=_file, help="Also save SARIF, for CI."
    ),
)


def write_ci_files(
    junit: str | None,
    sarif: str | None,
    runs: Sequence[Report | Summary],
    skipped: Sequence[Skipped],
    fail_on: str | None,
    inputs: Sequence[str],
) -> None:
    """A run is a failed test where it reaches `fail_on`, or without that where it failed."""
    if junit is not None:
        from losscheck._reports.data.junit import junit_xml

        failing = [exit_status([level_of(run)], (), fail_on or "failed") == 1 for run in runs]
        with writing_text(junit, inputs) as stream:
            stream.write(junit_xml(runs, failing, skipped))
    if sarif is not None:
        from losscheck._reports.data.sarif import sarif_json

        with writing_text(sarif, inputs) as stream:
            stream.write(sarif_json(runs, skipped) + "\n")
