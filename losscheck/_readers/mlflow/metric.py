"""A metric as both stores keep it."""

import numpy as np

from losscheck._core.model import Floats, Ints, Series


def metric(name: str, order: Ints, milliseconds: Floats, value: Floats, step: Floats) -> Series:
    # `log_metric` stores step 0 where the caller gave none.
    has_steps = len(step) == 1 or step.any()
    return Series(name, order, step if has_steps else np.full(len(step), np.nan), value, milliseconds / 1000)
