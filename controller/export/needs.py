"""The memory and time that a policy's C takes on a board, estimated from above without a compiler.

Flash comes from the operations in the translation. Time comes from running it, with each line counted, on readings
from the run. The costs of operations were set against avr-gcc and arm-none-eabi-gcc at -Os, on emulated processors;
benchmarks/exports.py compares them again.
"""

from collections import Counter
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from qloop.controller.export.code import python_around
from qloop.controller.export.learned import Learned
from qloop.controller.export.machine import assemble, translate
from qloop.controller.export.packing import Packed
from qloop.controller.export.translator.languages import PYTHON
from qloop.controller.export.translator.places import Array, Function, Kind, Line
from qloop.controller.export.translator.writing import python_code
from qloop.controller.store.reader import RunReader

BUSY = 0.5  # of a period: the most that a step may take, since its outputs come that much later than they should
STRETCHES, STRETCH = 3, 12  # of the log, and the rows in each. Each begins with a reset, which is the hardest tick


class Processor(NamedTuple):
    size: Mapping[str, float]  # bytes for each operation that is written
    cycles: Mapping[str, float]  # for each that is run
    library: int  # bytes of arithmetic routines that any policy needs
    function: int  # bytes more for each function of libm
    slow: int  # cycles for one of those
    word: int  # bytes of an int


def _costs(*numbers: float) -> dict[str, float]:
    names = "add multiply divide compare integer literal local memory indexed flash call loop pause"
    return dict(zip(names.split(), numbers, strict=True))


AVR = Processor(
    _costs(8, 8, 8, 12, 5, 8, 7, 16, 22, 14, 14, 16, 4),
    _costs(105, 125, 470, 60, 3, 4, 4, 8, 14, 25, 40, 6, 30),
    1600,
    350,
    2200,
    2,
)
_THUMB = _costs(5, 5, 5, 10, 2.5, 6, 1.5, 4, 8, 8, 8, 8, 4)
CORTEX_M4F = Processor(_THUMB, _costs(1, 1, 14, 5, 1, 1, 0.3, 2, 2, 3, 10, 4, 0), 1500, 2200, 150, 4)
CORTEX_M0 = Processor(_THUMB, _costs(80, 135, 450, 65, 2, 2, 2, 4, 6, 6, 20, 6, 0), 5500, 2500, 4500, 4)


class Target(NamedTuple):
    """A board. Its `flash` and `ram` are what a sketch with no host leaves to the policy and the parts."""

    title: str
    processor: Processor
    hertz: float
    flash: int
    ram: int
    faster: str = "name a faster board with --board"


TARGETS = {
    "uno": Target("an Uno", AVR, 16e6, 32_256 - 5000, 2048 - 360),
    "leonardo": Target("a Leonardo", AVR, 16e6, 28_672 - 7500, 2560 - 360),
    "mega": Target("a Mega", AVR, 16e6, 60_000, 8192 - 500),  # constants must lie in its first 64 kB
    "zero": Target("a Zero", CORTEX_M0, 48e6, 262_144 - 40_000, 32_768 - 6000),
    "r4": Target("an Uno R4", CORTEX_M4F, 48e6, 262_144 - 70_000, 32_768 - 16_000),
    "rp2040": Target("an RP2040", CORTEX_M0, 133e6, 2_000_000 - 100_000, 200_000),
    # These two are taken for the ARM that they are most like. An ESP8266 keeps its constants in RAM.
    "esp32": Target("an ESP32", CORTEX_M4F, 240e6 / 2, 1_310_720 - 350_000, 100_000),
    "esp8266": Target("an ESP8266", CORTEX_M0, 80e6, 45_000, 10_000),
}
# Only its speed is held against a policy, at 4 µs for any operation: an assumption, since none could be timed.
MICROPYTHON = Target(
    "a MicroPython board",
    Processor(_THUMB, dict.fromkeys(_THUMB, 1), 0, 0, 10, 4),
    250_000,
    2**31,
    2**31,
    "write an Arduino sketch, or give --board other if yours is faster",
)


class Needs(NamedTuple):
    board: str
    flash: int  # with the tables
    ram: int  # with the stack
    seconds: float  # of the longest step
    usual_seconds: float  # of the median one
    fits: bool


class Survey:
    """A policy's operations, as written and as run."""

    def __init__(self, learned: Learned, packed: Packed, frugal: bool) -> None:
        self._learned, self._machine = learned, assemble(learned.rig, packed, learned.exact, frugal)
        self.translation = translate(self._machine, PYTHON)
        lines = [line for function in self.translation.functions for line in function.lines]
        self.written = Counter(each for line in lines for each in line.operations)

    def needs(self, target: Target) -> Needs:
        processor = target.processor
        cycles = [sum(processor.cycles.get(name, processor.slow) * n for name, n in it.items()) for it in self.steps]
        seconds = np.array(cycles) / target.hertz
        flash, ram, longest = self.flash(processor), self.ram(processor), float(seconds.max())
        fits = flash <= target.flash and ram <= target.ram and longest <= BUSY * self._learned.rig.period
        return Needs(target.title, flash, ram, longest, float(np.median(seconds)), fits)

    def flash(self, processor: Processor) -> int:
        code = sum(processor.size.get(name, processor.size["call"]) * n for name, n in self.written.items())
        library = processor.library + processor.function * len(self.written.keys() - processor.size.keys())
        return round(code) + library + sum(it.data.size * it.width for it in self.translation.constants)

    def ram(self, processor: Processor) -> int:
        def size(array: Array) -> int:
            return array.data.size * (processor.word if array.stored_type == "int" else array.width)

        @cache
        def stack(function: Function) -> int:
            own = sum(4 if it.kind == Kind.REAL else processor.word for it in function.places.values() if it.live)
            return (
                4 * processor.word
                + own
                + max((stack(it) for it in function.uses if isinstance(it, Function)), default=0)
            )

        rooms = Counter[str]()
        for array in self.translation.state:
            rooms[array.room] += size(array)
        return rooms.pop("") + max(rooms.values(), default=0) + stack(self.translation.entry)

    @cached_property
    def steps(self) -> list[Counter[str]]:
        """The operations run in each of some steps."""
        lines: list[Line] = []
        code = python_code(self.translation, lines)
        counts, steps = [0] * len(lines), []
        module: dict[str, Any] = {"_counts": counts}
        exec(python_around(self._learned, self._machine, self.translation, code), module)
        for stretch in self._stretches():
            policy = module["Policy"]()
            for row in stretch:
                counts[:] = [0] * len(lines)
                policy(dict(zip(module["INPUTS"], row, strict=False)))
                steps.append(step := Counter[str]())
                for line, count in zip(lines, counts, strict=True):
                    for name in line.operations if count else ():
                        step[name] += count
        return steps

    def _stretches(self) -> list[list[list[float]]]:
        with RunReader(self._learned.run) as reader:
            starts = np.linspace(reader.first, max(reader.first, reader.rows - STRETCH), STRETCHES).astype(int)
            return [reader.log(start, start + STRETCH).values.tolist() for start in starts.tolist()]
