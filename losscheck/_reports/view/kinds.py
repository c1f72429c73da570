"""All that the views need to know about each kind of event. No other view names a kind."""

from __future__ import annotations

import math
from dataclasses import dataclass

from losscheck._core.model import Role
from losscheck._core.results import Event, EventKind, Summary


@dataclass(frozen=True)
class KindTraits:
    name: str
    happened: str
    """A clause, with {at} for "at step 410"."""
    from_the_start: str | None = None
    """The clause for an event that begins at the first point, where `happened` would imply a change."""
    open_name: str | None = None
    """What to call it while a growing log cannot yet tell whether it will last."""
    account: str | None = None
    """Said in place of how far the loss moved."""
    is_flat: bool = False
    """Its points are all alike, so a close-up needs only the first."""
    is_nan: bool = False
    charts: Role | None = None
    """A metric that shows it better than the loss does."""


_KINDS: dict[EventKind, KindTraits] = {
    "spike": KindTraits("spike", "the loss spiked {at}"),
    "divergence": KindTraits("divergence", "the loss diverged {at}", open_name="rise"),
    "high_loss": KindTraits(
        "high loss", "the loss was far too high {at}", "the loss was far too high from the start"
    ),
    "nan": KindTraits(
        "NaN", "the loss became NaN {at}", "the loss was NaN from the start", is_flat=True, is_nan=True
    ),
    "zero_loss": KindTraits(
        "zero loss",
        "the loss dropped to exactly 0 {at}",
        "the loss was exactly 0 from the start",
        is_flat=True,
    ),
    "resume_jump": KindTraits("resume jump", "the loss jumped on resuming {at}"),
    "kl_spike": KindTraits("KL spike", "the KL left its range {at}"),
    "scale_collapse": KindTraits(
        "loss scale collapse",
        "the loss scale collapsed {at}",
        account="The loss need not show it, as a step that overflows is skipped.",
        charts="loss_scale",
    ),
}


def traits(event: Event) -> KindTraits:
    return _KINDS[event.kind]


def event_name(event: Event) -> str:
    return "inf" if traits(event).is_nan and math.isinf(event.peak) else traits(event).name


def what_happened(event: Event, at: str) -> str:
    kind = traits(event)
    clause = (event.start_index == 0 and kind.from_the_start) or kind.happened.format(at=at)
    return clause.replace("NaN", "infinite") if math.isinf(event.peak) else clause


def nan_unlogged(event: Event, summary: Summary) -> bool:
    """Whether this NaN is known only from a message or a missing field, and so came after the last point."""
    return traits(event).is_nan and not summary.loss.nonfinite
