"""Console output without what only a terminal understands."""

import re

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)")
_BACKSPACES = re.compile("\b+")


def without_escapes(text: str) -> str:
    """Drop colours and cursor moves. Backspaces start a redraw, as a carriage return does."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as a log pasted from a web page has
    if "\x1b" in text:
        text = _ESCAPE.sub("", text)
    return _BACKSPACES.sub("\r", text) if "\b" in text else text
