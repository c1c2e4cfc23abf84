"""The Temperature Control Lab: two heaters that warm each other, each with a lagging sensor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# Rates of change of (H1, H2, T1, T2), as excess over ambient, given those and the two heating rates.
_RATES = np.zeros((6, 6))
_RATES[0] = [-1 / 20 - 1 / 100, 1 / 100, 0, 0, 1, 0]
_RATES[1] = [1 / 100, -1 / 20 - 1 / 100, 0, 0, 0, 1]
_RATES[2] = [1 / 140, 0, -1 / 140, 0, 0, 0]
_RATES[3] = [0, 1 / 140, 0, -1 / 140, 0, 0]


@lru_cache(maxsize=64)
def _transition(dt: float) -> NDArray[np.float64]:
    from scipy.linalg import expm

    return np.asarray(expm(_RATES * dt)[:4])


@dataclass
class Heater:
    """Outputs Q1 and Q2 in percent; readings T1 and T2 in °C. Every field may change while it runs."""

    ambient: float = 21.0
    power1: float = 200.0
    power2: float = 100.0
    noise: float = 0.043
    resolution: float = 0.3223

    def reset(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.temperatures = [self.ambient] * 4  # H1, H2, T1, T2, free of noise

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        if "Q1" not in outputs and "Q2" not in outputs:  # either may be left off, but not both
            raise KeyError("Q1")
        q1, q2 = (min(max(outputs.get(name, 0.0), 0.0), 100.0) for name in ("Q1", "Q2"))
        excess = [t - self.ambient for t in self.temperatures]
        heating = [self.power1 * q1 / 5720, self.power2 * q2 / 5720]
        self.temperatures = (_transition(dt).dot(excess + heating) + self.ambient).tolist()

    def read(self) -> Mapping[str, float]:
        return {"T1": self._sense(self.temperatures[2]), "T2": self._sense(self.temperatures[3])}

    def _sense(self, temperature: float) -> float:
        noisy = temperature + self.noise * self._rng.standard_normal()
        return math.floor(noisy / self.resolution) * self.resolution if self.resolution else noisy
