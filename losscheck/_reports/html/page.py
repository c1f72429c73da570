"""What the HTML pages share: the templates, the inlined plotting script, and data for it."""

from __future__ import annotations

import math
import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from losscheck._core.model import Floats
from losscheck._core.version import __version__
from losscheck._core.words import count, printable
from losscheck._reports.data.json_report import Json, strict
from losscheck._reports.view.chart import COLOURS
from losscheck._reports.view.scale import Scale
from losscheck._reports.view.window import wholes


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


def curve_json(name: str, colour: str, x: Floats, values: Floats) -> Json:
    return {"name": printable(name), "colour": colour, "x": wholes(x), "y": values_json(values)}


def values_json(values: Floats) -> list[float | str | None]:
    """Six digits are more than a chart can show, and halve the page."""
    return [float(f"{value:.6g}") if math.isfinite(value) else strict(value) for value in values.tolist()]


def scale_json(scale: Scale) -> Json:
    return {"low": scale.low, "high": scale.high, "log": scale.log}


def _with_code(text: str) -> Markup:
    """Our own sentences put commands in backticks. A browser would break a flag at its hyphens."""
    marked = re.sub(
        r"\(?(?<![\w-])--\w[\w-]*", r'<span class="flag">\g<0></span>', str(escape(printable(text)))
    )
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", marked))


def _breakable(name: str) -> Markup:
    """A long name wraps between its parts, and not inside one."""
    return Markup("<wbr>").join(re.split("(?<=[/_])", printable(name)))


def _plotly() -> Markup:
    from plotly.offline import get_plotlyjs

    return Markup(get_plotlyjs())


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(plotly=_plotly, colours=COLOURS, version=__version__, count=count)
    environment.filters.update(with_code=_with_code, breakable=_breakable)
    return environment
