"""Counting time in periods."""

import math


def ticks(seconds: float | None, period: float) -> int:
    """The fewest periods that last this long."""
    return math.ceil((seconds or 0.0) / period - 1e-9)
