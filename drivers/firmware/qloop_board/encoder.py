"""A quadrature encoder, in counts since boot: four to a line, and rising when A leads B."""

import math
import time

from machine import Pin, disable_irq, enable_irq

from .pins import NAN, listen, since

STOPPED = 10_000_000  # microseconds with no edge, far short of the clock's wrap


class Encoder:
    """The speed is worked out every `span` milliseconds, or never if that is 0."""

    def __init__(self, a: int | str, b: int | str, span: int) -> None:
        self._span, self._speed, self._started, self._lost = span, 0.0, False, False
        self._steps = self._count = self._direction = self._count_then = self._anchor = self._vain = 0
        self._moved = self._moved_then = time.ticks_us()
        self._timed = self._watched = time.ticks_ms()
        self._a, self._b = listen(a, self._edge), listen(b, self._edge)
        time.sleep_ms(1)  # for the pull-ups to lift the lines
        self._phase = 3 * self._b.value() ^ self._a.value()
        self._started = True

    def _edge(self, pin: Pin) -> None:
        if not self._started:
            return
        phase = 3 * self._b.value() ^ self._a.value()  # 0 to 3, as (A, B) goes through 00, 10, 11, 01
        steps, self._phase = (phase - self._phase) & 3, phase
        if steps & 1:
            self._direction = 2 - steps
        if steps:  # two at once are taken to go the way of the last
            self._steps += self._direction * (2 - (steps & 1))
            self._moved = time.ticks_us()

    def _collect(self) -> int:
        """Add the handler's steps to the count, which may outgrow a small integer. Returns the last one's time."""
        state = disable_irq()
        steps, moved = self._steps, self._moved
        self._steps -= steps
        enable_irq(state)
        self._count += steps
        return int(moved)

    def tend(self) -> None:
        """Counts between two edges, over the time between them: exact at low speeds as well as high."""
        moved = self._collect()
        if not self._span or since(self._timed) < self._span:
            return
        self._timed = time.ticks_ms()
        if self._count != self._count_then:
            self._speed = (self._count - self._count_then) * 1e6 / max(1, time.ticks_diff(moved, self._moved_then))
            self._count_then, self._moved_then = self._count, moved
            return
        still = time.ticks_diff(time.ticks_us(), self._moved_then)
        if abs(self._speed) * still > 1e6:  # then an edge would have come
            self._speed = math.copysign(1e6 / still, self._speed)
        if still > STOPPED:
            self._speed, self._moved_then = 0.0, time.ticks_add(self._moved_then, still - STOPPED)

    def watch(self, pushed: bool, patience: int) -> None:
        """Read NaN, until it moves, once its motor has pushed for `patience` milliseconds in vain.

        A loose encoder looks like one at rest. With one wire loose the count still goes to and fro by 1.
        """
        elapsed = since(self._watched)
        self._watched = time.ticks_add(self._watched, elapsed)
        if abs(self._count - self._anchor) > 1:
            self._anchor, self._vain = self._count, 0
        elif pushed:
            self._vain += elapsed
        self._lost = self._vain >= patience

    def read(self) -> float:
        self._collect()
        return NAN if self._lost else float(self._count)

    def speed(self) -> float:
        """Counts a second."""
        return NAN if self._lost else self._speed

    def turn(self, counts: float, start: float) -> float:
        """The share of a turn, from 0 to 1, that is `start` at boot. `counts` is negative if they run backwards."""
        return (self.read() % counts / counts + start) % 1
