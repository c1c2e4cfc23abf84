"""A virtual board: the device's end of the wire protocol on a pty or a socket, with faults on demand."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Self

from qloop.drivers.clock import RealClock
from qloop.drivers.precision import Stopwatch
from qloop.sim.connectors import Connector, Pty, Tcp
from qloop.sim.faults import Faults, due
from qloop.sim.responder import PlantResponder

TICK = 0.02  # the longest that the plant and the outputs' expiry go unattended, in seconds
_NO_FAULTS = Faults()


class VirtualBoard:
    """`with` runs it on a thread; `serve` runs it on the caller's. Hosts open `port`.

    Any thread may read `outputs`, change `faults`, and call `reboot`, `unplug` and `stop`.
    """

    def __init__(
        self, responder: PlantResponder, faults: Faults, seed: int = 0, link: Path | None = None, tcp: int | None = None
    ) -> None:
        self.faults, self.plant = faults, responder.device.plant
        self.replies = 0
        self._responder, self._link, self._tcp = responder, link, tcp
        self._realtime = responder.mode != "stepped"
        self._chance = random.Random(seed)
        self._errands: deque[Callable[[], None]] = deque()
        self._stopping = False
        self._failure: Exception | None = None
        self._held: list[tuple[int, bytes]] = []  # late replies, each with the reply that it will precede
        self._readings: list[float] = []
        self._rounds = self._opened = 0
        self._awake_at = self._back_at = 0.0
        self._booted = time.monotonic() - faults.uptime
        responder.shown = self._show
        if self._realtime:
            responder.device.advance(1)  # a plant's first step may be slow, with imports; have it before any host
        self._stopwatch = Stopwatch(RealClock())
        self._connector: Connector | None = self._plug()

    @property
    def outputs(self) -> dict[str, float]:
        """What the board applies now."""
        return dict(self._responder.device.outputs)

    def reboot(self) -> None:
        self._errands.append(self._boot)

    def unplug(self, seconds: float = float("inf")) -> None:
        """Lose the port and power for so long. Only a `link` or a TCP port keeps its name."""
        self._errands.append(lambda: self._pull(seconds))

    def stop(self) -> None:
        self._stopping = True

    def serve(self, changed: Callable[[dict[str, float]], object] | None = None) -> None:
        """Run until `stop`, or until the plant fails. `changed` hears the outputs whenever they change."""
        told = None
        try:
            while not self._stopping:
                self._turn()
                if changed and told != (outputs := self.outputs):
                    changed(told := outputs)
        finally:
            self._pull(float("inf"))

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self._serve_aside, name="qloop board", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _serve_aside(self) -> None:
        try:
            self.serve()
        except Exception as error:
            self._failure = error

    @property
    def _active(self) -> Faults:
        return self.faults if self.replies >= self.faults.after else _NO_FAULTS

    def _turn(self) -> None:
        connector, faults, data = self._connector, self._active, b""
        if connector and not faults.stall:
            data = connector.receive(0.001 if faults.flood else TICK)
        else:
            time.sleep(TICK)
        if self._realtime:
            self._responder.device.advance(self._stopwatch.lap())
        while self._errands:
            self._errands.popleft()()
        connector, faults = self._connector, self._active  # either may have changed during the wait
        if connector and connector.opened != self._opened:
            self._opened = connector.opened
            if self.faults.deaf:
                self._boot()
        now = time.monotonic()
        if data and now < self._awake_at and self.faults.bootloader:
            self._boot()
        if not connector or faults.stall or now < self._awake_at:
            data = b""
            if not connector and now >= self._back_at:
                self._connector = self._plug()
                self._boot()
        elif faults.flood or faults.impostor:
            connector.send(b"23.4 " * 50 if faults.flood else b"ok T:21.3 /0.0\r\n" * data.count(b"\n"))
            data = b""
        millis = int((now - self._booted) * 1000) & 0xFFFFFFFF
        for reply in self._responder.feed(faults.garble(data, self._chance), millis):
            self._send(reply, faults)

    def _send(self, reply: bytes, faults: Faults) -> None:
        self.replies = count = self.replies + 1
        if due(faults.truncate, count):
            reply = reply[: len(reply) // 2]
        if due(faults.late, count):
            self._held.append((count + 2, reply))
            reply = b""
        if self._held and self._held[0][0] <= count:
            reply = self._held.pop(0)[1] + reply
        if due(faults.junk, count):
            reply = b"debug: 23.5\r\n" + self._chance.randbytes(8) + reply
        if faults.latency:
            time.sleep(faults.latency)
        if self._connector:
            self._connector.send(faults.garble(reply, self._chance))
        if due(faults.reboot, count):
            self._boot()
        if due(faults.unplug, count):
            self._pull(faults.away)

    def _show(self, readings: list[float]) -> list[float]:
        self._rounds += 1
        self._readings = self._active.falsify(readings, self._readings, self._rounds)
        return self._readings

    def _boot(self) -> None:
        self._responder.restart()
        self._booted = time.monotonic()
        self._awake_at = self._booted + self.faults.deaf

    def _plug(self) -> Connector:
        connector = Pty(self._link) if self._tcp is None else Tcp(self._tcp)
        if isinstance(connector, Tcp):
            self._tcp = connector.number
        self.port, self._opened = connector.port, 0
        return connector

    def _pull(self, seconds: float) -> None:
        self._responder.restart()
        if self._connector:
            self._connector.close()
        self._connector, self._back_at = None, time.monotonic() + seconds
