"""A DHT22 (AM2302): °C, and percent relative humidity. Its answer takes 6 ms in every 2 s.

MicroPython's own `dht` module would hold the link up for 270 ms each time.
"""

import math
import time

from machine import Pin, time_pulse_us

from .pins import NAN, Latest

PATIENCE = 220  # microseconds; no level lasts over 200


class Dht22(Latest):
    def __init__(self, pin: int | str) -> None:
        super().__init__()
        self._pin = Pin(pin, Pin.OPEN_DRAIN, Pin.PULL_UP, value=1)
        self._pause, self._permille = 1000, 0  # it needs a second after power comes

    def tend(self) -> None:
        if self._age() < self._pause:
            return
        self._pause = 2010  # it measures at most every 2 s
        data = self._fetch()
        self._permille = data[0] << 8 | data[1]
        tenths = ((data[2] & 0x7F) << 8 | data[3]) * (-1 if data[2] & 0x80 else 1)
        sound = sum(data[:4]) & 255 == data[4] and self._permille <= 1000 and -400 <= tenths <= 800
        self._keep(tenths / 10 if sound and any(data) else NAN)  # all zeros, until it has measured

    def humidity(self) -> float:
        return NAN if math.isnan(self.read()) else self._permille / 10

    def _fetch(self) -> bytearray:
        """After a greeting, each bit is a high pulse: 26 µs for 0 and 70 for 1. All zeros if too few came."""
        pin, pulse, widths, count = self._pin, time_pulse_us, [0] * 43, 0
        pin.value(0)
        time.sleep_us(1100)
        pin.value(1)
        for count in range(43):  # there are 50 µs between pulses, so nothing else is done here
            widths[count] = width = pulse(pin, 1, PATIENCE)
            if width < 0:
                break
        data = bytearray(5)
        for bit in range(40 if count > 40 else 0):  # from the end, since we may or may not catch our own release
            data[bit >> 3] = data[bit >> 3] << 1 | (widths[count - 40 + bit] > 48)
        return data
