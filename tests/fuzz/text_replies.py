"""Fuzzes the text driver: patterns, templates, and whole exchanges with a device that garbles its replies.

    nice python tests/fuzz/text_replies.py [SECONDS [SEED]]

Each case is made from its number alone, so a failure can be run again as `case(NUMBER)`.
"""

import contextlib
import math
import random
import re
import sys
import time
from dataclasses import replace
from functools import cache
from unittest import mock

from qloop.controller.rig.load import load_rig
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.text.tclab import TCLabDevice
from qloop.drivers.text.templates import Command, Pattern, agrees, number

PARTS = [
    "{value}",
    "{x}",
    "*",
    " ",
    ",",
    "=",
    "T",
    "e",
    ".",
    "-",
    "1",
    "{",
    "}",
    "(",
    "\\",
    "$",
    "°",
    "{value:d}",
    "\t",
]
NUMBERS = ["21.5", "-0.25", "+7", "1e-3", "2.1E+01", ".5", "0", "nan", "ovf", "1e999", "9" * 400, "23.", "1,5"]
NOISE = [*"0123456789.,-+eE =T\r\n\t\0", "\xff", "٣", "nan", "inf", "1" * 50]
SLOWEST = 0.25  # seconds of CPU for one line


def garble(rng, text):
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        at = rng.randint(0, len(text))
        text = (
            text[:at] + rng.choice(["", rng.choice(NOISE), text[: rng.randint(0, 8)]]) + text[at + rng.randint(0, 2) :]
        )
    return text


def patterns(rng):
    unit = rng.choices(PARTS, k=rng.randint(1, 6))
    text = "".join(unit * rng.choice([1, 1, 1, 40]) + rng.choices(PARTS, k=2))[:200]
    with contextlib.suppress(InputError):
        command = Command(text, "Q", ["Q", "x"])
        command.render({"Q": (value := rng.uniform(-1, 1) * 10 ** rng.randint(-20, 20)), "x": 0.0})
        assert all(math.isfinite(command.sent(name, value)) for name in command.names)
    try:
        pattern = Pattern(text)
    except InputError:
        return
    line = re.sub(r"\{\w+(:d)?\}|\*", lambda _: rng.choice(NUMBERS), text)
    line = (garble(rng, line) * rng.choice([1, 1, 1, 200]))[:1024]
    started = time.process_time()
    printed = pattern.find(line)
    assert time.process_time() - started < SLOWEST, (text, line)
    if printed:
        assert printed in line and isinstance(number(printed), float)
        agrees(printed, 1.0)


def whole_numbers(rng):
    """Whatever stands round it, the number found is one that was printed, and not a part of one."""
    printed = [rng.choice(NUMBERS[:7]) for _ in range(rng.randint(1, 4))]
    gap = rng.choice([" ", ";", ", ", " T=", "\t"])
    line = rng.choice(["", "T=", "x "]) + gap.join(printed) + rng.choice(["", " C", "C"])
    text = rng.choice(["*", "", "*" + gap, "{a}*"]) + "{value}" + rng.choice(["*", "", gap + "*", "*{b}", "*C"])
    assert Pattern(text).find(line) in (None, *printed), (text, line)


class GarblingLab:
    """A port with a TCLab on it, which garbles some of its replies."""

    name, is_open = "fuzz", True

    def __init__(self, rng):
        self.rng, self.pending, self.rate, self.heaters = rng, b"", 0.0, {"1": 0.0, "2": 0.0}

    def write(self, data):
        word, _, value = data.decode().strip().partition(" ")
        if word[0] == "Q":
            self.heaters[word[1]] = float(value)
        reply = {"V": "TCLab Firmware 2.0.1", "T": "20.898"}.get(word[0]) or f"{self.heaters[word[1]]:.3f}"
        reply += "\r\n"
        self.pending += (garble(self.rng, reply) if self.rng.random() < self.rate else reply).encode()

    def read(self, deadline):
        size = self.rng.choice([1, 3, 100])
        data, self.pending = self.pending[:size], self.pending[size:]
        return data

    def close(self):
        self.is_open = False


@cache
def quick_spec():
    spec = load_rig("tclab").spec
    return replace(
        spec, options=spec.options.model_copy(update={"port": "fuzz", "timeout": 0.001, "connect_within": 0.02})
    )


def exchanges(rng):
    """Nothing but a DeviceError escapes, and the heater ends up off."""
    lab = GarblingLab(rng)
    port = mock.patch("qloop.drivers.transport.instrument.Port", return_value=lab)
    with port, contextlib.suppress(DeviceError), TCLabDevice(quick_spec()) as device:
        lab.rate = rng.choice([0.05, 0.3, 1.0])
        for _ in range(5):
            with contextlib.suppress(DeviceError):
                device.act({"Q1": rng.choice([0.0, 50.0])})
                assert isinstance(device.observe()["T1"], float)
    assert lab.heaters == {"1": 0, "2": 0}


def case(index):
    rng = random.Random(index)
    (exchanges if index % 50 == 0 else whole_numbers if index % 5 == 0 else patterns)(rng)


def main(seconds=180, seed=0):
    index = first = seed << 32
    while time.process_time() < seconds:
        try:
            case(index)
        except Exception as error:
            error.add_note(f"in case({index})")
            raise
        index += 1
    print(f"{index - first:,} cases in {seconds} s of CPU, with no failure")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
