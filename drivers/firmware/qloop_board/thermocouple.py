"""The MAX6675 and MAX31855 thermocouple converters, in °C. Several may share `sck` and `so`."""

import math

from machine import Pin

from .pins import NAN, Latest


class Thermocouple(Latest):
    """Selecting the chip aborts its conversion, so one that is asked too often repeats its last result for ever."""

    def __init__(self, sck: int | str, cs: int | str, so: int | str) -> None:
        self._cs, self._sck = Pin(cs, Pin.OUT, value=1), Pin(sck, Pin.OUT, value=0)
        self._so = Pin(so, Pin.IN, Pin.PULL_UP)  # a missing chip reads as all ones, which are faults
        super().__init__()

    def _fetch(self, count: int) -> list[int]:
        """So many words of 16 bits."""
        words = [0] * count
        self._cs.value(0)
        for bit in range(16 * count):
            words[bit >> 4] = words[bit >> 4] << 1 | self._so.value()
            self._sck.value(1)
            self._sck.value(0)  # this brings the next bit
        self._cs.value(1)
        return words


class Max6675(Thermocouple):
    def tend(self) -> None:
        if self._age() >= 225:  # a conversion takes up to 220 ms
            # Bits 15 and 1 are always 0, and bit 2 means open. It shows either end of its scale for anything beyond.
            (word,) = self._fetch(1)
            self._keep(NAN if word & 0x8006 or word >> 3 in (0, 4095) else (word >> 3) / 4)


class Max31855(Thermocouple):
    def tend(self) -> None:
        if self._age() >= (205 if math.isnan(self.read()) else 103):  # a conversion: up to 100 ms, and the first 200
            # The low bits of each word are faults, or always 0. A chip with no power gives all zeros.
            hot, cold = self._fetch(2)
            self._keep(NAN if hot & 3 or cold & 15 or not hot | cold else ((hot ^ 0x8000) - 0x8000) / 16)
