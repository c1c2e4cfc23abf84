"""What the kiln, the fermenter, the hot end and the room share: lumps of heat, and thermometers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

DAY = 86400.0


class Thermal(ABC):
    """Lumps that each have one temperature, integrated by Euler's method. Flows are in W, and capacities in J/K."""

    LONGEST_STEP: ClassVar[float]  # seconds: well under the quickest lump's time constant

    def reset(self, rng: np.random.Generator) -> None:
        self.rng, self.seconds = rng, 0.0
        self._begin()

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        pieces = math.ceil(dt / self.LONGEST_STEP)
        for _ in range(pieces):
            self._flow(outputs, dt / pieces)
            self.seconds += dt / pieces

    @abstractmethod
    def _begin(self) -> None:
        """Set the temperatures."""

    @abstractmethod
    def _flow(self, outputs: Mapping[str, float], dt: float) -> None:
        """Let heat flow for a short time."""

    def _shown(self, temperature: float, noise: float, resolution: float) -> float:
        return resolution * round((temperature + noise * self.rng.standard_normal()) / resolution)

    def _daily(self, peak: float) -> float:
        """From −1 to 1, and greatest at this hour. The plant starts at midnight."""
        return math.cos(math.tau * (self.seconds - 3600 * peak) / DAY)
