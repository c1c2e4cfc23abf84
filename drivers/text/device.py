"""The text driver: an existing sketch or instrument that takes commands and prints lines."""

import math
import time
from collections import deque
from collections.abc import Mapping

from qloop.drivers.errors import DeviceError, Glitch
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.text.greeting import Greeting
from qloop.drivers.text.keys import TextSignal
from qloop.drivers.text.templates import Command, Pattern, agrees, number
from qloop.drivers.transport.instrument import Instrument, Raw
from qloop.drivers.transport.port import Lines, Port
from qloop.drivers.transport.scaling import raw_output

LONGEST = 1024  # bytes in a line
KNOCK = 0.25  # seconds between requests for the identity of a board that is still booting
SPOILT = b"\0"  # no line that holds this is believed

Patterns = Mapping[str, Pattern]


class TextDevice(Instrument):
    """Sensors with a `query` are asked; the others are picked out of whatever the device prints."""

    cure = "check the port, device.baud, newline and timeout, and the rig's query and reply keys"

    def __init__(self, spec: DeviceSpec) -> None:
        options = spec.options
        self._queries = _by_query(spec.sensors)
        self._checks = _by_query({name: it for name, it in spec.actuators.items() if it.read_back})
        self._streamed = {name: Pattern(it.reply, name) for name, it in spec.sensors.items() if not it.query}
        self._identity = Pattern(options.identity) if options.identity else None
        self._greeting = Greeting(options.greeting, 20 * spec.period)
        self._acks = {name: Pattern(it.ack, name) for name, it in spec.actuators.items() if it.ack}
        self._commands = {
            name: Command(it.command, name, spec.actuators) for name, it in spec.actuators.items() if it.command
        }
        self._by_level = {
            name: {raw_output(it, float(level)): text for level, text in it.commands.items()}
            for name, it in spec.actuators.items()
            if it.commands
        }
        groups = (*self._queries.values(), *self._checks.values(), self._streamed, self._acks)
        self._expected = [it for group in groups for it in group.values()] + [*filter(None, [self._identity])]
        super().__init__(spec)

    def keep_alive(self) -> None:
        if self._in_step:
            with self._exchange():
                self._catch_up()

    def _open(self, name: str) -> Port:
        self._lines, self._waiting = Lines(LONGEST), deque[str]()
        self._last_byte, self._last_line = b"", ""
        self._latest: dict[str, tuple[float, str]] = {}  # of each streamed sensor: no earlier than when, and what
        self._looked = time.monotonic()
        self._knocks = 0
        self._met = self._rebooted = False
        if self._streamed:  # the port may open in the middle of a line
            self._lines.feed(SPOILT)
        return super()._open(name)

    def _probe(self, first: bool) -> None:
        identify = self.spec.options.identify
        self._rebooted = False
        if identify and self._identity:
            self._knocks += 1
            self._ask(identify, {"": self._identity}, min(KNOCK, self.timeout) if first else None)
            self.identity = self._last_line
        else:
            self._catch_up()
            self._sense()

    def _settle(self, first: bool) -> None:
        if not (first and self._identity):  # for nothing else was asked, and its answers fit no other pattern
            self._overhear()

    def _prepare(self) -> None:
        if not self._met:
            self._greeting.suspect("")  # whatever comes from here on answers our commands
            if self._identity:
                self._require_sensors()
            # Its last user may have left half a command on the line, which would swallow the first of ours.
            if not self._identity and not self._queries:
                self._blurt(self._raw_safe)
                self._overhear()
        if commands := (*self.spec.options.stop, *self.spec.options.setup):
            self._send(*commands)
            self._overhear()
        if not self._met:
            self._require_acks()
        self._met, self._rebooted = True, False

    def _finish(self) -> None:
        self._send(*self.spec.options.stop)

    def _write(self, raw: Raw) -> None:
        self._catch_up()
        for line, names in self._render(raw).items():
            answers = self._ask(line, {name: self._acks[name] for name in names if name in self._acks})
            for name, printed in answers.items():
                if printed and not agrees(printed, self._sent(name, raw)):
                    raise Glitch(f"the device answered {line!r} with another value, {printed}")

    def _blurt(self, raw: Raw) -> None:
        self._send(*self._render(raw))

    def _read(self, in_force: Raw) -> Raw:
        self._catch_up()
        readings = self._sense()
        # Nothing is skipped from here on, so if a stray number was taken for a reading, the true one fails this check.
        for query, patterns in self._checks.items():
            for name, printed in self._ask(query, patterns).items():
                if not agrees(printed, self._sent(name, in_force)):
                    raise Glitch(
                        f"{name} was set to {in_force[name]:g} but reads back as {printed}; "
                        "the device rebooted, printed a stray number or has another master"
                    )
        return readings

    def _sense(self) -> Raw:
        printed: dict[str, str] = {}
        oldest = time.monotonic() - self.spec.period / 2
        for query, patterns in self._queries.items():
            printed |= self._ask(query, patterns)
        for name, (when, text) in self._latest.items():
            if when >= oldest:
                printed[name] = text
        printed |= self._ask(None, {name: it for name, it in self._streamed.items() if name not in printed})
        return {name: number(text) for name, text in printed.items()}

    def _ask(self, request: str | None, patterns: Patterns, within: float | None = None) -> dict[str, str]:
        """Send a line, if any, and wait until each pattern has fitted a line. Other lines are passed over."""
        if request:
            self._send(request)
        found: dict[str, str] = {}
        deadline, self._last_line = time.monotonic() + (within or self.timeout), self._last_line if within else ""
        while len(found) < len(patterns):
            if (line := self._next_line(deadline)) is None:
                missing = next(pattern.text for name, pattern in patterns.items() if name not in found)
                asked = f"in answer to {request!r}" if request else "in what the device prints"
                came = f"the last line was {self._last_line[:80]!r}" if self._last_line else "no whole line came"
                raise Glitch(f"no line like {missing!r} {asked} ({came})")
            for name, pattern in patterns.items():
                if name not in found and (printed := pattern.find(line)) is not None:
                    found[name] = printed
            if self._knocks and self._identity and self._identity.find(line) is not None:
                self._knocks, deadline = self._knocks - 1, time.monotonic() + self.timeout  # it is still catching up
        self._require_same_boot()
        return found

    def _next_line(self, deadline: float) -> str | None:
        while not self._waiting:
            if self._looked >= deadline:
                return None
            self._take(deadline)
        self._last_line = self._waiting.popleft()
        return self._last_line

    def _take(self, deadline: float) -> bool:
        """Read what comes by the deadline, and note streamed readings and reboots. Returns whether anything came."""
        since, data = self._looked, self.port.read(deadline)
        self._looked, self._last_byte = time.monotonic(), data[-1:] or self._last_byte
        for whole in self._lines.feed(data):
            line = whole.rpartition(SPOILT)[2].decode(errors="replace")
            if self._met:
                self._rebooted |= self._greeting.heard(line, since)
            elif line and all(pattern.find(line) is None for pattern in self._expected):
                self._greeting.suspect(line)
            if SPOILT in whole:
                continue
            self._waiting.append(line)
            for name, pattern in self._streamed.items():
                if printed := pattern.find(line):
                    self._latest[name] = since, printed
        return bool(data)

    def _catch_up(self) -> None:
        """Pass over what has come unasked."""
        deadline = time.monotonic() + 0.05
        while self._take(-math.inf) and time.monotonic() < deadline:
            self._waiting.clear()
        self._waiting.clear()
        if not self._streamed and self._last_byte and self._last_byte in b"0123456789.+-":
            self._lines.feed(SPOILT)  # half a number, which the next reply would complete
        self._require_same_boot()

    def _overhear(self) -> list[str]:
        """The last few lines that come within the timeout."""
        deadline, heard = time.monotonic() + self.timeout, deque[str](maxlen=100)
        while time.monotonic() < deadline:
            self._take(deadline)
            heard.extend(self._waiting)
            self._waiting.clear()
        if not self._streamed:
            self._lines, self._last_byte = Lines(LONGEST), b""
        return list(heard)

    def _require_same_boot(self) -> None:
        if self._rebooted:
            raise Glitch("the device has rebooted")

    def _require_sensors(self) -> None:
        try:
            self._sense()
        except Glitch as glitch:
            raise DeviceError(f"{self.port.name}: {glitch}; {self.cure}") from None

    def _require_acks(self) -> None:
        """An answer to a command that nobody waits for could be taken for the next reading."""
        lines = self._render(self._raw_safe)
        unheeded = {line: names for line, names in lines.items() if names.isdisjoint(self._acks)}
        if not unheeded or not self._queries:
            return
        self._send(*unheeded)
        for line in self._overhear():
            if any(pattern.find(line) for patterns in self._queries.values() for pattern in patterns.values()):
                name = min(next(iter(unheeded.values())))
                raise DeviceError(
                    f"{self.port.name} printed {line[:80]!r} unasked, which would pass for a reading. If that answers "
                    f'a command, say so, as in actuators.{name}.ack = "{{value}}"; if it streams, remove the query keys'
                )

    def _render(self, raw: Raw) -> dict[str, set[str]]:
        """The lines that set these outputs, each once, and the actuators that each speaks for."""
        lines: dict[str, set[str]] = {}
        for name in self.spec.actuators:
            if name in self._commands:
                lines.setdefault(self._commands[name].render(raw), set()).add(name)
            elif name in self._by_level:
                lines.setdefault(self._by_level[name][self._sent(name, raw)], set()).add(name)
        return lines

    def _sent(self, name: str, raw: Raw) -> float:
        if name in self._by_level:
            return min(self._by_level[name], key=lambda level: abs(level - raw[name]))
        command = self._commands.get(name) or next(it for it in self._commands.values() if name in it.names)
        return command.sent(name, raw[name])

    def _send(self, *lines: str) -> None:
        for line in lines:
            self.port.write((line + self.spec.options.newline).encode())


def _by_query(signals: Mapping[str, TextSignal]) -> dict[str, dict[str, Pattern]]:
    """Signals that share a query are read with one."""
    queries: dict[str, dict[str, Pattern]] = {}
    for name, signal in signals.items():
        if signal.query:
            queries.setdefault(signal.query, {})[name] = Pattern(signal.reply, name)
    return queries
