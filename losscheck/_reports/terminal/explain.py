"""The rules and causes in words. `losscheck explain` and the manual's page are both made from this."""

from __future__ import annotations

import difflib
import re

import click

from losscheck._core.errors import LosscheckError
from losscheck._core.startup import immutable
from losscheck._core.words import number
from losscheck._diagnose.catalogue import remedy_text
from losscheck._diagnose.causes import CAUSES
from losscheck._rules import RULES, described


@immutable()
class Topic:
    group: str
    paragraphs: tuple[str, ...]
    settings: tuple[tuple[str, str, str], ...] = ()
    """Key, default and reason."""


def topics() -> dict[str, Topic]:
    found = {
        str(rule.name): Topic(
            "Rules", (rule.detects, f"Known false alarms: {rule.false_alarms}"), _settings(rule.name)
        )
        for rule in RULES
    }
    for cause in CAUSES:
        action, fallback = (remedy_text(name, {}, {}) for name in cause.plan)
        found[cause.name] = Topic(
            "Causes", (cause.signature, f"What to do: {action}. If that fails, {fallback}.")
        )
    about = "Set these with --set KEY=VALUE, in losscheck.toml, or under [tool.losscheck] in pyproject.toml."
    return found | {"settings": Topic("Other", ("Settings that belong to no rule.", about), _settings(""))}


def index_text() -> str:
    page, every = click.HelpFormatter(max_width=100), topics()
    for group in dict.fromkeys(topic.group for topic in every.values()):
        with page.section(group):
            page.write_dl(
                [
                    (name, re.split(r"(?<=\.) ", t.paragraphs[0])[0])
                    for name, t in every.items()
                    if t.group == group
                ]
            )
    page.write_paragraph()
    page.write_text("For one in full: losscheck explain NAME")
    return page.getvalue()


def topic_text(name: str) -> str:
    key, every = name.lower().replace("-", "_").replace(" ", "_"), topics()
    if key not in every:
        nearest = difflib.get_close_matches(key, every, n=1, cutoff=0)[0]
        raise LosscheckError(f"no rule or cause is named {name}; did you mean {nearest}?")
    page = click.HelpFormatter(max_width=100)
    with page.section(key):
        page.write_text("\n\n".join(every[key].paragraphs))
    if every[key].settings:
        with page.section("Settings"):
            page.write_dl(
                [(f"{setting} = {default}", reason) for setting, default, reason in every[key].settings]
            )
    return page.getvalue()


def manual_page() -> str:
    """docs/rules.md"""
    lines = ["# Rules and causes", "", "This page is what `losscheck explain` prints. To make it again, run"]
    lines += ["`python -m scripts.make_docs`."]
    group = None
    for name, topic in topics().items():
        lines += ["", f"## {topic.group}"] if topic.group != group else []
        group = topic.group
        lines += [
            "",
            f"### {name}",
            *(line for text in topic.paragraphs for line in ("", click.wrap_text(text, 110))),
        ]
        if topic.settings:
            lines += ["", "| Setting | Default | Why |", "|---|---|---|"]
            lines += [f"| `{key}` | {default} | {reason} |" for key, default, reason in topic.settings]
    return "\n".join(lines) + "\n"


def _settings(section: str) -> tuple[tuple[str, str, str], ...]:
    return tuple(
        (key, number(default) if isinstance(default, float) else str(default).lower(), reason)
        for key, (default, reason) in described().items()
        if key.rpartition(".")[0] == section
    )
