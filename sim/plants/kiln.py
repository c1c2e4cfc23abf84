"""A small electric kiln of firebrick, with a type K thermocouple in a ceramic sheath."""

from collections.abc import Mapping
from dataclasses import dataclass

from qloop.sim.plants.thermal import Thermal


@dataclass
class Kiln(Thermal):
    """Output `heat` in percent of `watts`; reading `T` in °C. `load` is the ware and shelves, in kg."""

    watts: float = 3000.0
    load: float = 6.0
    ambient: float = 20.0

    LONGEST_STEP = 6.0

    def _begin(self) -> None:
        self.coils = self.ware = self.walls = self.sheath = self.ambient

    def _flow(self, outputs: Mapping[str, float], dt: float) -> None:
        given = (self.coils - self.ware) * (11 + 0.02 * self.ware)  # radiation grows with heat
        stored = 14 * (self.ware - self.walls)
        lost = (self.walls - self.ambient) * (1.1 + 0.0005 * self.walls)  # and so does brick's conductivity
        self.sheath += dt * (self.ware - self.sheath) / 45
        self.coils += dt * (self.watts * outputs["heat"] / 100 - given) / 1100
        self.ware += dt * (given - stored) / (2500 + 900 * self.load)
        self.walls += dt * (stored - lost) / 12_000

    def read(self) -> Mapping[str, float]:
        return {"T": self._shown(self.sheath, 0.15, 0.25)}
