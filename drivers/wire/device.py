"""The driver for boards that speak qloop's own protocol."""

import contextlib
import os
import time
from collections.abc import Mapping

from qloop.drivers.clock import RealClock, VirtualClock
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, InputError
from qloop.drivers.firmware.qloop_board.codec import LONGEST_BODY, VERSION, field
from qloop.drivers.precision import Stopwatch
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.transport.port import Port, is_pty
from qloop.drivers.wire.handshake import REFLASH, Greeting, greet
from qloop.drivers.wire.link import Link, Refused, Silence

ROOM = LONGEST_BODY - 3  # for the fields of a request
BOOT_SECONDS = 2.0
_KINDS = {"real": "", "sim": ", virtual", "stepped": ", virtual and stepped"}


class SerialDevice(Device):
    """`identity`, `sensor_names` and `actuator_names` describe the board, which may have more signals than the rig."""

    takes_shares = True

    def __init__(self, spec: DeviceSpec) -> None:
        if spec.options.port is None:
            raise InputError("device.port: name the board's port, or give --port")
        self._spec, self._name = spec, spec.options.port
        self._failure: str | None = None
        self._board = board = self._connect(self._open())
        self.identity = f"{board.name} (qloop protocol {VERSION}{_KINDS[board.mode]})"
        self.sensor_names, self.actuator_names = board.sensors, tuple(board.safe)
        self.simulated, self._stepped = board.mode != "real", board.mode == "stepped"
        self.clock = VirtualClock() if self._stepped else RealClock()
        self._stopwatch = Stopwatch(self.clock)
        self._sensors = sorted((board.sensors.index(name), name) for name in spec.sensors)
        self._actuators = sorted((self.actuator_names.index(name), name) for name in spec.actuators)
        self._pardons = not self._stepped  # a stepped board has no limits
        self._lingers = any(it.window for it in spec.actuators.values())
        self._held: list[bytes] = []  # the requests that set the present outputs

    @property
    def boot_id(self) -> int:
        return self._board.boot_id

    def reset(self) -> None:
        self._stopwatch.restart()
        self._held = []
        try:
            self._ask(b"Z")
        except Glitch:  # there is no step to spoil yet
            self._ask(b"Z")

    def act(self, outputs: Mapping[str, float]) -> None:
        pages, cursor = [b""], 0
        for index, name in self._actuators:
            value = field(outputs[name])
            jump = b"" if index == cursor else b" @%d" % index
            if len(pages[-1]) + len(jump) + len(value) > ROOM:
                pages.append(b" @%d" % index + value)
            else:
                pages[-1] += jump + value
            cursor = index + 1
        if elapsed := self._elapsed():
            self._ask(b"K", elapsed)
        self._held = pages
        for page in pages:
            self._ask(b"S", page)

    def observe(self) -> Mapping[str, float]:
        link, readings = self.link, {}
        retries = link.retries
        first, page = 0, self._ask(b"R", self._elapsed())
        asked = link.sent
        try:
            for index, name in self._sensors:
                if index - first >= len(page):
                    first, page = index, self._ask(b"R", b" %d" % index)
                readings[name] = float(page[index - first])
        except (ValueError, IndexError):
            raise self._fail(f"the board on {self._name} sent no number for {name}; {REFLASH}") from None
        if link.retries > retries and not self._stepped and time.monotonic() - asked > self._spec.period / 2:
            raise Glitch("the readings came over half a period late; check the cable, or lengthen the period")
        return readings

    def keep_alive(self) -> None:
        if time.monotonic() - self.link.sent > self._spec.options.expiry / 5:
            self._ask(b"K")

    def push_back(self) -> None:
        if self._pardons:
            try:
                self._ask(b"P")
            except Refused:  # its firmware is older, and holds the outputs safe until the reading is back inside
                self._pardons = False

    def halt(self) -> None:
        if self._lingers:
            self._ask(b"X")

    def close(self) -> None:
        if self.link.port.is_open:
            self.link.within = 0.3
            with contextlib.suppress(DeviceError):
                self.link.ask(b"X")
        self._fail(f"{self._name} is closed")

    def _elapsed(self) -> bytes:
        """The field that tells a stepped board how much time to let pass."""
        elapsed = self._stepped and self._stopwatch.lap()
        return b" +%d" % elapsed if elapsed else b""

    def _connect(self, port: Port) -> Greeting:
        self.link = Link(port)
        try:
            board = self._greet()
        except BaseException:
            self.link.port.close()
            raise
        if board.mode == "stepped":  # it answers in microseconds, unless its plant is slow to compute
            self.link.shortest_wait, self.link.within = 0.001, 10.0
        return board

    def _greet(self) -> Greeting:
        try:
            return greet(self.link, self._spec)
        except Silence as silence:
            if silence.heard or "://" in self._name or is_pty(os.path.realpath(self._name)):
                raise
        # A Mega's bootloader does not start the sketch while bytes keep coming: reboot it again, and keep quiet.
        self.link.port.close()
        self.link = Link(self._open())
        time.sleep(BOOT_SECONDS)
        return greet(self.link, self._spec, within=1.0)  # a DHT22 keeps the sketch from answering for a second

    def _open(self) -> Port:
        return Port(self._name, self._spec.options.baud, lock="strict")

    def _ask(self, kind: bytes, fields: bytes = b"") -> list[bytes]:
        if self._failure:
            raise DeviceError(self._failure)
        try:
            return self.link.ask(kind, fields)
        except Refused as refusal:
            if refusal.reason != "expired" or not self._stepped:
                raise self._explain(refusal) from None
        except Silence as silence:
            with contextlib.suppress(DeviceError):
                self.link.within = 0.0
                self.link.ask(b"X")  # it may hear us though we do not hear it
            raise self._fail(str(silence)) from None
        except DeviceError as loss:
            raise self._rejoin(loss) from None
        # The host paused, but a stepped board's plant stood still meanwhile: with its outputs back, nothing is lost.
        for page in self._held:
            self._ask(b"S", page)
        return self._ask(kind, fields)

    def _explain(self, refusal: Refused) -> DeviceError:
        self._held = []
        match refusal.reason:
            case "boot":
                return self._resume(self.link.port, "the board rebooted; if that recurs, check its power supply")
            case "expired":
                return Glitch(f"the outputs expired: the board heard nothing for {self._spec.options.expiry:g} s")
            case "limit":
                return Glitch("the board made its outputs safe: a reading is past a limit in its firmware, or is NaN")
            case "range":
                return DeviceError(f"an output is outside the levels that the board was flashed with; {REFLASH}")
        return refusal

    def _rejoin(self, loss: DeviceError) -> DeviceError:
        """Wait for a lost port to come back, perhaps as another path behind the same name."""
        # A pty never comes back: whatever takes its number next belongs to someone else.
        deadline = time.monotonic() + (0 if is_pty(self._name) else self._spec.options.reconnect_within)
        pause = 0.05
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(2 * pause, 1.0)
            with contextlib.suppress(DeviceError):
                return self._resume(self._open(), f"{self._name} was lost and has come back")
        return self._fail(str(loss))

    def _resume(self, port: Port, cause: str) -> DeviceError:
        self._held = []
        try:
            board = self._connect(port)
        except DeviceError as error:
            return self._fail(str(error))
        if board != self._board:
            return self._fail(f"another board, '{board.name}', has taken the place of the one on {self._name}")
        before, self._board = self._board, board
        counted = [name for name, it in self._spec.sensors.items() if it.counts_position]
        if counted and board.boot_id != before.boot_id:
            return self._fail(
                f"{cause}. The encoder of {counted[0]} has lost its count: "
                "let the device rest at its `start`, reset the board, and run again"
            )
        return Glitch(f"{cause} (boot id {before.boot_id}, now {board.boot_id})")

    def _fail(self, cause: str) -> DeviceError:
        self.link.port.close()
        self._failure = self._failure or cause
        return DeviceError(cause)
