"""What is worth knowing about a run, and changes no verdict."""

from __future__ import annotations

from collections.abc import Sequence

from losscheck._core.model import Note
from losscheck._core.results import Event
from losscheck._notes.reassurances import REASSURANCES
from losscheck._notes.stalls import find_stalls
from losscheck._notes.warnings import WARNINGS
from losscheck._rules import rule_of
from losscheck._rules.context import Context


def find_notes(context: Context, events: Sequence[Event]) -> list[Note]:
    events = [event for event in events if rule_of(event).shape != "end"]  # a crash hides no other trouble
    found = (check(context, events) for check in (*WARNINGS, *REASSURANCES))
    return [*find_stalls(context, events), *filter(None, found), *context.reassurances]
