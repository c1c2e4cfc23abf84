"""An emulated Uno: a sketch compiled by arduino-builder and run by simavr, by hand or on a pty with a plant."""

import ctypes
import functools
import math
import struct
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from support.emulated import Emulated
from support.tools import missing, require

from qloop.drivers.clock import VirtualClock
from qloop.sim.connectors import Pty

HERTZ = 16_000_000
BYTE = 11 * 8 * 17 / HERTZ  # seconds at "115200" baud: an Uno's divider is 17, and simavr sends 11 bits to the byte
# pin: its timer's control register, the bit there that connects the pin, and its compare register
_PWM = {3: (0xB0, 5, 0xB4), 5: (0x44, 5, 0x48), 6: (0x44, 7, 0x47), 9: (0x80, 7, 0x88), 10: (0x80, 5, 0x8A)}
_PWM[11] = (0xB0, 7, 0xB3)


def compile_sketch(sketch, libraries=None, board="uno"):
    """Build a .ino beside its folder. Returns the ELF file; a failure raises with the compiler's words."""
    builder = require("arduino-builder", "arduino-builder arduino-core-avr gcc-avr avr-libc")
    sketch = Path(sketch)
    build = sketch.parent.with_name(f"{sketch.parent.name}-{board.partition(':')[0]}-build")
    build.mkdir(exist_ok=True)
    command = [builder, "-compile", "-fqbn", f"arduino:avr:{board}", "-tools", "/usr/bin", "-build-path", build]
    command += ["-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"]
    command += ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__", "-build-cache", _scratch().name]
    command += ["-libraries", libraries] if libraries else []
    done = subprocess.run([*command, sketch], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return build / f"{sketch.name}.elf"


def footprint(elf):
    """Bytes of flash, and of RAM before the stack."""
    text, data, bss = map(int, subprocess.check_output(["avr-size", elf], text=True).splitlines()[1].split()[:3])
    return text + data, data + bss


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="qloop-uno-")


@functools.cache
def _simavr():
    if not Path("/usr/include/simavr/sim_avr.h").exists():
        missing("simavr libsimavr-dev libelf-dev")
    source, built = Path(__file__).with_name("firmware") / "uno.c", Path(_scratch().name, "uno.so")
    flags = ["-O2", "-shared", "-fPIC", "-I/usr/include/simavr", "-lsimavr", "-lelf"]
    subprocess.run([require("gcc", "gcc"), source, "-o", built, *flags], check=True)
    library = ctypes.CDLL(str(built))
    library.uno_new.restype = library.uno_memory.restype = ctypes.c_void_p
    library.uno_cycles.restype = ctypes.c_uint64
    return library


