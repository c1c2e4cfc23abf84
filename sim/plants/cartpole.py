"""A pole that swings freely on a cart, which a motor pulls along a track by a belt."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

GRAVITY = 9.81
SUBSTEP = 0.002  # seconds


@dataclass
class CartPole:
    """Output `motor` in V; readings `x` (m) and `angle` (rad, 0 is upright), from encoders. It starts hanging."""

    cart: float = 0.6  # kg, with the motor's rotor as the belt feels it
    pole: float = 0.15  # kg, of an even rod
    length: float = 0.5  # m
    pull: float = 0.9  # N for each volt, at rest
    drag: float = 4.0  # N for each m/s: mostly the motor's back EMF
    friction: float = 0.4  # N, dry
    damping: float = 0.15  # 1/s, at the pivot
    track: float = 0.5  # m from the middle to either stop
    latency: float = 0.02  # seconds until an output acts
    travel: float = 5e-5  # m in one count of the cart's encoder
    counts: int = 2400  # in one turn of the pole's

    def reset(self, rng: np.random.Generator) -> None:
        self.x, self.angle = rng.uniform(-0.01, 0.01), math.pi + rng.uniform(-0.02, 0.02)
        self.speed = self.spin = self._time = self._volts = 0.0
        self._coming: deque[tuple[float, float]] = deque()

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        self._coming.append((self._time + self.latency, outputs["motor"]))
        parts = max(1, round(dt / SUBSTEP))
        for _ in range(parts):
            while self._coming and self._coming[0][0] < self._time + dt / parts / 2:
                self._volts = self._coming.popleft()[1]
            self._move(dt / parts)
            self._time += dt / parts

    def read(self) -> Mapping[str, float]:
        count = math.tau / self.counts
        return {
            "x": round(self.x / self.travel) * self.travel,
            "angle": math.remainder(round(self.angle / count) * count, math.tau),
        }

    def _move(self, h: float) -> None:
        sin, cos = math.sin(self.angle), math.cos(self.angle)
        swinging = self.pole * sin * (self.length / 2 * self.spin**2 - 0.75 * GRAVITY * cos)
        mass = self.cart + self.pole * (1 - 0.75 * cos**2)
        speed = self.speed + (self.pull * self._volts - self.drag * self.speed + swinging) / mass * h
        speed = math.copysign(max(0.0, abs(speed) - self.friction / mass * h), speed)
        if abs(self.x + speed * h) > self.track:
            speed = 0.0
        self.spin += 1.5 / self.length * (GRAVITY * sin * h - (speed - self.speed) * cos) - self.damping * self.spin * h
        self.speed = speed
        self.x, self.angle = self.x + speed * h, self.angle + self.spin * h
