"""What a setpoint may be, and how an agent asks what is to come."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError, suggest

HOLD = 120  # periods at each value, for a setpoint that wanders

# Given numbers of periods from now, the setpoints over the period that begins then: a row for each number.
Outlook = Callable[[NDArray[np.int64]], NDArray[np.float64]]


def check_setpoints(rig: Rig, values: Mapping[str, float]) -> None:
    for name, value in values.items():
        if name not in rig.setpoints:
            raise InputError(f"unknown setpoint {name!r}; {suggest(name, rig.setpoints)}")
        low, high = rig.permitted(name)
        if not low <= value <= high:
            raise InputError(f"setpoint {name} = {value:g} is outside its range, {low:g} to {high:g}")
