"""A 3D printer's hot end, in the draught of a fan that the printer switches as it pleases."""

from collections.abc import Mapping
from dataclasses import dataclass

from qloop.sim.plants.thermal import Thermal


@dataclass
class HotEnd(Thermal):
    """Output `heat` in percent of `watts`; readings `T` in °C, and `fan`, which is 0 or 1.

    The block loses `draught` W/K more while the fan runs.
    """

    watts: float = 50.0
    draught: float = 0.06
    ambient: float = 24.0

    LONGEST_STEP = 0.34

    def _begin(self) -> None:
        self.core = self.block = self.bead = self.ambient
        self.fan, self._until = 0.0, self.rng.uniform(30, 100)

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        super().step(outputs, dt)
        if self.seconds >= self._until:
            self.fan, self._until = 1 - self.fan, self.seconds + self.rng.uniform(30, 100)

    def _flow(self, outputs: Mapping[str, float], dt: float) -> None:
        given = 1.1 * (self.core - self.block)
        lost = (0.085 + self.draught * self.fan) * (self.block - self.ambient)
        self.bead += dt * (self.block - self.bead) / 3.5
        self.core += dt * (self.watts * outputs["heat"] / 100 - given) / 2.6
        self.block += dt * (given - lost) / 13

    def read(self) -> Mapping[str, float]:
        return {"T": self._shown(self.bead, 0.08, 0.05), "fan": self.fan}
