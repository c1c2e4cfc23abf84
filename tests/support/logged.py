"""Logs of small plants, written as difference equations, under random steps or a PI loop."""

from collections import deque

import numpy as np

from qloop.controller.learning.twin.identify import identify
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FIRST, LINKED, Log


def rig_with(sensors=("y",), actuators=("u",)):
    """Sensors run from 0 to 100, unless given as a dict of tables, and actuators from 0 to 1."""
    tables = sensors if isinstance(sensors, dict) else {name: {"range": [0, 100]} for name in sensors}
    outputs = {name: {"range": [0, 1], "safe": 0} for name in actuators}
    return Rig.model_validate({"period": 1.0, "cost": next(iter(tables)), "sensors": tables, "actuators": outputs})


def log_of(readings, outputs, rig=None):
    flags = np.r_[FIRST, np.full(len(outputs) - 1, LINKED)]
    rows = np.c_[np.arange(len(outputs)), flags, np.zeros((len(outputs), 2)), readings, outputs]
    return Log(rig or rig_with(), rows.astype(np.float64))


def steps(count, seed=0, hold=20):
    """Off at first, and then at a new level every so often."""
    return np.r_[np.zeros(4), np.repeat(np.random.default_rng(seed).random(count // hold + 1), hold)][:count]


def noisy(values, seed=0, noise=0.05):
    return values + np.random.default_rng([seed, 1]).normal(0, noise, np.shape(values))


def respond(move, state, *inputs):
    """The first element of the state at each row, before `move(*state, *inputs)` gives the next state."""
    shown = []
    for now in zip(*inputs, strict=True):
        shown.append(state[0])
        state = move(*state, *now)
    return np.array(shown)


class Block:
    """An element and a block that rests at 20, with a probe. Each change is a function of the row."""

    def __init__(self, gain=lambda t: 60.0, load=lambda t: 0.0, probe=lambda t, true, last: true, delay=0):
        self.gain, self.load, self.probe, self.delay = gain, load, probe, delay

    def run(self, count, control, seed=0):
        """`control(t, reading)` gives the output."""
        block, element, shown, line = 20.0, 0.0, 20.0, deque([0.0] * self.delay)
        noise, readings, outputs = noisy(np.zeros(count), seed), [], []
        for t in range(count):
            shown = self.probe(t, block + noise[t], shown)
            readings.append(shown)
            outputs.append(control(t, shown))
            line.append(outputs[-1])
            element += 0.3 * (line.popleft() - element)
            block += (20 + self.gain(t) * element + self.load(t) - block) / 30
        return log_of(readings, outputs)


def follow(outputs):
    return lambda t, reading: outputs[t]


def regulate(target, probing=100):
    """A PI loop on `target(t)`, after random steps."""
    first, integral = steps(probing, hold=12), 0.0

    def control(t, reading):
        nonlocal integral
        if t < probing:
            return first[t]
        error = target(t) - reading
        integral = min(max(integral + 0.004 * error, 0.0), 1.0)
        return min(max(integral + 0.08 * error, 0.0), 1.0)

    return control


def history(log, sizes, twin=None, prior=None):
    """What `identify` finds as the log grows."""
    found = []
    for size in sizes:
        found.append(identify(log[:size], twin, prior))
        twin = found[-1].twin
    return found


def gain_of(twin, sensor="y", source="u"):
    """What the source's whole range moves the sensor by, in the end."""
    facts = twin.facts["sensors"][sensor]
    return facts["sources"][source]["rate"] * (facts["time_constant"] + 0.5)


def crossed_tanks(outputs, seed=0, start=(60.0, 60.0, 25.0, 25.0)):
    """Each pump fills one tank, and a hidden one above the other."""
    levels, shown = np.array(start), []
    for u, v in outputs:
        shown.append(levels[:2])
        for _ in range(5):
            a, b, c, d = np.sqrt(levels) * (0.25, 0.18, 0.25, 0.18)
            levels = np.maximum(levels + np.array([1.4 * u + c - a, v + d - b, 2.2 * v - c, 1.6 * u - d]), 0.0)
    return log_of(noisy(np.array(shown), seed, 0.15), outputs, rig_with("ab", "uv"))
