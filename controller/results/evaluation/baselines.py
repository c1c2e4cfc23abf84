"""What a policy is compared with: doing nothing, a thermostat and a PID."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simple_pid import PID

from qloop.controller.policy.agent import Agent
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Actuator, Rig


class Lever(NamedTuple):
    """An actuator, with the levels that lower and raise its sensor the most."""

    actuator: str
    lowering: float
    raising: float


@dataclass(frozen=True)
class Pairing:
    """A tracked sensor and the actuators that move it, the strongest first.

    A demand of 0 leaves them safe, 1 has each at `raising` and −1 at `lowering`: a heater and a fan share one demand.
    """

    sensor: str
    levers: tuple[Lever, ...]
    reach: float  # how far they can move the reading
    lag: float  # about how many seconds that takes


class Gains(NamedTuple):
    """Demand for each unit of error, and the integral and derivative times in seconds."""

    kp: float
    ti: float
    td: float


class Regulator(Agent):
    """One feedback loop for each pairing."""

    def __init__(self, rig: Rig, pairings: Sequence[Pairing]) -> None:
        self._rig, self._actions, self._pairings = rig, Actions(rig), pairings
        self._safe = rig.spec.safe
        self._limits = [
            (
                -float(any(it.lowering != self._safe[it.actuator] for it in pairing.levers)),
                float(any(it.raising != self._safe[it.actuator] for it in pairing.levers)),
            )
            for pairing in pairings
        ]

    @abstractmethod
    def _demand(self, loop: int, reading: float, error: float) -> float:
        """From −1 to 1."""

    def _wanted(self, values: Values) -> Values:
        rig, outputs = self._rig, dict(self._safe)
        for loop, pairing in enumerate(self._pairings):
            reading, goal = values[rig.names.index(pairing.sensor)], rig.tracked[pairing.sensor]
            aim = values[rig.names.index(goal)] if isinstance(goal, str) else goal
            demand = self._demand(loop, reading, rig.sensors[pairing.sensor].around(aim - reading))
            share = abs(demand)
            for name, lowering, raising in pairing.levers:
                outputs[name] = (1 - share) * outputs[name] + share * (raising if demand > 0 else lowering)
        return tuple(outputs.values())


class Thermostat(Regulator):
    """Flat out towards the setpoint."""

    def choose(self, values: Values, allowed: int) -> Values:
        return self._wanted(values)

    def _demand(self, loop: int, reading: float, error: float) -> float:
        return (error > 0) - (error < 0)


class Pid(Regulator):
    """simple-pid, with the derivative on the reading, and an integral that rests while the output is saturated.

    An actuator takes outputs between its levels if it can. A switch, or one that the gate is restricting, gets
    levels whose average is the output wanted.
    """

    def __init__(self, rig: Rig, pairings: Sequence[Pairing], gains: Sequence[Gains]) -> None:
        super().__init__(rig, pairings)
        self._gains = gains
        actuators = rig.actuators.values()
        self._switches = [is_switch(it) for it in actuators]
        self._most_owed = [
            (it.levels[-1] - it.levels[0]) * max(1, ticks(it.min_on, rig.period), ticks(it.min_off, rig.period))
            for it in actuators
        ]
        self.restart()

    def restart(self) -> None:
        self._pids = [
            PID(kp, 0.0, kp * td, sample_time=None, output_limits=limits)
            for (kp, _, td), limits in zip(self._gains, self._limits, strict=True)
        ]
        self._last: list[tuple[float, float, float] | None] = [None] * len(self._pids)
        self._owed: Values | None = None  # what the last step should have applied

    def choose(self, values: Values, allowed: int) -> Values:
        wanted, everything = self._wanted(values), allowed == self._actions.all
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
        pid, (kp, ti, _), (low, high) = self._pids[loop], self._gains[loop], self._limits[loop]
        before, unwound, demand = self._last[loop] or (reading, reading, 0.0)
        unwound += self._rig.sensors[self._pairings[loop].sensor].around(reading - before)
        pid.setpoint = unwound + error
        pid.Ki = 0.0 if demand == (high if error > 0 else low) and self._last[loop] else kp / ti
        demand = float(pid(unwound, self._rig.period) or 0.0)
        self._last[loop] = reading, unwound, demand
        return demand


def is_switch(actuator: Actuator) -> bool:
    """Two levels, or whole numbers in a row, are positions with nothing between them."""
    levels = actuator.levels
    return len(levels) <= 2 or all(level % 1 == 0 and level - levels[0] == k for k, level in enumerate(levels))
