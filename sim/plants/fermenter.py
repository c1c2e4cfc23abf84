"""A bucket of beer in a fridge that also has a tube heater."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from qloop.sim.plants.thermal import DAY, Thermal


@dataclass
class Fermenter(Thermal):
    """Outputs `heat` and `cool`, each 0 or 1; readings `T`, the beer, and `air` in °C.

    The yeast's own heat peaks at `yeast` watts after a day and a half, and then dies away.
    """

    litres: float = 23.0
    yeast: float = 8.0
    ambient: float = 19.0
    start: float = 19.0

    LONGEST_STEP = 50.0

    def _begin(self) -> None:
        self.beer = self.well = self.start
        self.air = self.plate = self.tube = self.ambient

    def _flow(self, outputs: Mapping[str, float], dt: float) -> None:
        age = self.seconds / (1.5 * DAY)
        brewed = self.yeast * (age * math.exp(1 - age)) ** 4
        warmed, chilled = 2.5 * (self.tube - self.air), 7 * (self.air - self.plate)
        passed, leaked = 7 * (self.air - self.beer), 1.1 * (self.ambient + 1.5 * self._daily(16) - self.air)
        self.well += dt * (self.beer - self.well) / 150
        self.tube += dt * (45 * outputs["heat"] - warmed) / 500
        self.plate += dt * (chilled - outputs["cool"] * (100 + 1.5 * self.plate)) / 2200
        self.air += dt * (warmed - chilled - passed + leaked) / 6000
        self.beer += dt * (passed + brewed) / (4100 * self.litres)

    def read(self) -> Mapping[str, float]:
        return {"T": self._shown(self.well, 0.02, 1 / 16), "air": self._shown(self.air, 0.02, 1 / 16)}
