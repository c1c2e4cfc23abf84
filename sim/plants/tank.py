"""A tank that a pump fills and gravity drains."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass
class Tank:
    """Output `pump` in percent; reading `level` in cm. The outflow follows Torricelli's law."""

    area: float = 150.0  # cm²
    outlet: float = 0.35  # cm²
    flow: float = 120.0  # cm³/s from the pump at full speed
    pump_lag: float = 2.0  # s
    height: float = 50.0  # cm; it spills above this
    noise: float = 0.05
    resolution: float = 0.1

    def reset(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._inflow = 0.0
        self.level = 0.0

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        asked = self.flow * min(max(outputs["pump"], 0.0), 100.0) / 100
        parts = max(1, math.ceil(dt / 0.25))
        for _ in range(parts):
            self._inflow += (asked - self._inflow) * -math.expm1(-dt / parts / self.pump_lag)
            outflow = self.outlet * math.sqrt(2 * 981 * self.level)
            self.level += (self._inflow - outflow) / self.area * dt / parts
            self.level = min(max(self.level, 0.0), self.height)

    def read(self) -> Mapping[str, float]:
        noisy = self.level + self.noise * self._rng.standard_normal()
        return {"level": round(noisy / self.resolution) * self.resolution if self.resolution else noisy}
