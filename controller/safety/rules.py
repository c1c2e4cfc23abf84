"""What the rig allows one actuator to do next: `max_step`, `min_on`, `min_off` and `allow`."""

import math
from collections.abc import Sequence

from qloop.controller.rig.actions import Actions, to_bits
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig


class RateLimit:
    """Holds an actuator to its largest step and its least times on and off.

    Nobody knows how long it had been off before the start, so the start counts as the moment it went off.
    """

    def __init__(self, rig: Rig, actions: Actions, name: str) -> None:
        actuator = rig.actuators[name]
        self._index, self._actions = list(rig.actuators).index(name), actions.values
        self._safe = self._output = actuator.safe
        self._wait = {True: ticks(actuator.min_on, rig.period), False: ticks(actuator.min_off, rig.period)}
        self._reach = (actuator.max_step or math.inf) * (1 + 1e-9)
        self._held = 0

    def allowed(self) -> int:
        return to_bits(map(self.permits, self._actions))

    def permits(self, outputs: Sequence[float]) -> bool:
        output, on = outputs[self._index], self._output != self._safe
        may_switch = self._held >= self._wait[on]
        return abs(output - self._output) <= self._reach and (may_switch or (output != self._safe) == on)

    def applied(self, outputs: Sequence[float], periods: int) -> None:
        """The outputs are in force, and will have been for this many more periods at the next tick."""
        output = outputs[self._index]
        switched = (output != self._safe) != (self._output != self._safe)
        self._held = periods + (0 if switched else self._held)
        self._output = output


class Condition:
    """An actuator's `allow`: an expression over the readings, the setpoints and the outputs being considered."""

    def __init__(self, rig: Rig, actions: Actions, text: str) -> None:
        self._holds = Expression(text).function(rig.names)
        self._outputs = actions.values

    def allowed(self, inputs: Sequence[float]) -> int:
        return to_bits(self.permits((*inputs, *outputs)) for outputs in self._outputs)

    def permits(self, values: Sequence[float]) -> bool:
        try:
            return bool(self._holds(values))
        except (ArithmeticError, ValueError):
            return False
