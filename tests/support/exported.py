"""Running exported policies. Each is called like `qloop.Policy`, or given many rows of inputs at once."""

import ctypes
import json
import runpy
import subprocess

import numpy as np
from support.tools import require
from support.uno import Uno

from qloop.controller.policy.agent import Agent
from qloop.controller.results.evaluation.scores import costs
from qloop.controller.results.evaluation.trials import Schedule, simulate
from qloop.controller.runtime.devices import open_simulator

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror"]
# What puts the built-in heater on the pins of `support.uno.Shield`.
SHIELD_PINS = {
    "device.analog_reference": "external",
    "sensors.T1.pin": "A0",
    "sensors.T1.full_scale": [-50, 280],
    "actuators.Q1.pin": 3,
    "actuators.Q1.full_scale": [0, 127.5],
}
_LIBRARY = """
static qloop_policy one;
void reset(void) { qloop_reset(&one); }
void step(const float *in, float *out) { qloop_step(&one, in, out); }
"""
_UNO = """
static qloop_policy one;
float in[QLOOP_INPUTS], out[QLOOP_OUTPUTS];
volatile char busy;
int main(void) {
    for (;;) {
        while (!busy) {}
        __asm__ volatile("" ::: "memory");
        qloop_step(&one, in, out);
        __asm__ volatile("" ::: "memory");
        busy = 0;
    }
}
"""
_MICROPYTHON = """
import json, sys
sys.path.insert(0, sys.argv[1])
module = __import__(sys.argv[2])
policy = module.Policy()
for line in sys.stdin:
    outputs = policy(dict(zip(module.INPUTS, map(float, line.split()))))
    print(json.dumps([outputs[name] for name in module.OUTPUTS]))
"""


def inputs_of(rig):
    return [*rig.sensors, *rig.setpoints]


class CPolicy:
    """A header, compiled as C99 with every warning an error."""

    def __init__(self, rig, header):
        source, library = header.with_suffix(".c"), header.with_suffix(".so")
        source.write_text(f'#include "{header.name}"\n{_LIBRARY}')
        flags = ["-std=c99", "-O2", "-shared", "-fPIC", *STRICT]
        subprocess.run([require("gcc", "gcc"), *flags, source, "-o", library, "-lm"], check=True)
        self._rig, self._c = rig, ctypes.CDLL(str(library))
        self._in, self._out = (ctypes.c_float * len(inputs_of(rig)))(), (ctypes.c_float * len(rig.actuators))()

    def reset(self):
        self._c.reset()

    def __call__(self, inputs):
        self._in[:] = [inputs[name] for name in inputs_of(self._rig)]
        self._c.step(self._in, self._out)
        return dict(zip(self._rig.actuators, self._out, strict=True))


def python_policy(module):
    return runpy.run_path(str(module))["Policy"]()


def outputs(rig, policy, rows):
    """As 32-bit floats, which is what C gives."""
    policy.reset()
    return np.float32([list(policy(dict(zip(inputs_of(rig), row, strict=True))).values()) for row in rows.tolist()])


def micropython_outputs(module, rows, *options):
    command = [require("micropython", "micropython"), *options, "-c", _MICROPYTHON, module.parent, module.stem]
    text = "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist())
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    assert not done.returncode, done.stdout[-500:] + done.stderr
    return np.float32([json.loads(line) for line in done.stdout.splitlines()])


def closed_loop_cost(rig, policy, trials=None):
    """The mean cost on the rig's simulator with a policy in control."""
    schedule = Schedule.of(rig, trials, seed=2)
    return costs(simulate(rig, lambda seed: open_simulator(rig, seed), _Called(rig, policy), schedule), schedule).mean()


class _Called(Agent):
    def __init__(self, rig, policy):
        self._names, self._policy = rig.names, policy

    def restart(self):
        self._policy.reset()

    def choose(self, values, allowed):
        return tuple(self._policy(dict(zip(self._names, values, strict=True))).values())


def uno_outputs(rig, header, rows):
    """The outputs on an emulated Uno, and the program's ELF file."""
    source, elf = header.with_name("uno.c"), header.with_name("uno.elf")
    source.write_text(f'#include "{header.name}"\n{_UNO}')
    flags = ["-mmcu=atmega328p", "-std=c99", "-Os", *STRICT[:3], "-Werror"]
    subprocess.run([require("avr-gcc", "gcc-avr avr-libc"), *flags, source, "-o", elf, "-lm"], check=True)
    uno, found = Uno(elf), []
    uno.run(0.001)
    for row in rows.tolist():
        uno.poke("in", "f" * len(row), *row)
        uno.poke("busy", "B", 1)
        while uno.peek("busy", "B")[0]:
            uno.run(0.0005)
        found.append(uno.peek("out", "f" * len(rig.actuators)))
    return np.float32(found), elf
