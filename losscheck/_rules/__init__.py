"""The registry of rules."""

from __future__ import annotations

from losscheck._core.results import Event
from losscheck._rules.context import Context
from losscheck._rules.divergence import DIVERGENCE
from losscheck._rules.events import measure
from losscheck._rules.high_loss import HIGH_LOSS
from losscheck._rules.incidents import merge
from losscheck._rules.kl_spike import KL_SPIKE
from losscheck._rules.nan import NAN
from losscheck._rules.resume_jump import RESUME_JUMP
from losscheck._rules.scale_collapse import SCALE_COLLAPSE
from losscheck._rules.spike import SPIKE
from losscheck._rules.zero_loss import ZERO_LOSS

RULES = (SPIKE, DIVERGENCE, HIGH_LOSS, NAN, ZERO_LOSS, RESUME_JUMP, KL_SPIKE, SCALE_COLLAPSE)


def detect(context: Context) -> list[Event]:
    active = (rule for rule in RULES if getattr(context.settings, rule.name).enabled)
    return measure(context.run, merge(context, [found for rule in active for found in rule.find(context)]))
