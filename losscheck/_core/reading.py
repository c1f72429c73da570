"""The old names of `options`."""

from losscheck._core.options import WINDOW_AFTER, WINDOW_BEFORE, ReadOptions

Reading = ReadOptions
__all__ = ["WINDOW_AFTER", "WINDOW_BEFORE", "Reading"]
