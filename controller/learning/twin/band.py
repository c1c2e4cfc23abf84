"""Where learning may take the readings."""

import numpy as np

from qloop.controller.model.bank import QUIET, VISIBLE, Bank
from qloop.controller.rig.actions import Values
from qloop.controller.rig.aims import Aims
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import limits_of
from qloop.controller.store.rows import Floats

Bounds = tuple[Floats, Floats]  # the lowest and the highest reading, by sensor

SHARE = 0.05  # of the way from the first reading to the aim: the band, unless the rig gives one
STEPS = 4  # of a sensor, or standard deviations of its noise: a smaller movement is mostly rounding or noise
# Excitation keeps within half the band, which leaves the rest for its errors. It is centred this share of the band
# back towards the first reading, since it is overshoot that spoils a batch.
LEAN = 0.25
CLEARANCE = 0.02  # of a sensor's range: learning stays so far inside a limit
NUDGE = 0.01  # of a setpoint's range, to see which aim goes with it
MOST_SENSORS = 8  # that are followed where the rig singles out none


class Band:
    """Follows the device with a model bank. Arrays are by sensor, in the bank's order. Call `move` at each tick."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._aims = rig, Aims(rig)
        continuous = [name for name, it in rig.sensors.items() if not it.discrete]
        self._names = [name for name in continuous if name in self._aims.sensors or rig.sensors[name].limit]
        self._names = self._names or continuous[:MOST_SENSORS]
        self.bank = Bank(rig, self._names)
        low, high = np.reshape([limits_of(rig.sensors[name]) for name in self._names], (-1, 2)).T
        clearance = np.minimum(CLEARANCE * self.bank.spans, (high - low) / 4)
        self._limits = low + clearance, high - clearance
        self._ranges = np.reshape([rig.ends(name) for name in rig.setpoints], (-1, 2))
        self._wandering = np.array([it.value is None and not it.schedule for it in rig.setpoints.values()], bool)
        self._setpoints: Values | None = None
        self._aim = np.zeros((2, len(self._names)))  # the lowest and highest reading at which the cost is least
        self._slopes = np.zeros((len(self._names), len(rig.setpoints)))  # of the aims, by setpoint
        self.first: list[float] | None = None  # the first readings
        self._stayed = 0  # periods for which the readings have been in the band
        self._mark = np.zeros(len(self._names))  # the readings from which progress towards the band is measured
        self._waited = 0  # periods since any was made
        self.arrived = False  # since the band last jumped, they have stayed long enough not to be passing through

    def move(self, values: Values) -> None:
        """Take the readings, the setpoints and the outputs in force."""
        bank, sensors, actuators = self.bank, len(self._rig.sensors), len(self._rig.actuators)
        readings, setpoints, before = values[:sensors], values[sensors:-actuators], self._aim
        bank.add(readings, values[-actuators:])
        if setpoints != self._setpoints:
            self._aim = self._find(readings, setpoints)
            if self._setpoints is None:
                self._find_slopes(readings, setpoints)
            self._setpoints = setpoints
        self.first = self.first or bank.readings.tolist()
        way = self.first - np.clip(self.first, *self._aim)
        finest = STEPS * np.maximum(bank.steps, bank.white)
        default = np.max([SHARE * np.abs(way), finest, bank.pulses().max(axis=1)], axis=0)
        self._widths = np.where(self._rig.learning.band is None, default, self._rig.learning.band or 0.0)
        lean = self._lean = LEAN * self._widths * np.sign(way)
        # Where a setpoint wanders, all of its range is there to be explored.
        travel = self._slopes[:, :, None] * (self._ranges - np.reshape(setpoints, (-1, 1))) * self._wandering[:, None]
        low, high = self._aim[0] + travel.min(axis=2).sum(axis=1), self._aim[1] + travel.max(axis=2).sum(axis=1)
        self.inner = self._inside_limits(low + lean - self._widths / 2, high + lean + self._widths / 2)
        self.outer = self._inside_limits(low - self._widths, high + self._widths)
        jumped = not self._wandering.any() and not np.isclose(self._aim, before, 0.0, self._widths).all()
        self._stayed = self._stayed + 1 if within(bank.readings, self.outer) else 0
        self.arrived = (self.arrived and not jumped) or self._stayed > 2 * bank.response_time
        progress = np.sign(np.clip(bank.readings, *self.outer) - bank.readings) * (bank.readings - self._mark)
        moving = bool(self._stayed or np.any(progress > VISIBLE * bank.white))
        self._mark = np.where(moving | (progress <= 0), bank.readings, self._mark)
        self._waited = 0 if moving else self._waited + 1

    @property
    def stalled(self) -> bool:
        """Whether the readings are outside the band, and have stopped coming nearer."""
        return self._waited > QUIET + self.bank.time_to_answer

    def shift(self, shares: Floats) -> Floats:
        """What to add to the setpoints to put each at its share, from −1 to 1, of the inner band or of its range."""
        if not self._slopes.size:
            return np.zeros(len(shares))
        followers = np.abs(self._slopes).argmax(axis=0)
        slopes = self._slopes[followers, np.arange(len(shares))]
        near = (self._lean[followers] + shares * self._widths[followers] / 2) / np.where(slopes, slopes, 1.0)
        anywhere = self._ranges.mean(axis=1) + shares * np.ptp(self._ranges, axis=1) / 2 - self._setpoints
        return np.asarray(np.where(self._wandering, anywhere, near) * (slopes != 0))  # a price has no aim to move

    def aims(self, shift: Floats) -> Bounds:
        """Where the cost is least with the setpoints shifted."""
        return self._inside_limits(*(self._aim + self._slopes @ shift))

    def from_here(self, bounds: Bounds) -> Bounds:
        """Bounds stretched to take in readings that are outside them, with a band's width to spare."""
        (low, high), readings = bounds, self.bank.readings
        stretched = readings - self._widths, readings + self._widths
        return np.where(readings < low, stretched[0], low), np.where(readings > high, stretched[1], high)

    def _inside_limits(self, low: Floats, high: Floats) -> Bounds:
        return np.clip(low, *self._limits), np.clip(high, *self._limits)

    def _find(self, readings: Values, setpoints: Values) -> Floats:
        found = self._aims.at(readings + setpoints)
        return np.reshape([found.get(name, (-np.inf, np.inf)) for name in self._names], (-1, 2)).T

    def _find_slopes(self, readings: Values, setpoints: Values) -> None:
        aimed = np.isfinite(self._aim[0])
        for k, (low, high) in enumerate(self._ranges.tolist()):
            # Towards the middle of its range, since an aim goes no further than the end of its sensor's.
            nudge = NUDGE * (high - low or abs(low) or 1.0) * (1 if setpoints[k] <= (low + high) / 2 else -1)
            nudged = self._find(readings, (*setpoints[:k], setpoints[k] + nudge, *setpoints[k + 1 :]))
            self._slopes[aimed, k] = (nudged[:, aimed] - self._aim[:, aimed]).mean(axis=0) / nudge


def within(readings: Floats, bounds: Bounds) -> bool:
    return bool(np.all((bounds[0] <= readings) & (readings <= bounds[1])))


def taking_in(bounds: Bounds, readings: Floats) -> Bounds:
    return np.minimum(bounds[0], readings), np.maximum(bounds[1], readings)
