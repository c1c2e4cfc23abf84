"""Runs main.py on MicroPython's Unix port, with the `machine` of another port and a clock that only sleeps advance.

support/micropython.py is at the other end of stdin and stdout, and has whatever is wired to the pins.
"""

import json
import sys

import micropython

PORT = sys.argv[1]
TICKS = 1 << 30  # both clocks wrap, 1.5 s after the boot
pins, inputs, volts = {}, {}, {}


class Bench:
    now = alarm = 0  # microseconds
    arrived = b""

    @classmethod
    def tell(cls, *news):
        print(json.dumps([cls.now, news]))
        cls.alarm, levels, analog, data = json.loads(sys.stdin.readline())
        cls.arrived += data.encode()
        volts.update(analog)
        for number, level in levels:
            pin = pins.get(number)
            before = pin and pin.level()
            inputs[number] = level
            if pin and pin.handler and pin.level() != before:
                micropython.heap_lock()  # as in a hard interrupt
                pin.handler(pin)
                micropython.heap_unlock()

    @classmethod
    def sleep_us(cls, microseconds):
        end = cls.now + microseconds
        while cls.alarm <= end:
            cls.now = max(cls.now, cls.alarm)
            cls.tell("alarm")
        cls.now = end


class Time:
    sleep_us = Bench.sleep_us
    sleep_ms = staticmethod(lambda milliseconds: Bench.sleep_us(1000 * milliseconds))
    ticks_us = staticmethod(lambda: (Bench.now - 1_500_000) % TICKS)
    ticks_ms = staticmethod(lambda: (Bench.now // 1000 - 1500) % TICKS)
    ticks_add = staticmethod(lambda ticks, more: (ticks + more) % TICKS)
    ticks_diff = staticmethod(lambda late, early: (late - early + TICKS // 2) % TICKS - TICKS // 2)


class Pin:
    IN, OUT, OPEN_DRAIN, PULL_UP, IRQ_RISING, IRQ_FALLING = 0, 1, 2, 3, 4, 8

    def __init__(self, number, mode=IN, pull=None, value=None):
        if not isinstance(number, int):
            raise ValueError("unknown named pin")
        self.number, self.mode, self.pull, self.handler, self.driven = number, mode, pull, None, None
        pins[number] = self
        if mode != Pin.IN:
            self.value(value or 0)

    def level(self):
        level = inputs.get(self.number) if self.driven is None else self.driven
        return int(self.pull == Pin.PULL_UP) if level is None else level

    def value(self, level=None):
        if level is None:
            return self.level()
        driven = None if level and self.mode == Pin.OPEN_DRAIN else int(level)
        if driven != self.driven:
            self.driven = driven
            Bench.tell("pin", self.number, driven)
        return None

    def irq(self, handler, trigger, **more):
        if more and PORT == "esp32":
            raise TypeError("extra keyword arguments given")
        self.handler = handler


class ADC:
    def __init__(self, source):
        if PORT == "esp8266" and source != 0:
            raise TypeError("can't convert Pin to int")
        self.number = source.number if isinstance(source, Pin) else source + 26 * (PORT == "rp2")

    def read_u16(self):
        return min(65535, round(65536 * volts.get(self.number, 0) / 3.3))


class Esp32Adc(ADC):
    ATTN_11DB = 3

    def atten(self, _):
        self.read_u16 = lambda: round(65535 * (self.read_uv() - 140_000) / 3_000_000)

    def read_uv(self):
        return round(1e6 * min(max(volts.get(self.number, 0), 0.14), 3.14))


class PWM:
    def __init__(self, pin, freq, duty_u16):
        self.duty_u16 = lambda counts: Bench.tell("pwm", pin.number, counts / 65535, freq)
        self.duty_u16(duty_u16)


class WDT:
    def __init__(self, timeout=5000):
        if PORT == "esp8266" and timeout != 5000:
            raise ValueError
        Bench.tell("watchdog")
        self.feed = lambda: None


def time_pulse_us(pin, level, timeout):
    Bench.sleep_us(20)  # Python takes its time to get here
    for wanted in (level, not level):
        began = Bench.now
        while pin.level() != wanted:
            if Bench.now - began >= timeout:
                return -1
            Bench.sleep_us(1)
    return Bench.now - began


class OneWire:
    def __init__(self, pin):
        self._pin = Pin(pin.number, Pin.OPEN_DRAIN, Pin.PULL_UP, 1)

    def _slot(self, low, wait, rest):
        self._pin.value(0)
        Bench.sleep_us(low)
        self._pin.value(1)
        Bench.sleep_us(wait)
        level = self._pin.value()
        Bench.sleep_us(rest)
        return level

    def reset(self):
        return not self._slot(485, 70, 410)

    def writebyte(self, byte):
        return sum((self._slot(6, 8, 56) if byte >> bit & 1 else self._slot(62, 0, 10)) << bit for bit in range(8))

    def readbyte(self):
        return self.writebyte(255)

    def crc8(self, data):
        crc = 0
        for bit in (byte >> bit & 1 for byte in data for bit in range(8)):
            crc = crc >> 1 ^ 0x8C * ((crc ^ bit) & 1)
        return crc


class Serial:
    """Stands for `sys`, its streams and their buffers, and for `select` and its poller."""

    POLLIN = 1

    def __init__(self):
        self.stdin = self.stdout = self.buffer = self
        self.register = lambda *_: None

    def poll(self, milliseconds=None):
        if milliseconds is None:
            return self
        Bench.sleep_us(100 if Bench.arrived else 1000 * milliseconds)
        return Bench.arrived

    def read(self, count):
        data, Bench.arrived = Bench.arrived[:count], Bench.arrived[count:]
        return data

    def write(self, data):
        Bench.tell("sent", data.decode())


class Machine:
    Pin, ADC, PWM, WDT, OneWire = Pin, Esp32Adc if PORT == "esp32" else ADC, PWM, WDT, OneWire
    time_pulse_us = staticmethod(time_pulse_us)
    disable_irq = enable_irq = staticmethod(lambda *_: None)


sys.modules.update(machine=Machine, onewire=Machine, time=Time)
sys.path.insert(0, "")
hardware = __import__("qloop_board.hardware").hardware
hardware.sys = hardware.select = Serial()
Bench.tell("alarm")
__import__("main")
