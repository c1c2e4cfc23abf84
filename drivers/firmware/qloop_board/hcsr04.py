"""An HC-SR04 range finder, in metres through air at 20 °C. Interrupts time its echo."""

import time

from machine import Pin

from .pins import NAN, Latest, listen, since

SENT, TIMING, TIMED, IDLE, STUCK = range(5)


class Hcsr04(Latest):
    def __init__(self, trigger: int | str, echo: int | str) -> None:
        super().__init__()
        self._phase, self._times, self._sent = IDLE, [0, 0], time.ticks_ms()
        self._trigger, self._echo = Pin(trigger, Pin.OUT, value=0), listen(echo, self._edge)

    def _edge(self, pin: Pin) -> None:
        if self._phase < TIMED:
            self._times[self._phase] = time.ticks_us()
            self._phase += 1

    def tend(self) -> None:
        if self._phase == TIMED:
            # It reads from 2 cm to 4 m. With no echo its pulse lasts 38 ms.
            microseconds = time.ticks_diff(self._times[1], self._times[0])
            self._keep(microseconds * 343e-6 / 2 if 100 <= microseconds <= 25_000 else NAN)
            self._phase = IDLE
        if since(self._sent) > 60:  # for the last burst to die away
            if self._phase != IDLE:
                self._keep(NAN)
            self._sent, self._phase = time.ticks_ms(), STUCK if self._echo.value() else SENT
            self._trigger.value(1)
            time.sleep_us(12)
            self._trigger.value(0)
