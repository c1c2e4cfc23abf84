"""What a policy is compared with: a thermostat and a PID, as a skilled person would set them up."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from qloop.controller.policy.agent import Agent
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Actuator, Rig

FILTER = 10  # the derivative time over that of its filter: the textbook's N


class Lever(NamedTuple):
    """An actuator, with the levels that lower and raise its sensor the most."""

    actuator: str
    lowering: float
    raising: float


@dataclass(frozen=True)
class Pairing:
    """A sensor that is to be held, and the actuators that move it, the strongest first.

    A demand of 0 leaves them safe, 1 has each at `raising` and −1 at `lowering`: a heater and a fan share one demand.
    """

    sensor: str
    levers: tuple[Lever, ...]
    reach: float  # how far they can move the reading
    lag: float  # about how many seconds that takes
    band: Callable[[Values, float], float] | None = None  # if it tracks nothing: its goal, given setpoints and an aim


class Gains(NamedTuple):
    kp: float  # demand for each unit of error
    ti: float  # the integral and derivative times, in seconds
    td: float
    aim: float = 0.5  # where there is a band: the share of the way up it that serves as the setpoint


class Switching(NamedTuple):
    hysteresis: float  # between switching on and off, in the sensor's unit
    aim: float = 0.5


class Feedback(Agent):
    """One loop for each pairing."""

    def __init__(self, rig: Rig, pairings: Sequence[Pairing], aims: Sequence[float]) -> None:
        self._rig, self._pairings, self._aims = rig, pairings, aims
        self._safe, self._columns = rig.spec.safe, {name: column for column, name in enumerate(rig.names)}
        self._setpoints = slice(len(rig.sensors), -len(rig.actuators))
        self._around = [rig.sensors[it.sensor].around for it in pairings]
        self._limits = [
            (
                -float(any(it.lowering != self._safe[it.actuator] for it in pairing.levers)),
                float(any(it.raising != self._safe[it.actuator] for it in pairing.levers)),
            )
            for pairing in pairings
        ]
        self.restart()

    @abstractmethod
    def _demand(self, loop: int, reading: float, error: float) -> float:
        """Within the loop's limits, which lie from −1 to 1."""

    def choose(self, values: Values, allowed: int) -> Values:
        outputs = dict(self._safe)
        for loop, pairing in enumerate(self._pairings):
            if pairing.band:
                aim = pairing.band(values[self._setpoints], self._aims[loop])
            else:
                goal = self._rig.tracked[pairing.sensor]
                aim = values[self._columns[goal]] if isinstance(goal, str) else goal
            reading = values[self._columns[pairing.sensor]]
            demand = self._demand(loop, reading, self._around[loop](aim - reading))
            share = abs(demand)
            for name, lowering, raising in pairing.levers:
                outputs[name] = (1 - share) * outputs[name] + share * (raising if demand > 0 else lowering)
        return tuple(outputs.values())


class Thermostat(Feedback):
    """Flat out or off. One that drives one way switches either side of its aim; one that drives both, off at it."""

    def __init__(self, rig: Rig, pairings: Sequence[Pairing], settings: Sequence[Switching]) -> None:
        self._settings = settings
        super().__init__(rig, pairings, [it.aim for it in settings])

    def restart(self) -> None:
        self._on = [0.0] * len(self._pairings)

    def _demand(self, loop: int, reading: float, error: float) -> float:
        (low, high), hysteresis = self._limits[loop], self._settings[loop].hysteresis
        starts = hysteresis if low and high else hysteresis / 2
        if self._on[loop] * error <= starts - hysteresis:
            self._on[loop] = 0.0
        if abs(error) > starts:
            self._on[loop] = high if error > 0 else low
        return self._on[loop]


class Pid(Feedback):
    """With a filtered derivative, and an integral that rests while the output is saturated.

    The derivative is of the reading, so that a step of the setpoint gives no kick. Along ramps it is of the error.

    An actuator takes outputs between its levels if it can. A switch, or one that the gate is restricting, gets
    levels whose average is the output wanted.
    """

    def __init__(self, rig: Rig, pairings: Sequence[Pairing], gains: Sequence[Gains]) -> None:
        self._gains, self._actions = gains, Actions(rig)
        actuators = rig.actuators.values()
        self._switches = [is_switch(it) for it in actuators]
        self._most_owed = [
            (it.levels[-1] - it.levels[0]) * max(1, ticks(it.min_on, rig.period), ticks(it.min_off, rig.period))
            for it in actuators
        ]
        self._smooth = all(it.range for it in actuators)
        self._ramped = [is_ramped(rig, it.sensor) for it in pairings]
        super().__init__(rig, pairings, [it.aim for it in gains])

    def restart(self) -> None:
        self._last: list[tuple[float, float, float] | None] = [None] * len(self._gains)
        self._owed: Values | None = None  # what the last step should have applied

    def choose(self, values: Values, allowed: int) -> Values:
        wanted, everything = super().choose(values, allowed), allowed == self._actions.all
        if self._smooth:
            return wanted
        owed = wanted
        if self._owed and (any(self._switches) or not everything):
            debts = zip(wanted, self._owed, values[-len(wanted) :], self._most_owed, strict=True)
            owed = tuple([now + min(max(due - paid, -most), most) for now, due, paid, most in debts])
        levels = self._actions.values[self._actions.nearest(owed)]
        if not everything:
            self._owed = owed
            return levels
        parts = list(zip(self._switches, wanted, owed, levels, strict=True))
        self._owed = tuple([due if switch else now for switch, now, due, _ in parts])
        return tuple([level if switch else now for switch, now, _, level in parts])

    def _demand(self, loop: int, reading: float, error: float) -> float:
        (kp, ti, td, _), (low, high), period = self._gains[loop], self._limits[loop], self._rig.period
        reading = -error if self._ramped[loop] else reading
        before, slope, integral = self._last[loop] or (reading, 0.0, 0.0)
        slope += (self._around[loop](reading - before) - slope * period) / (period + td / FILTER)
        demand = kp * (error - td * slope) + integral
        if (demand < high) if error > 0 else (demand > low):
            integral += kp * error * period / ti
        self._last[loop] = reading, slope, integral
        return min(max(demand, low), high)


def is_ramped(rig: Rig, sensor: str) -> bool:
    """Whether the sensor tracks a schedule of ramps."""
    return isinstance(goal := rig.tracked.get(sensor), str) and rig.setpoints[goal].ramp


def is_switch(actuator: Actuator) -> bool:
    """Two levels, or whole numbers in a row, are positions with nothing between them."""
    levels = actuator.levels
    whole = all(level % 1 == 0 and level - levels[0] == k for k, level in enumerate(levels))
    return not actuator.range and (len(levels) <= 2 or whole)
