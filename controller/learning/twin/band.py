"""Where learning may take the readings."""

import numpy as np

from qloop.controller.model.bank import Bank
from qloop.controller.rig.actions import Values
from qloop.controller.rig.aims import Aims
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.first_contact import limits_of
from qloop.controller.store.rows import Floats

SHARE = 0.05  # of the way from the first reading to the aim: the band, unless the rig gives one
STEPS = 4  # of a sensor: a smaller movement is mostly rounding
CLEARANCE = 0.02  # of a sensor's range: learning stays so far inside a limit
NUDGE = 0.01  # of a setpoint's range, to see which aim goes with it
MOST_SENSORS = 8  # that are followed where the rig singles out none


class Band:
    """Arrays are by sensor, in the order of `names`. Call `move` before the rest."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._aims = rig, Aims(rig)
        continuous = [name for name, it in rig.sensors.items() if not it.discrete]
        self.names = [name for name in continuous if name in self._aims.sensors or rig.sensors[name].limit]
        self.names = self.names or continuous[:MOST_SENSORS]
        sensors = [rig.sensors[name] for name in self.names]
        limits = np.reshape([limits_of(sensor) for sensor in sensors], (-1, 2))
        clearance = np.minimum([CLEARANCE * sensor.span for sensor in sensors], (limits[:, 1] - limits[:, 0]) / 4)
        self._limits = limits[:, 0] + clearance, limits[:, 1] - clearance
        self._setpoints: Values | None = None
        self.first: list[float] | None = None  # the first readings
        self.aims = np.zeros((len(sensors), 2))  # the lowest and highest reading at which the cost is least
        self.slopes = np.zeros((len(sensors), len(rig.setpoints)))  # of the aims, by setpoint

    def move(self, readings: Values, setpoints: Values) -> None:
        if setpoints == self._setpoints:
            return
        self.first = self.first or [readings[self._rig.names.index(name)] for name in self.names]
        self.aims = self._find(readings, setpoints)
        for k, name in enumerate(self._rig.setpoints if self._setpoints is None else ()):
            low, high = self._rig.ends(name)
            nudge = NUDGE * (high - low or abs(low) or 1.0)
            nudged = self._find(readings, (*setpoints[:k], setpoints[k] + nudge, *setpoints[k + 1 :]))
            aimed = np.isfinite(self.aims[:, 0])
            self.slopes[aimed, k] = (nudged[aimed] - self.aims[aimed]).mean(axis=1) / nudge
        self._setpoints = setpoints

    @property
    def behind(self) -> Floats:
        """−1 where the first reading was below the aim, 1 where it was above, and otherwise 0."""
        return np.asarray(np.sign(self._way))

    @property
    def _way(self) -> Floats:
        first = np.array(self.first)
        return np.asarray(first - np.clip(first, *self.aims.T))

    def widths(self, bank: Bank) -> Floats:
        """How far past its aim each reading may be taken."""
        if self._rig.learning.band is not None:
            return np.full(len(self.names), self._rig.learning.band)
        return np.asarray(np.max([SHARE * np.abs(self._way), STEPS * bank.steps, bank.pulses().max(axis=1)], axis=0))

    def ends(self, below: Floats, above: Floats) -> tuple[Floats, Floats]:
        """The readings so far below and above the aims, kept inside the limits."""
        return np.clip(self.aims[:, 0] - below, *self._limits), np.clip(self.aims[:, 1] + above, *self._limits)

    def _find(self, readings: Values, setpoints: Values) -> Floats:
        found = self._aims.at(readings + setpoints)
        return np.reshape([found.get(name, (-np.inf, np.inf)) for name in self.names], (-1, 2))
