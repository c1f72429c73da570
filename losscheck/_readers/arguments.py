"""Facts from a run's settings, as trackers keep them. The names are those of the Hugging Face Trainer."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

from losscheck._core.model import Facts


def parse_value(text: str | bytes) -> object:
    """JSON with every number a float. None where it is not JSON."""
    try:
        return json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        return None


def facts_from_arguments(framework: str | None, arguments: Mapping[str, object]) -> Facts:
    def positive(name: str) -> float | None:
        value = arguments.get(name)
        return value if isinstance(value, float) and 0 < value < math.inf else None

    # Below 1, `save_steps` is a share of the run.
    saves_by_step = arguments.get("save_strategy") == "steps" and (positive("save_steps") or 0) >= 1
    optimizer = arguments.get("optim")
    return Facts(
        framework=framework or ("transformers" if "logging_nan_inf_filter" in arguments else None),
        planned_steps=positive("max_steps"),
        save_steps=positive("save_steps") if saves_by_step else None,
        optimizer=optimizer if isinstance(optimizer, str) else None,
        precision=next((name for name in ("bf16", "fp16") if arguments.get(name) is True), None),
        clip_norm=positive("max_grad_norm"),
        learning_rate=positive("learning_rate"),
    )
