"""A rod on a motor too weak to lift it in one swing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass
class Pendulum:
    """Output `torque` in N·m; readings `angle` (rad, 0 is upright) from an encoder and `speed` (rad/s)."""

    gravity: float = 10.0
    mass: float = 1.0
    length: float = 1.0
    friction: float = 0.02  # 1/s
    top_speed: float = 8.0
    noise: float = 0.01  # rad/s
    counts: int = 4096  # of the encoder, in one turn

    def reset(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.angle = rng.uniform(-math.pi, math.pi)
        self.speed = rng.uniform(-1.0, 1.0)

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        drive = 3 * outputs["torque"] / (self.mass * self.length**2)
        parts = max(1, math.ceil(dt / 0.0125))
        for _ in range(parts):
            pull = 1.5 * self.gravity / self.length * math.sin(self.angle)
            self.speed += (pull + drive - self.friction * self.speed) * dt / parts
            self.speed = min(max(self.speed, -self.top_speed), self.top_speed)
            self.angle += self.speed * dt / parts

    def read(self) -> Mapping[str, float]:
        count = math.tau / self.counts
        return {
            "angle": math.remainder(round(self.angle / count) * count, math.tau),
            "speed": self.speed + self.noise * self._rng.standard_normal(),
        }
