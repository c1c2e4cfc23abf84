"""Where the setpoints stand at each tick."""

import random
import sys
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError, suggest

HOLD = 120  # periods at each value, for a setpoint that wanders

# Given numbers of periods from now, the setpoints over the period that begins then: a row for each number.
Outlook = Callable[[NDArray[np.int64]], NDArray[np.float64]]


class Setpoints:
    """A setpoint with a value keeps it; one without jumps about its range, for practice."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig = rig
        self._random = random.Random(f"setpoints {seed}")
        self._values = {name: setpoint.value or 0.0 for name, setpoint in rig.setpoints.items()}
        self._wandering = {
            name: ticks(setpoint.hold, rig.period) or HOLD
            for name, setpoint in rig.setpoints.items()
            if setpoint.value is None
        }
        self.move(0)

    def move(self, tick: int) -> None:
        """Update `values`. The loop calls this when `next_move` comes."""
        for name, hold in self._wandering.items():
            if tick % hold == 0:
                self._values[name] = self._random.uniform(*self._rig.ends(name))
        self.values = tuple(self._values.values())
        self.next_move = min(((tick // hold + 1) * hold for hold in self._wandering.values()), default=sys.maxsize)

    def ahead(self, periods: NDArray[np.int64]) -> NDArray[np.float64]:
        """The `Outlook`. A jump made for practice comes unannounced, as a user's would."""
        return np.full((len(periods), len(self.values)), self.values)

    def fix(self, values: Mapping[str, float]) -> None:
        """Hold these values from the next tick on. Nothing changes if any is wrong."""
        check_setpoints(self._rig, values)
        self._values |= {name: float(value) for name, value in values.items()}
        self._wandering = {name: hold for name, hold in self._wandering.items() if name not in values}
        self.values = tuple(self._values.values())


def check_setpoints(rig: Rig, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        if name not in rig.setpoints:
            raise InputError(f"unknown setpoint {name!r}; {suggest(name, rig.setpoints)}")
        low, high = rig.ends(name)
        if not low <= value <= high:
            raise InputError(f"setpoint {name} = {value:g} is outside its range, {low:g} to {high:g}")
