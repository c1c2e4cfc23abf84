"""The page's charts, drawn from the run on disk. Neither a run's age nor the number of clients adds to the work."""

import asyncio
import time
from pathlib import Path

from pydantic_core import to_json

REST = 5  # a chart is kept for at least this many times as long as it took
SHORTEST_KEPT = {"learning": 3.0}


class Figures:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._lock = asyncio.Lock()
        self._kept: dict[str, tuple[float, bytes]] = {}

    async def get(self, which: str) -> bytes:
        """As JSON."""
        async with self._lock:
            if time.monotonic() >= self._kept.get(which, (0.0,))[0]:
                self._kept[which] = await asyncio.to_thread(self._draw, which)
            return self._kept[which][1]

    def _draw(self, which: str) -> tuple[float, bytes]:
        from qloop.controller.service.charts import draw  # numpy and all, which the first status need not wait for

        began = time.thread_time()
        body = to_json(draw(self._run, which), inf_nan_mode="null")
        return time.monotonic() + max(SHORTEST_KEPT.get(which, 0.5), REST * (time.thread_time() - began)), body
