"""The functions that Python programs and notebooks may rely on."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from losscheck import _analysis, _fleet, _runs
from losscheck._checkpoints.inspect import inspected
from losscheck._config import changed
from losscheck._core.errors import LosscheckError
from losscheck._core.model import Run
from losscheck._core.options import ReadOptions
from losscheck._core.results import Report, Scan
from losscheck._core.settings import Settings
from losscheck._runs.memory import runs_in_memory
from losscheck._runs.normalize import with_loss

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from losscheck._reports.view.report import AnalysisView

PathLike: TypeAlias = "str | os.PathLike[str]"


def load(
    path: PathLike | Sequence[PathLike],
    *,
    join: bool = False,
    format: str | None = None,
    metric: str | None = None,
    run: str | None = None,
    pattern: str | None = None,
) -> list[Run]:
    """The runs in a file, a folder or a URL, or in several. Each has its dataframe as `frame`.

    The keywords are the command line's flags. A log inside a folder that cannot be read gives a warning.
    """
    runs, skipped = _runs.load(_paths(path), ReadOptions(format, metric, pattern, run), join)
    for log in skipped:
        warnings.warn(f"skipped {log.path}: {log.reason}", stacklevel=2)
    return inspected(runs)


def analyze(
    source: PathLike | Run | pd.DataFrame | Iterable[float],
    *,
    metric: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Report:
    """Judge one run: a path, a `Run` from `load`, a dataframe, or a plain sequence of losses.

    `settings` takes the keys of --set, such as {"sensitivity": "high", "spike.rise": 0.2}.
    """
    given: list[Any] = source if isinstance(source, list) else [source]
    if given and all(isinstance(each, Run) for each in given):
        runs = given if metric is None else [with_loss(run, metric) for run in given]
    elif isinstance(source, str | os.PathLike):
        runs = load(source, metric=metric)
    else:
        runs = runs_in_memory(source, ReadOptions(metric=metric))
    if len(runs) > 1:
        names = ", ".join(run.name for run in runs[:3])
        raise LosscheckError(f"there are {len(runs)} runs ({names}...); pass one from load(), or use scan()")
    return _analysis.analyze(runs[0], _settings(settings))


def scan(
    path: PathLike | Sequence[PathLike], *, settings: Mapping[str, Any] | None = None, jobs: int | None = 1
) -> Scan:
    """Judge every run under the paths, worst first. `jobs=None` uses the local cores."""
    return _fleet.scan(_paths(path), ReadOptions(), _settings(settings), jobs=jobs)


def show(result: Report | Scan) -> None:
    """Print a report or a scan, as the command line does."""
    from losscheck._reports.terminal.analysis import print_analysis
    from losscheck._reports.terminal.scan import print_scan

    if isinstance(result, Scan):
        print_scan(result)
    else:
        print_analysis(_view(result))


def plot(report: Report) -> Figure:
    """The figure that `losscheck analyze --plot` saves."""
    from losscheck._reports.figure.analysis import draw_figure

    return draw_figure(_view(report))


def _view(given: object) -> AnalysisView:
    from losscheck._reports.view.report import AnalysisView

    if not isinstance(given, Report):
        raise LosscheckError(f"cannot draw a {type(given).__name__}; pass what analyze() gives")
    return AnalysisView([given])


def _paths(path: PathLike | Sequence[PathLike]) -> list[str]:
    return [os.fspath(each) for each in ([path] if isinstance(path, str | os.PathLike) else path)]


def _settings(values: Mapping[str, Any] | None) -> Settings:
    return changed(Settings(), values or {}, "settings")
