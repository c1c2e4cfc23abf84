"""Answers the host's requests, and makes the outputs safe when the host or a limit says so. It does no I/O."""

from .codec import LONGEST_BODY, VERSION, Lines, decode, encode, field

TYPE_CHECKING = False  # MicroPython has no typing module
if TYPE_CHECKING:
    from collections.abc import Callable

WRAP = 0x3FFFFFFF  # differences of milliseconds are taken modulo the shortest counter that any port has
WATCH_EVERY = 100  # milliseconds between looks at the limits
SURE = 3  # looks in a row, so that one false reading cuts nothing
WIDEST = 14  # bytes of a number's field


class Actuator:
    """Values from `low` to `high` are accepted."""

    def __init__(self, name: str, safe: float, low: float, high: float) -> None:
        self.name, self.safe, self.low, self.high = name, safe, low, high
        self.value = safe


class Limit:
    """A maximum (`sign` 1) or minimum (-1) of the sensor with this index. One that `waits` arms once it is met."""

    def __init__(self, sensor: int, sign: int, value: float, margin: float, waits: bool) -> None:
        self.sensor, self.sign, self.value, self.margin, self.waits = sensor, sign, value, margin, waits
        self.armed = not waits
        self.slack = 0.0  # how far a pardon has moved it out


class Refusal(Exception):
    """The request is not carried out. The argument is the reason, as the reply gives it."""