class Uno(Emulated):
    """Time passes only in `run`. `reference` is the voltage on AREF."""

    SUPPLY = 5.0

    def __init__(self, elf, reference=3.3):
        super().__init__()
        self._failure = None
        self._attend = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_uint32)(self._on_pins)
        self._c, self._elf = _simavr(), elf
        self._uno = ctypes.c_void_p(self._c.uno_new(bytes(elf), round(reference * 1000), self._attend))
        self.memory = (ctypes.c_uint8 * 0x900).from_address(self._c.uno_memory(self._uno))
        self._sent, self._arriving = ctypes.create_string_buffer(1 << 16), b""

    @property
    def time(self):
        return self._c.uno_cycles(self._uno) / HERTZ

    @property
    def resets(self):
        """How many times the watchdog has reset it."""
        return self._c.uno_resets(self._uno)

    def receive(self, data):
        self._arriving += data

    def run(self, seconds, until_line=False):
        """Let time pass, if `until_line` only until the UART has begun a line end. Returns what it sent."""
        sent, end = b"", self.time + seconds
        self._set_alarm()
        while (left := end - self.time) > 0 and not (until_line and b"\n" in sent):
            # simavr's own queue is short, so bytes go in no faster than they can come out.
            count = min(32, max(1, int(left / BYTE)))
            batch, self._arriving = self._arriving[:count], self._arriving[count:]
            for byte in batch:
                self._c.uno_receive(self._uno, byte)
            cycles = ctypes.c_uint64(1 + int(HERTZ * (len(batch) * BYTE if self._arriving else left)))
            count = self._c.uno_run(self._uno, cycles, until_line, self._sent, len(self._sent))
            if self._failure:
                raise self._failure
            assert count >= 0, "the emulated processor has crashed"
            sent += self._sent[:count]
        return sent

    def reset(self):
        self._c.uno_reset(self._uno)

    def set_volts(self, channel, volts):
        self._c.uno_analog(self._uno, channel, round(volts * 1000))

    def set_level(self, pin, level):
        self._c.uno_digital(self._uno, pin, -1 if level is None else int(level))

    def watch(self, pin, changed):
        super().watch(pin, changed)
        self._c.uno_watch(self._uno, pin)

    def _on_pins(self, driven, high):
        try:
            for pin in self._watchers:
                self._changed(pin, high >> pin & 1 if driven >> pin & 1 else None)
            self._set_alarm()
        except BaseException as error:  # ctypes would only print it
            self._failure = error

    def _set_alarm(self):
        alarm = self._ring()
        self._c.uno_alarm(self._uno, ctypes.c_uint64(-1 if alarm == math.inf else math.ceil(alarm * HERTZ)))

    def pulse(self, pin):
        """The seconds that pin 9 or 10 is high, and from one pulse to the next, in Timer1's fast PWM up to ICR1."""
        control, prescaler, top, width = (self.memory[0x80], self.memory[0x81], *map(self._word, (0x86, _PWM[pin][2])))
        assert control >> _PWM[pin][1] & 1 and (control & 3, prescaler >> 3) == (2, 3) and self.duty(pin) is not None
        tick = (None, 1, 8, 64, 256, 1024)[prescaler & 7] / HERTZ
        return (width + 1) * tick, (top + 1) * tick

    def _word(self, address):
        return self.memory[address] | self.memory[address + 1] << 8

    def duty(self, pin):
        """The share of the time that a pin is high, or None if it is not driven."""
        direction, first = (0x2A, 0) if pin < 8 else (0x24, 8) if pin < 14 else (0x27, 14)
        bit = 1 << pin - first
        if not self.memory[direction] & bit:
            return None
        if pin in _PWM and self.memory[_PWM[pin][0]] >> _PWM[pin][1] & 1:
            return self.memory[_PWM[pin][2]] / 255
        return float(bool(self.memory[direction + 1] & bit))

    def peek(self, symbol, layout):
        """A global variable of the sketch, by its `struct` layout."""
        return struct.unpack_from("<" + layout, self.memory, self._symbols[symbol])

    def poke(self, symbol, layout, *values):
        struct.pack_into("<" + layout, self.memory, self._symbols[symbol], *values)

    @functools.cached_property
    def _symbols(self):
        rows = (line.split() for line in subprocess.check_output(["avr-nm", self._elf], text=True).splitlines())
        return {row[2]: int(row[0], 16) & 0xFFFF for row in rows if len(row) == 3}


class Shield:
    """A heater plant on the pins of a TCLab shield, living `speed` times as fast as the board."""

    def __init__(self, plant, speed=1.0, seed=0):
        self.plant, self._speed = plant, speed
        plant.reset(np.random.default_rng(seed))

    @staticmethod
    def outputs(uno):
        return {"Q1": (uno.duty(3) or 0) * 255 / 2, "Q2": (uno.duty(5) or 0) * 255}

    def __call__(self, uno, seconds):
        self.plant.step(self.outputs(uno), round(seconds * self._speed, 3))
        for channel, celsius in zip((0, 2), self.plant.read().values(), strict=True):
            uno.set_volts(channel, 0.5 + celsius / 100)


class UnoOnPty:
    """Runs an Uno on a thread, behind `port`. `wired(uno, seconds)` tends its pins after each slice of time.

    It keeps to real time. In `lockstep` it runs only from a request to the end of the reply, so that its clock shows
    what the wire and the board take, and nothing of the host.
    """

    def __init__(self, uno, wired=lambda uno, seconds: None, lockstep=False):
        self.uno, self._wired, self._lockstep = uno, wired, lockstep
        self._pty, self._stopping = Pty(), False
        self.port, self.turn = self._pty.port, threading.Lock()  # whoever holds it may run the Uno
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._wired(self.uno, 0.0)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._stopping = True
        self._thread.join()
        self._pty.close()

    def _serve(self):
        uno = self.uno
        origin = time.monotonic() - uno.time
        while not self._stopping:
            before = uno.time
            data = self._pty.receive(0.002)
            if not self._lockstep:
                origin = max(origin, time.monotonic() - uno.time - 0.01)  # on a busy machine its clock runs slow
                self._pty.send(uno.run(time.monotonic() - origin - uno.time))
            if data:
                with self.turn:
                    uno.receive(data)
                    self._pty.send(uno.run(0.02, until_line=True) + uno.run(BYTE))
            self._wired(uno, uno.time - before)


class UnoClock(VirtualClock):
    """A host's clock that is a lockstep Uno's own: waiting runs the board. `slack` has the seconds of each wait."""

    def __init__(self, board):
        self._board, self.slack = board, []

    def now(self):
        return self._board.uno.time

    def sleep_until(self, deadline):
        with self._board.turn:
            self.slack.append(deadline - self.now())
            self._board.uno.run(deadline - self.now())
