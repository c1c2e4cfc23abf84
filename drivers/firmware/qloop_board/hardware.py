"""The pins, the serial line and the watchdog of a MicroPython board."""

# ruff: noqa: TID251
# mypy: disable-error-code="import-not-found, attr-defined"
import select
import sys
import time

from .responder import Responder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

WATCHDOG = 1000  # milliseconds
PWM_HERTZ = 500


def analog_in(pin: int | str, samples: int = 1) -> "Callable[[], float]":
    """A function that gives the pin's voltage as a share of full scale."""
    from machine import ADC, Pin

    adc = ADC(Pin(pin))
    if hasattr(ADC, "ATTN_11DB"):  # an ESP32 otherwise stops at about 1 V
        adc.atten(ADC.ATTN_11DB)
    return lambda: float(sum(adc.read_u16() for _ in range(samples))) / (65536 * samples)


def digital_in(pin: int | str, pullup: bool = False) -> "Callable[[], float]":
    from machine import Pin

    line = Pin(pin, Pin.IN, Pin.PULL_UP if pullup else None)
    return lambda: float(line.value())


def pwm_out(pin: int | str, duty: float) -> "Callable[[float], object]":
    """A function that sets the pin's duty, from 0 to 1. The pin starts at `duty`."""
    from machine import PWM, Pin

    pwm = PWM(Pin(pin, Pin.OUT, value=duty >= 0.5), freq=PWM_HERTZ, duty_u16=_counts(duty))
    return lambda duty: pwm.duty_u16(_counts(duty))


def digital_out(pin: int | str, duty: float) -> "Callable[[float], object]":
    from machine import Pin

    line = Pin(pin, Pin.OUT, value=duty >= 0.5)
    return lambda duty: line.value(duty >= 0.5)


def _counts(duty: float) -> int:
    return round(min(max(duty, 0.0), 1.0) * 65535)


def serve(board: Responder) -> None:
    """Answer on the board's USB serial line for ever. Any error leaves the outputs safe."""
    import machine
    import micropython

    arrivals = select.poll()
    arrivals.register(sys.stdin, select.POLLIN)
    watchdog = None
    try:
        while True:
            data = sys.stdin.buffer.read(1) if arrivals.poll(10) else b""
            for reply in board.feed(data, time.ticks_ms()):
                sys.stdout.buffer.write(reply)
            # No output can be on before the first hello, and until then mpremote may interrupt to copy files.
            if board.boot_id and not watchdog:
                watchdog = machine.WDT(timeout=WATCHDOG)
                micropython.kbd_intr(-1)
            if watchdog:
                watchdog.feed()
    finally:
        board.make_safe()
