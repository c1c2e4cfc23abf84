"""A DS18B20 thermometer on a 1-Wire bus, in °C. Each `tend` moves one byte, in about 0.6 ms."""

import time

from machine import Pin
from onewire import OneWire

from .pins import NAN, Latest, since

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator

CONVERSION = 760  # milliseconds; it takes up to 750
TRIES = 3  # at one exchange, since long cables pick up noise
# Written to both alarm bytes, which a loss of power puts back. That tells a true 85 from the power-on value.
MARK = b"\x71\x71"
CONFIGURE, CONVERT, FETCH = b"\x4e" + MARK + b"\x7f", b"\x44", b"\xbe"  # 0x7f is twelve bits


class Ds18b20(Latest):
    """`rom` has the family code in its low byte. It is 0 for the only probe on its pin."""

    _speaker: "Ds18b20 | None" = None  # one probe at a time is in an exchange

    def __init__(self, pin: int | str, rom: int) -> None:
        super().__init__()
        self._bus = OneWire(Pin(pin))
        self._address = b"\x55" + rom.to_bytes(8, "little") if rom else b"\xcc"
        self._steps = self._measure()

    def tend(self) -> None:
        next(self._steps)

    def _measure(self) -> "Iterator[None]":
        marked = False
        while True:
            pad = None
            if not marked:
                yield from self._ask(CONFIGURE, 0)
            if (yield from self._ask(CONVERT, 0)) is not None:
                yield from _pause(CONVERSION)
                pad = yield from self._ask(FETCH, 9)
            marked = pad is not None and pad[2:4] == MARK
            if pad is None:
                self._keep(NAN)
                yield from _pause(100)
            else:
                celsius = (((pad[1] << 8 | pad[0]) ^ 0x8000) - 0x8000) / 16
                self._keep(celsius if -55 <= celsius <= 125 and (marked or celsius != 85) else NAN)

    def _ask(self, command: bytes, count: int) -> "Generator[None, None, bytearray | None]":
        """The bytes of the answer, or None if there was no sound one."""
        while Ds18b20._speaker:
            yield
        Ds18b20._speaker, answer = self, None
        for _ in range(TRIES):
            yield
            if not self._bus.reset():
                continue
            for byte in self._address + command:
                yield
                self._bus.writebyte(byte)
            pad = bytearray(count)
            for index in range(count):
                yield
                pad[index] = self._bus.readbyte()
            if not count or (pad[4] and not self._bus.crc8(pad)):  # all zeros, from a shorted line, pass the CRC
                answer = pad
                break
        Ds18b20._speaker = None
        return answer


def _pause(milliseconds: int) -> "Iterator[None]":
    began = time.ticks_ms()
    while since(began) < milliseconds:
        yield
