"""Plain inputs and outputs, alike on every port.

These and the other parts share their names and arguments with those of the Arduino library. A sensor has `read()`,
which gives NaN on failure. An actuator has `begin(share)` and `write(share)`. A part that works in the background
has `tend()`, to be called all the time.
"""

import math
import time

from machine import Pin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

NAN = float("nan")
PWM_HERTZ = 500
RAIL = 8 * 64  # of 65536, from either end: an open or shorted thermistor. Converters are off by up to 5 in 1024.
STALE = 3000  # milliseconds; the slowest part reports every 2000


class Analog:
    """The voltage as a share of full scale."""

    def __init__(self, pin: int | str, samples: int) -> None:
        from machine import ADC

        esp32 = hasattr(ADC, "ATTN_11DB")
        try:
            self._adc = ADC(Pin(pin))
        except (TypeError, ValueError):
            if esp32 or str(pin)[0] != "A":
                raise
            self._adc = ADC(int(str(pin)[1:]))  # a Pico and an ESP8266 know A0 only as channel 0
        self._samples, self._convert, self._full = samples, self._adc.read_u16, 65536
        if esp32:  # its raw counts start near 140 mV, and their slope differs from chip to chip
            self._adc.atten(ADC.ATTN_11DB)  # it otherwise stops at about 1 V
            self._convert, self._full = self._adc.read_uv, 3_300_000

    def read(self) -> float:
        return float(sum(self._convert() for _ in range(self._samples))) / (self._full * self._samples)


class Ntc(Analog):
    """A thermistor in a divider, in °C by the beta equation. `ratio` is the other resistor over R25."""

    def __init__(self, pin: int | str, samples: int, ratio: float, beta: float, high_side: bool) -> None:
        super().__init__(pin, samples)
        self._ratio, self._beta, self._high_side = ratio, beta, high_side

    def read(self) -> float:
        share = super().read()
        if not (RAIL <= self._adc.read_u16() < 65536 - RAIL and 0 < share < 1):
            return NAN
        across = 1 - share if self._high_side else share
        return 1 / (1 / 298.15 + math.log(self._ratio * across / (1 - across)) / self._beta) - 273.15


class Switch:
    def __init__(self, pin: int | str, pull_up: bool) -> None:
        self._pin = Pin(pin, Pin.IN, Pin.PULL_UP if pull_up else None)

    def read(self) -> float:
        return float(self._pin.value())


class Digital:
    def __init__(self, pin: int | str) -> None:
        self._name = pin

    def begin(self, share: float) -> None:
        self._pin = Pin(self._name, Pin.OUT, value=share >= 0.5)

    def write(self, share: float) -> None:
        self._pin.value(share >= 0.5)


class Pwm:
    def __init__(self, pin: int | str, hertz: int = PWM_HERTZ) -> None:
        self._name, self._hertz = pin, hertz

    def begin(self, share: float) -> None:
        from machine import PWM

        self._pwm = PWM(Pin(self._name, Pin.OUT, value=share >= 0.5), freq=self._hertz, duty_u16=_counts(share))
        self._pwm.duty_u16(_counts(share))  # an ESP8266 takes the first 65535 for 98 %

    def write(self, share: float) -> None:
        self._pwm.duty_u16(_counts(share))


def _counts(share: float) -> int:
    return round(min(max(share, 0.0), 1.0) * 65535)


def listen(name: int | str, handler: "Callable[[Pin], None]") -> Pin:
    """An input with the internal pull-up. `handler` is called at every edge, and must allocate nothing."""
    pin = Pin(name, Pin.IN, Pin.PULL_UP)
    try:
        pin.irq(handler, Pin.IRQ_RISING | Pin.IRQ_FALLING, hard=True)
    except TypeError:  # an ESP32 runs handlers only between bytecodes
        pin.irq(handler, Pin.IRQ_RISING | Pin.IRQ_FALLING)
    return pin


class Latest:
    """The last result of a sensor that takes its time. Reading it costs nothing."""

    def __init__(self) -> None:
        self._keep(NAN)

    def read(self) -> float:
        return self._value if 0 <= self._age() <= STALE else NAN

    def _keep(self, value: float) -> None:
        self._value, self._kept = value, time.ticks_ms()

    def _age(self) -> int:
        return since(self._kept)


def since(milliseconds: int) -> int:
    return int(time.ticks_diff(time.ticks_ms(), milliseconds))
