"""The HTTP process's line to the service."""

import asyncio
import contextlib
import itertools
import os
import threading
import time
from concurrent.futures import Future
from typing import IO, Any

from qloop.drivers.guardian.channel import Channel

FRESH = 0.1  # seconds for which an answer serves every client, so that their number costs the loop nothing
STATUS_WITHIN, CHANGE_WITHIN = 3.0, 8.0
SILENT = "the service's control process does not answer"

Answer = tuple[int, Any]  # an HTTP status and a body


class Line:
    """When it closes, however the service ended, this process ends at once and so frees its port."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.channel = Channel(incoming, outgoing)
        self._numbers = itertools.count()
        self.order: Future[Any] = Future()  # where to listen, and the setup
        self._waiting: dict[int | str, Future[Any]] = {"listen": self.order}
        self._shared: dict[tuple[str, ...], tuple[float, asyncio.Future[Answer]]] = {}  # when each question was asked
        self._last: dict[str, Any] | None = None
        threading.Thread(target=self._listen, daemon=True).start()

    def post(self, name: str, /, **arguments: Any) -> Future[Answer]:
        number = next(self._numbers)
        future = self._waiting[number] = Future()
        self.channel.send(number, name, arguments)
        return future

    async def command(self, name: str, /, **arguments: Any) -> Answer:
        answer = await _within(CHANGE_WITHIN, asyncio.wrap_future(self.post(name, **arguments)))
        self._shared.clear()
        return answer or (503, f"{SILENT}; it will make the change if it wakes")

    async def shared(self, name: str, /, **arguments: str) -> Answer:
        """Ask a question that changes nothing, unless it has just been asked."""
        asked, future = self._shared.get(key := (name, *arguments.values()), (0.0, None))
        if future is None or (future.done() and time.monotonic() - asked > FRESH):
            asked, future = self._shared[key] = time.monotonic(), asyncio.wrap_future(self.post(name, **arguments))
        return await _within(asked + STATUS_WITHIN - time.monotonic(), future) or (503, SILENT)

    async def status(self) -> dict[str, Any] | None:
        """If the service is frozen, its last status, marked as stalled, or None if it never gave one."""
        if (answer := await self.shared("status"))[0] == 200:
            self._last = dict(answer[1])
            return self._last
        return self._last and self._last | {"state": "stalled", "healthy": False, "problems": {"stalled": SILENT}}

    def _listen(self) -> None:
        with contextlib.suppress(EOFError):
            while True:
                number, *answer = self.channel.receive(None)
                self._waiting.pop(number).set_result(tuple(answer))
        os._exit(0)


async def _within(seconds: float, future: asyncio.Future[Answer]) -> Answer | None:
    if not future.done():
        await asyncio.wait([future], timeout=max(0.0, seconds))
    return future.result() if future.done() else None
