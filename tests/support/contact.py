"""Simple plants, and a bare loop that meets them with no twin."""

import math
from collections import deque

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Step

FIVE = {"levels": [0, 25, 50, 75, 100], "safe": 0}


def rig_of(target=45.0, limit=None, cost="abs(T - target)", actuators=None, sensor=None, **more):
    sensor = {"range": [15, 85]} | ({"limit": limit} if limit else {}) | (sensor or {})
    setpoint = target if isinstance(target, dict) else {"value": target}
    table = {"period": 1.0, "cost": cost, "sensors": {"T": sensor}, "setpoints": {"target": setpoint}}
    return Rig.model_validate(table | {"actuators": actuators or {"heat": FIVE}} | more)


class Lags:
    """T tends to `ambient` plus the gains times the outputs, through a minor lag, a main lag and dead time.

    Times are in periods. From `at` on, the sensor is "frozen", or "off" and on its way to ambient, with the lag `off`.
    """

    off, noise, steps = 6, 0.04, 16  # the last is how many make a degree

    def __init__(self, gains=(0.6,), main=28, minor=3, delay=0, ambient=21, start=None, fault=None, at=0, seed=0):
        self.gains, self.main, self.minor, self.ambient, self.fault, self.at = gains, main, minor, ambient, fault, at
        self.true = self.probe = self.shown = float(ambient if start is None else start)
        self.drive, self.pipe, self.rng = 0.0, deque([self.true] * delay), np.random.default_rng(seed)
        self.trace, self.outputs = [], []

    def having(self, **more):
        vars(self).update(more)
        return self

    def read(self):
        if not (self.fault == "frozen" and len(self.trace) >= self.at):
            self.shown = round(self.steps * (self.probe + self.rng.normal(0, self.noise))) / self.steps
        return self.shown

    def step(self, outputs):
        self.drive += (np.dot(self.gains, outputs) - self.drive) * -math.expm1(-1 / self.minor)
        self.true += (self.ambient + self.drive - self.true) * -math.expm1(-1 / self.main)
        self.pipe.append(self.true)
        touching, off = self.pipe.popleft(), self.fault == "off" and len(self.trace) >= self.at
        self.probe = self.probe + (self.ambient - self.probe) / self.off if off else touching
        self.trace.append(self.true)
        self.outputs.append(outputs)


def meet(rig, plant, steps, contact=None, explorer=None, wish=None, policy=None):
    """The outputs are the explorer's, or `wish()`, or flat out, as far as `contact` allows. Returns its trip."""
    outputs, target = tuple(rig.spec.safe.values()), rig.setpoints["target"].value or 45.0
    for _ in range(steps):
        values = (plant.read(), target, *outputs)
        if contact and (trip := contact.inspect(values[:1], outputs)):
            return trip
        if explorer:
            outputs = explorer.choose(values, -1, policy and (lambda shift=(0,), v=values: policy(v, shift)), None)
        else:
            outputs = wish() if wish else tuple(it.levels[-1] for it in rig.actuators.values())
        if contact:
            outputs = tuple(min(max(it, low), high) for it, (low, high) in zip(outputs, contact.ends, strict=True))
        if explorer:
            explorer.learn(Step(values), outputs)
        plant.step(outputs)
    return None
