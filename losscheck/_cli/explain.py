from __future__ import annotations

import click
from click.shell_completion import CompletionItem


def _complete(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    from losscheck._reports.terminal.explain import topics

    return [CompletionItem(name) for name in topics() if name.startswith(typed)]


@click.command()
@click.argument("name", required=False, shell_complete=_complete)
def explain(name: str | None) -> None:
    """Explain an event, a cause or a warning, or list them all.

    \b
    Examples:
      losscheck explain
      losscheck explain spike
      losscheck explain masked_nan
    """
    from losscheck._reports.terminal.explain import index_text, topic_text

    click.echo(topic_text(name) if name else index_text(), nl=False)
