"""Answers that are drawn from the run on disk. Clients that ask the same share the work."""

import asyncio
import time
from collections.abc import Callable, Hashable

from pydantic_core import to_json

REST = 3  # an answer is kept for at least this many times as long as it took


class Kept:
    """Calls `draw`, one call at a time and off the event loop, and keeps each result for at least so many seconds."""

    def __init__(self, draw: Callable[..., object], seconds: float) -> None:
        self._draw, self._seconds = draw, seconds
        self._lock = asyncio.Lock()
        self._kept: dict[Hashable, tuple[float, bytes]] = {}

    async def get(self, *arguments: Hashable) -> bytes:
        """As JSON."""
        async with self._lock:
            self._kept = {key: it for key, it in self._kept.items() if time.monotonic() < it[0]}
            if arguments not in self._kept:
                self._kept[arguments] = await asyncio.to_thread(self._answer, *arguments)
            return self._kept[arguments][1]

    def _answer(self, *arguments: Hashable) -> tuple[float, bytes]:
        began = time.thread_time()
        body = to_json(self._draw(*arguments), inf_nan_mode="null")
        return time.monotonic() + max(self._seconds, REST * (time.thread_time() - began)), body
