"""Whether the loop is alive, and how punctual it is."""

import time
from bisect import bisect_left
from itertools import accumulate
from typing import Any

from qloop.controller.runtime.loop import Loop

STALL = 5.0  # seconds without a sign of life; a waiting loop gives ten a second, whatever its period
SLOW_STALL = 120.0  # while connecting or resetting, and on a virtual clock, where planning is done between ticks
BOUNDS = [ms / 1000 for ms in (0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 10, 25, 100, 500, 2500)]


class Vitals:
    def __init__(self) -> None:
        self.started = self._beat = time.monotonic()
        self._counts = [0] * (len(BOUNDS) + 1)
        self._sum = 0.0

    def beat(self) -> None:
        self._beat = time.monotonic()

    def tick(self, lateness: float) -> None:
        self._counts[bisect_left(BOUNDS, lateness)] += 1
        self._sum += lateness

    def stalled(self, loop: Loop | None) -> bool:
        slow = loop is None or not loop.ticks or loop.step.ended or loop.device.clock.virtual
        return time.monotonic() - self._beat > (SLOW_STALL if slow else STALL)

    def lateness(self) -> dict[str, Any]:
        """A histogram: how many ticks were at most so many seconds late. The last count is of all."""
        return {"bounds": BOUNDS, "counts": list(accumulate(self._counts)), "sum": self._sum}
