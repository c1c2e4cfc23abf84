"""Runs main.py on MicroPython's Unix port, which has no pins: these stand in, and log to the file `pins`."""

import sys


def log(*words):
    with open("pins", "a") as file:
        print(*words, file=file)


class Pin:
    IN, OUT, PULL_UP = range(3)

    def __init__(self, name, mode=None, pull=None, value=None):
        self.name = name
        if mode == Pin.OUT:
            self.value(value)

    def value(self, level=None):
        return 1 if level is None else log(self.name, float(level))


class ADC:
    def __init__(self, pin):
        self.read_u16 = lambda: 16384


class PWM:
    def __init__(self, pin, freq, duty_u16):
        self.duty_u16 = lambda counts: log(pin.name, counts / 65535)
        self.duty_u16(duty_u16)


class WDT:
    def __init__(self, timeout):
        log("watchdog", timeout)
        self.feed = lambda: None


class Machine:
    Pin, ADC, PWM, WDT = Pin, ADC, PWM, WDT


sys.modules["machine"] = Machine
sys.path.insert(0, "")
__import__("main")
