"""A C header on an emulated processor. Each is called like `qloop.Policy`, and notes the memory and time it takes."""

import struct
import subprocess
from pathlib import Path

import unicorn
from support.exported import STRICT, inputs_of
from support.tools import require
from support.uno import HERTZ, Shield, Uno, compile_sketch, footprint
from unicorn import arm_const

_PROGRAM = """
static qloop_policy one;
float in[QLOOP_INPUTS], out[QLOOP_OUTPUTS];
volatile char busy;  // 1 for a step, 2 for a reset
void serve(void) {
    if (busy == 1) qloop_step(&one, in, out);
    else qloop_reset(&one);
    __asm__ volatile("" ::: "memory");
    busy = 0;
}
int main(void) {
    for (;;) {
        while (!busy) {}
        __asm__ volatile("" ::: "memory");
        serve();
    }
}
"""
_PAINT = 0xA5  # on the stack, to show how deep it has gone


class _OnProcessor:
    def __init__(self, rig, header, compiler, *flags):
        source, self.elf = header.with_name("board.c"), header.with_name("board.elf")
        source.write_text(f'#include "{header.name}"\n{_PROGRAM}')
        flags = ["-std=c99", "-Os", *STRICT[:3], "-Werror", *flags]
        subprocess.run([compiler, *flags, source, "-o", self.elf, "-lm"], check=True)
        self._rig, self.cycles = rig, []

    def reset(self):
        self._serve(2)

    def __call__(self, inputs):
        values = [inputs[name] for name in inputs_of(self._rig)]
        self._poke("in", "f" * len(values), *values)
        self.cycles.append(self._serve(1))
        return dict(zip(self._rig.actuators, self._peek("out", "f" * len(self._rig.actuators)), strict=True))


class OnUno(_OnProcessor):
    def __init__(self, rig, header):
        super().__init__(rig, header, require("avr-gcc", "gcc-avr avr-libc"), "-mmcu=atmega328p")
        self._uno = uno = Uno(self.elf)
        self._poke, self._peek = uno.poke, uno.peek
        self.flash, self._static = footprint(self.elf)
        uno.run(0.002)
        paint(uno, self._static)

    @property
    def ram(self):
        return 2048 - unused_ram(self._uno, self._static)

    def _serve(self, what):
        began = self._uno.time
        self._poke("busy", "B", what)
        while self._peek("busy", "B")[0]:
            self._uno.run(0.0002)
        return round((self._uno.time - began) * HERTZ)


class SketchOnUno:
    """A sketch with no host for the heater on `SHIELD_PINS`. Its period is cut to `seconds`, to save emulated time."""

    def __init__(self, main, seconds):
        text = Path(main).read_text().replace("PERIOD = 5000000UL", f"PERIOD = {round(seconds * 1e6)}UL")
        text = text.replace("FIRST = 1000000UL", "FIRST = 5000UL")
        Path(main).write_text(text.replace("  board.tend();  //", "  while (digitalRead(7)) {}\n  board.tend();  //"))
        self.elf, self._seconds = compile_sketch(main), seconds
        self.flash, self._static = footprint(self.elf)
        self.reset()

    def reset(self):
        self.uno, self.log = Uno(self.elf), b""
        self.log += self.uno.run(0.002)
        paint(self.uno, self._static)

    @property
    def unused_ram(self):
        return unused_ram(self.uno, self._static)

    def __call__(self, inputs):
        self.uno.set_volts(0, max(0.0, 0.5 + inputs["T1"] / 100))
        self.log += (sent := self.uno.run(self._seconds))
        self.fault = sent.decode().partition("# ")[2].strip() or None
        return {"Q1": Shield.outputs(self.uno)["Q1"]}


def paint(uno, static):
    """Mark the RAM between an Uno's variables and the top of its stack."""
    for address in range(0x100 + static, uno.memory[0x5D] | uno.memory[0x5E] << 8):
        uno.memory[address] = _PAINT


def unused_ram(uno, static):
    free = bytes(uno.memory[0x100 + static :])
    return len(free) - len(free.lstrip(bytes([_PAINT])))


class OnArm(_OnProcessor):
    """A "cortex-m4" with its FPU, or a "cortex-m0plus". Its `cycles` are instructions, if `counting`."""

    TOP, END = 0x400000, 0x100

    def __init__(self, rig, header, cpu, counting=False):
        compiler = require("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi")
        fpu = ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"] * (cpu == "cortex-m4")
        flags = ["-mthumb", f"-mcpu={cpu}", *fpu, "-nostartfiles", "--specs=nano.specs", "-Wl,-e,serve,--gc-sections"]
        super().__init__(rig, header, compiler, *flags, *STRICT)
        self.flash, self._static = footprint(self.elf)
        table = subprocess.check_output(["arm-none-eabi-nm", self.elf], text=True)
        self._symbols = {row[-1]: int(row[0], 16) for row in map(str.split, table.splitlines()) if len(row) == 3}
        subprocess.run(["arm-none-eabi-objcopy", "-O", "binary", self.elf, image := self.elf.with_suffix(".bin")])
        self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self._cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        self._cpu.mem_map(0, self.TOP)
        self._cpu.mem_write(0x8000, image.read_bytes())  # where the linker puts it unless told otherwise
        self._cpu.mem_write(self.TOP - 0x4000, bytes([_PAINT]) * 0x4000)
        self._count, self._lengths = 0, {}
        if counting:
            self._cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._on_block)

    @property
    def ram(self):
        return self._static + len(bytes(self._cpu.mem_read(self.TOP - 0x4000, 0x4000)).lstrip(bytes([_PAINT])))

    def _on_block(self, cpu, address, size, _):
        if address not in self._lengths:
            halves, count = list(struct.unpack(f"<{size // 2}H", cpu.mem_read(address, size))), 0
            while halves:
                del halves[: 1 + (halves[0] >= 0xE800)]  # the first half of a 32-bit instruction
                count += 1
            self._lengths[address] = count
        self._count += self._lengths[address]

    def _poke(self, symbol, layout, *values):
        self._cpu.mem_write(self._symbols[symbol], struct.pack("<" + layout, *values))

    def _peek(self, symbol, layout):
        return struct.unpack("<" + layout, self._cpu.mem_read(self._symbols[symbol], struct.calcsize("<" + layout)))

    def _serve(self, what):
        self._poke("busy", "B", what)
        self._cpu.reg_write(arm_const.UC_ARM_REG_SP, self.TOP)
        self._cpu.reg_write(arm_const.UC_ARM_REG_LR, self.END | 1)
        self._count = 0
        self._cpu.emu_start(self._symbols["serve"] | 1, self.END)
        return self._count
