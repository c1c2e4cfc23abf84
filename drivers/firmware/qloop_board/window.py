"""Time proportioning, for a relay or an SSR: on for a share of each window."""

import time

from .responder import WRAP

CYCLE = 20  # milliseconds of a mains cycle; a zero-cross SSR cannot follow a shorter pulse or gap
LONG = 1 << 29  # milliseconds, longer than any wait


class Proportioner:
    """When to be on. It does no I/O. Times are whole milliseconds, and the clock may wrap.

    It counts the time on that is `due` by the end of the present window, and begins at most one pulse in each. What
    `min_on` or `min_off` makes it give too much or too little is carried into the next, so the mean is kept. Its start
    counts as the moment that it went off.
    """

    def __init__(self, length: int, min_on: int, min_off: int, now: int) -> None:
        self.on = self._pulsed = False
        self._length, self._min_on, self._min_off = length, min_on, max(min_off, CYCLE)
        self._accounted, self._left = now, length  # of the present window
        self._quota = self._due = self._held = 0  # for a whole window; for this one; since it last switched

    def set(self, share: float, halt: bool, now: int) -> bool:
        """Whether to be on. `halt` ends a pulse whatever its age."""
        self._account(now)
        quota = round(share * self._length)
        self._due += round((quota - self._quota) / self._length * self._left)
        self._quota = quota
        if halt:
            self._due = 0
            if self.on:
                self._flip()
        return self.step(now)

    def step(self, now: int) -> bool:
        """Whether to be on."""
        self._account(now)
        full = self._quota >= self._length
        if full:
            self._due = self._left
        # At 0 it makes up for nothing, and after a whole window's rest it forgets an excess too.
        if not self._quota and (self._due > 0 or (not self.on and self._held >= self._length + self._min_off)):
            self._due = 0
        if self.on:
            if self._due <= 0 and self._held >= self._min_on:
                self._flip()
        elif self._held >= self._min_off and (full or (not self._pulsed and self._due >= max(self._min_on, CYCLE))):
            self._flip()
        return self.on

    def _account(self, now: int) -> None:
        elapsed, self._accounted = (now - self._accounted) & WRAP, now
        self._due -= elapsed * self.on
        self._held = min(self._held + elapsed, LONG)
        self._left -= elapsed
        while self._left <= 0:
            self._left, self._due, self._pulsed = self._left + self._length, self._due + self._quota, self.on

    def _flip(self) -> None:
        self.on, self._pulsed, self._held = not self.on, True, 0


class Window:
    """A `Proportioner` on a pin, whose level is `idle` when it is off."""

    def __init__(self, pin: int | str, idle: bool, length: int, min_on: int, min_off: int) -> None:
        self._name, self._idle = pin, idle
        self._switch = Proportioner(length, min_on, min_off, time.ticks_ms())

    def begin(self, share: float) -> None:
        from machine import Pin

        self._pin = Pin(self._name, Pin.OUT, value=self._idle)

    def write(self, share: float, halt: bool) -> None:
        self._pin.value(self._switch.set(share, halt, time.ticks_ms()) != self._idle)

    def tend(self) -> None:
        self._pin.value(self._switch.step(time.ticks_ms()) != self._idle)