class Responder:
    """Call `poll` all the time, and `feed` with whatever arrives. Times are milliseconds that may wrap.

    `read(index)` gives a sensor's reading and `write(index, value)` drives an actuator. A reading past its limit by
    less than the margin is left to the host for `patience` looks: it must see a crossing to learn to avoid it.
    """

    mode = "real"

    def __init__(
        self,
        name: str,
        sensors: list[str],
        actuators: list[Actuator],
        limits: list[Limit],
        patience: int,
        read: "Callable[[int], float]",
        write: "Callable[[int, float], None]",
    ) -> None:
        self.name, self.sensors, self.actuators = name, sensors, actuators
        self._limits, self._patience, self._read, self._write = limits, patience, read, write
        self.restart()

    def restart(self) -> None:
        """Be as after a boot."""
        self.boot_id = 0  # none until the first hello
        self._lines = Lines()
        self._request = self._reply = self._fault = b""
        self._sequence = self._expiry = self._heard = self._watched = self._past = self._far = 0
        self.make_safe()
        self._disarm()

    def make_safe(self) -> None:
        self.halted = True  # until something is switched on; a `write` that finds it so must not finish a pulse
        for index, actuator in enumerate(self.actuators):
            self._drive(index, actuator.safe)

    def poll(self, now: int) -> None:
        if (now - self._heard) & WRAP >= self._expiry:
            self._cut(b" expired")
        if self._limits and (now - self._watched) & WRAP >= WATCH_EVERY:
            self._watched = now
            self._watch()

    def feed(self, data: bytes, now: int) -> list[bytes]:
        """The lines to send back."""
        self.poll(now)
        replies = []
        for line in self._lines.feed(data):
            if line == self._request or self._take(line, now):
                replies.append(self._reply)
        return replies

    def pardon(self) -> None:
        """Let outputs push back against the limits that are now passed, as a warm fridge must cool.

        Each moves out to a margin beyond its reading, and follows the reading back in.
        """
        if self._limits:
            self._watch(pardon=True)

    def sample(self) -> None:
        """Called before a round of readings, for a board that takes them all at once."""

    def begin_episode(self) -> None:
        """Called on a reset, with the outputs safe, for a device that can put itself back."""

    def perform(self, kind: bytes, fields: list[bytes]) -> bytes:
        """Carry out a request from a host that has said hello, and return the fields of the reply."""
        if kind == b"S":
            self._set(fields)
        elif kind == b"R" and len(fields) < 2:
            return self._readings(fields)
        elif kind == b"N" and len(fields) == 1:
            index = whole(fields[0], len(self.sensors) + len(self.actuators) - 1)
            if index < len(self.sensors):
                return b" " + self.sensors[index].encode()
            actuator = self.actuators[index - len(self.sensors)]
            return b" " + actuator.name.encode() + field(actuator.safe)
        elif kind == b"P" and not fields:
            self.pardon()
        elif kind != b"K" or fields:
            raise Refusal(b" bad")
        return b""

    def _take(self, line: bytes, now: int) -> bool:
        frame = decode(line)
        if frame is None or not b"A" <= frame[0] <= b"Z":
            return False
        kind, sequence, fields = frame
        if self.boot_id and kind not in b"HX" and not 0 < (sequence - self._sequence) & 255 < 128:
            return False  # overtaken by a later request
        self._request, self._sequence, self._heard = line, sequence, now
        try:
            self._reply = encode(kind.lower(), sequence, self._answer(kind, fields))
        except Refusal as refusal:
            self._reply = encode(b"!", sequence, refusal.args[0])
        return True

    def _answer(self, kind: bytes, fields: list[bytes]) -> bytes:
        fault, self._fault = self._fault, b""
        if kind in b"HXZ":
            self.make_safe()
        if kind == b"H":
            return self._hello(fields)
        if kind == b"X":
            return b""
        if not self.boot_id:
            raise Refusal(b" boot")
        if kind == b"Z":
            self._disarm()
            self.begin_episode()
            return b""
        if fault:
            raise Refusal(fault)
        return self.perform(kind, fields)

    def _hello(self, fields: list[bytes]) -> bytes:
        if len(fields) != 2:
            raise Refusal(b" bad")
        self._expiry, offered = whole(fields[0], 60_000, 1), whole(fields[1], 999_999, 1)
        self.boot_id = self.boot_id or offered
        self._disarm()
        facts = VERSION, self.boot_id, self.mode, len(self.sensors), len(self.actuators), self.name
        return "".join(" " + str(fact) for fact in facts).encode()

    def _readings(self, fields: list[bytes]) -> bytes:
        index = whole(fields[0], len(self.sensors) - 1) if fields else 0
        if not fields:
            self.sample()
        reply = b""
        while index < len(self.sensors) and 3 + len(reply) + WIDEST <= LONGEST_BODY:
            reply += field(self._read(index))
            index += 1
        return reply

    def _set(self, fields: list[bytes]) -> None:
        index, changes = 0, []
        for text in fields:
            if text[:1] == b"@":
                index = whole(text[1:], len(self.actuators) - 1)
                continue
            value = number(text)
            if index >= len(self.actuators):
                raise Refusal(b" bad")
            actuator = self.actuators[index]
            if not actuator.low <= value <= actuator.high:
                raise Refusal(b" range")
            if value != actuator.safe and self._tripped():
                raise Refusal(b" limit")
            changes.append((index, value))
            index += 1
        for index, value in changes:
            self._drive(index, value)

    def _drive(self, index: int, value: float) -> None:
        self.actuators[index].value = value
        self.halted = self.halted and value == self.actuators[index].safe
        self._write(index, value)

    def _cut(self, fault: bytes) -> None:
        if not self.halted:
            if any(actuator.value != actuator.safe for actuator in self.actuators):
                self._fault = fault
            self.make_safe()

    def _watch(self, pardon: bool = False) -> None:
        self.sample()
        past = far = False
        for limit in self._limits:
            excess = limit.sign * (self._read(limit.sensor) - limit.value)
            limit.armed = limit.armed or excess <= -limit.margin
            reach = excess + limit.margin
            if limit.armed and (reach < limit.slack or (pardon and 0 < excess < float("inf"))):
                limit.slack = max(reach, 0.0)
            excess -= limit.slack
            # Written with `not`, so that a reading of NaN is past every limit.
            past = past or (limit.armed and not excess <= 0)
            far = far or (limit.armed and not excess <= limit.margin)
        self._past = self._past + 1 if past else 0
        self._far = self._far + 1 if far else 0
        if self._tripped():
            self._cut(b" limit")

    def _tripped(self) -> bool:
        return self._far >= SURE or self._past >= SURE + self._patience

    def _disarm(self) -> None:
        for limit in self._limits:
            limit.slack = 0.0
            if limit.waits and limit.armed:
                limit.armed = False
                self._past = self._far = 0


def whole(text: bytes, most: int, least: int = 0) -> int:
    if not text.isdigit() or not least <= int(text) <= most:
        raise Refusal(b" bad")
    return int(text)


def number(text: bytes) -> float:
    try:
        if text and not text.strip(b"0123456789.e+-"):
            return float(text)
    except ValueError:
        pass
    raise Refusal(b" bad")
