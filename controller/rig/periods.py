"""Counting time in periods."""

import math

QUICK = 1.0  # seconds: whatever swings, rolls or falls does so too fast to be followed at a longer period


def ticks(seconds: float | None, period: float) -> int:
    """The fewest periods that last this long."""
    return math.ceil((seconds or 0.0) / period - 1e-9)
