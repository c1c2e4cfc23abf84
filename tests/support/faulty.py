"""A heater to which things happen."""

import math

from qloop.sim.plants.heater import Heater


class Unlucky(Heater):
    """From step `at` on it suffers `fault`: a dict of new fields, "frozen", or the seconds in which a probe that has
    come off cools. `hottest` is the true temperature's peak, the heat still on its way included."""

    def __init__(self, at, fault):
        super().__init__()
        self._at, self._fault, self._steps, self._probe, self.hottest = at, fault, 0, None, 0.0

    def step(self, outputs, dt):
        if self._steps == self._at and isinstance(self._fault, dict):
            vars(self).update(self._fault)
        elif self._steps == self._at:
            self._probe, self._shown = self.temperatures[2], super().read()
        self._steps += 1
        super().step(outputs, dt)
        heater, _, sensed, _ = self.temperatures
        self.hottest = max(self.hottest, sensed + 0.05 * max(0.0, heater - sensed))
        if self._probe is not None and self._fault != "frozen":
            self._probe = self.ambient + (self._probe - self.ambient) * math.exp(-dt / self._fault)

    def read(self):
        if self._probe is None:
            return super().read()
        return self._shown if self._fault == "frozen" else {"T1": self._sense(self._probe)}
