"""Mechanisms with encoders only, and rigs for them. The benchmarks use them too."""

import math
import random
from collections import deque
from dataclasses import dataclass

import numpy as np
from support.rigs import drive

from qloop.controller.policy.agent import Agent
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import open_simulator

GRAVITY = 9.81
ANGLE = {"range": [-math.pi, math.pi], "wrap": True}


@dataclass
class Mechanism:
    """Positions `q` and speeds `v`. A subclass gives the accelerations, and names the sensors."""

    latency: int = 1  # periods
    counts: int = 4096  # in a turn
    rub: float = 0.0  # dry friction on the first joint, as a deceleration
    names = ("angle",)
    hanging = (math.pi,)

    def reset(self, rng):
        self.q = [at + rng.uniform(-0.03, 0.03) for at in self.hanging]
        self.v, self._sent = [0.0] * len(self.q), deque([0.0] * self.latency)

    def step(self, outputs, dt):
        self._sent.append(outputs["u"])
        u, h = self._sent.popleft(), dt / 10
        for _ in range(10):
            pushes = self.accelerations(u, *self.q, *self.v)
            self.v = [v + h * push for v, push in zip(self.v, pushes, strict=True)]
            self.v[0] = math.copysign(max(0.0, abs(self.v[0]) - self.rub * h), self.v[0])
            self.q = [q + h * v for q, v in zip(self.q, self.v, strict=True)]

    def read(self):
        count = math.tau / self.counts
        return {
            name: math.remainder(round(q / count) * count, math.tau) for name, q in zip(self.names, self.q, strict=True)
        }


@dataclass
class Rod(Mechanism):
    """On a motor that can hold it 24° from the vertical. 0 is upright."""

    length: float = 0.3
    strength: float = 0.4
    rub: float = 1.0

    def accelerations(self, u, angle, spin):
        return [1.5 * GRAVITY / self.length * (math.sin(angle) + self.strength * u) - 0.2 * spin]


@dataclass
class Disc(Mechanism):
    """A balanced disc, with a constant torque on it that the rig does not measure."""

    load: float = 0.0
    rub: float = 20.0
    hanging = (0.0,)

    def accelerations(self, u, angle, spin):
        return [400 * (u + self.load) - 6 * spin]


@dataclass
class Lagging(Disc):
    """Its motor's torque follows the output with a lag of two periods."""

    torque: float = 0.0

    def accelerations(self, u, angle, spin):
        self.torque += (u - self.torque) * (1 - math.exp(-0.1 / 2))
        return super().accelerations(self.torque, angle, spin)


@dataclass
class Magnet(Mechanism):
    """A ball between two stops under a coil, which holds it at a gap of 8 mm for each ampere."""

    hanging = (13.0,)

    def accelerations(self, u, gap, speed):
        return [1000 * GRAVITY * (1 - (8 * u / min(max(gap, 2), 13)) ** 2)]

    def step(self, outputs, dt):
        super().step(outputs, dt)
        if not 2 < self.q[0] < 13:
            self.q, self.v = [min(max(self.q[0], 2), 13)], [0.0]

    def read(self):
        return {"gap": round(self.q[0], 3)}


@dataclass
class Furuta(Mechanism):
    """A pendulum on the end of an arm that a motor turns."""

    rod: float = 0.2
    arm: float = 0.12
    mass: float = 0.04
    rub: float = 0.5
    names = ("arm", "angle")
    hanging = (0.0, math.pi)

    def accelerations(self, u, arm, angle, turning, spin):
        sin, cos = math.sin(angle), math.cos(angle)
        own, shared = self.mass * self.rod**2 / 3, self.mass * self.arm * self.rod / 2
        whole = 3e-4 + self.mass * self.arm**2 + own * sin**2
        first = 0.05 * u - 6e-4 * turning - 2 * own * sin * cos * turning * spin + shared * sin * spin**2
        second = self.mass * GRAVITY * self.rod / 2 * sin + own * sin * cos * turning**2 - 3e-5 * spin
        det = whole * own - (shared * cos) ** 2
        return [(own * first - shared * cos * second) / det, (whole * second - shared * cos * first) / det]


@dataclass
class Wheel(Mechanism):
    """A pendulum with a reaction wheel at its end."""

    names = ("wheel", "angle")
    hanging = (0.0, math.pi)

    def accelerations(self, u, wheel, angle, turning, spin):
        torque = 0.06 * (u - turning / 120)
        swing = (0.2 * math.sin(angle) - torque - 2e-4 * spin) / 5e-3
        return [torque / 4e-4 - swing, swing]


RIGS = {
    "Rod": {"cost": "angle**2", "sensors": {"angle": ANGLE}, "episode": {"steps": 150}},
    "Disc": {"cost": "abs(angle - aim)", "sensors": {"angle": ANGLE}, "setpoints": {"aim": {"range": [-1, 1]}}},
    "Lagging": {"cost": "abs(angle)", "sensors": {"angle": ANGLE}},
    "Magnet": {
        "period": 0.002,
        "cost": "abs(gap - 9)",
        "sensors": {"gap": {"range": [0, 14]}},
        "actuators": {"u": {"range": [0, 2.4], "safe": 0}},
    },
    "Furuta": {
        "cost": "1 - cos(angle) + 0.1 * arm**2",
        "sensors": {"arm": ANGLE, "angle": ANGLE},
        "episode": {"steps": 150},
    },
    "Wheel": {"cost": "1 - cos(angle)", "sensors": {"wheel": ANGLE, "angle": ANGLE}, "episode": {"steps": 150}},
}


def rig_for(plant, keys=None, **params):
    motor = {"u": {"range": [-1, 1], "safe": 0}}
    table = {"name": plant, "period": 0.02, "limits": "none", "actuators": motor}
    return Rig.model_validate(
        table | {"sim": {"plant": f"{__file__}:{plant}", "params": params}} | RIGS[plant] | (keys or {})
    )


def upright(log):
    """Whether the last second was spent within 0.3 rad of the top."""
    return bool(np.abs(log.column("angle")[-50:]).max() < 0.3)


class Shaking(Agent):
    """Holds each random level for a few periods."""

    def __init__(self, rig):
        self.dice, self.actions = random.Random(0), Actions(rig).values
        self.outputs = self.actions[0]

    def choose(self, values, allowed):
        if self.dice.random() < 0.25:
            self.outputs = self.dice.choice(self.actions)
        return self.outputs


def log_of(rig, steps, agent=None, seed=0):
    with open_simulator(rig, seed) as device:
        return drive(rig, device, steps, agent or Shaking(rig))
