"""What the emulated boards have in common: pins that models of chips can watch and drive, to the microsecond."""

import heapq
import itertools
import math

from qloop.drivers.firmware.qloop_board.codec import decode, encode


class Emulated:
    """A board has `time`, `run`, `receive`, `duty`, `set_volts` and `set_level`, whose level None lets a pin go."""

    def __init__(self):
        self._watchers, self._levels, self._alarms, self._order = {}, {}, [], itertools.count()
        self._sequence = 0

    def watch(self, pin, changed):
        """Call `changed(level)` whenever the board changes what it does with a pin: 0, 1, or None for nothing."""
        self._watchers.setdefault(pin, []).append(changed)

    def later(self, microseconds, action):
        heapq.heappush(self._alarms, (self.time + microseconds / 1e6, next(self._order), action))

    def trace(self, pin):
        """A list that grows by (time, level) at each change."""
        changes = []
        self.watch(pin, lambda level: changes.append((self.time, level)))
        return changes

    def ask(self, kind, *values):
        """The fields of the reply to a request, as text; a refusal's begin with "!"."""
        self._sequence = (self._sequence + 1) & 255
        self.receive(encode(kind.encode(), self._sequence, "".join(f" {it}" for it in values).encode()))
        answer, _, fields = decode((self.run(0.1, until_line=True) + self.run(0.0002)).strip())
        return ["!"] * (answer == b"!") + [it.decode() for it in fields]

    def read(self, index=0):
        if (reply := self.ask("R", index))[0] == "!":  # it tells of a cut once
            reply = self.ask("R", index)
        return float(reply[0])

    def _changed(self, pin, level):
        if self._levels.get(pin) != level:
            self._levels[pin] = level
            for changed in self._watchers.get(pin, ()):
                changed(level)

    def _ring(self):
        """Do what is due. Returns the time of the next alarm."""
        while self._alarms and self._alarms[0][0] <= self.time + 1e-7:
            heapq.heappop(self._alarms)[2]()
        return self._alarms[0][0] if self._alarms else math.inf
