"""A room of masonry in winter, with an oil-filled electric radiator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from qloop.sim.plants.thermal import DAY, Thermal


@dataclass
class Room(Thermal):
    """Output `heat`, 0 or 1; readings `T` and `outside` in °C. Outside it is `climate` on average."""

    watts: float = 2000.0
    climate: float = 6.0

    LONGEST_STEP = 120.0

    def _begin(self) -> None:
        self.radiator = self.air = 20.0
        self.masonry, self._front = 19.5, self.rng.uniform(0, math.tau)

    @property
    def outside(self) -> float:
        """Warmest in the afternoon, with a mild spell and a cold one every five days."""
        return self.climate + 3 * self._daily(15) + 3 * math.sin(math.tau * self.seconds / (5 * DAY) + self._front)

    def _flow(self, outputs: Mapping[str, float], dt: float) -> None:
        outside = self.outside
        given, stored = 35 * (self.radiator - self.air), 420 * (self.air - self.masonry)
        self.radiator += dt * (self.watts * outputs["heat"] - given) / 20_000
        self.air += dt * (given - stored - 28 * (self.air - outside)) / 350_000
        self.masonry += dt * (stored - 17 * (self.masonry - outside)) / 7e6

    def read(self) -> Mapping[str, float]:
        return {"T": self._shown(self.air, 0.03, 1 / 16), "outside": self._shown(self.outside, 0.05, 1 / 16)}
