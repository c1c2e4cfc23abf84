"""What the rig allows one actuator to do next: `max_step`, `min_on`, `min_off` and `allow`."""

import math
from collections.abc import Sequence

from qloop.controller.rig.actions import Actions, to_bits
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig


def ticks(seconds: float | None, period: float) -> int:
    """The fewest periods that last this long."""
    return math.ceil((seconds or 0.0) / period - 1e-9)


class Pace:
    """Holds an actuator to its largest step and its least times on and off.

    Nobody knows how long it had been off before the start, so the start counts as the moment it went off.
    """

    def __init__(self, rig: Rig, actions: Actions, name: str) -> None:
        actuator = rig.actuators[name]
        self._levels = [outputs[name] for outputs in actions.outputs]
        self._safe = self._level = actuator.safe
        self._wait = {True: ticks(actuator.min_on, rig.period), False: ticks(actuator.min_off, rig.period)}
        reach = (actuator.max_step or math.inf) * (1 + 1e-9)
        self._near = {a: to_bits(abs(b - a) <= reach for b in self._levels) for a in actuator.levels}
        self._alike = {on: to_bits((b != self._safe) == on for b in self._levels) for on in (True, False)}
        self._held = 0

    def allowed(self) -> int:
        on = self._level != self._safe
        return self._near[self._level] & (self._alike[on] if self._held < self._wait[on] else -1)

    def applied(self, action: int, periods: int) -> None:
        """The action is in force, and will have been for this many more periods at the next tick."""
        level = self._levels[action]
        switched = (level != self._safe) != (self._level != self._safe)
        self._held = periods + (0 if switched else self._held)
        self._level = level


class Condition:
    """An actuator's `allow`: an expression over the readings, the setpoints and the outputs being considered."""

    def __init__(self, rig: Rig, actions: Actions, text: str) -> None:
        self._holds = Expression(text).function(rig.names)
        self._outputs = actions.values

    def allowed(self, inputs: Sequence[float]) -> int:
        return to_bits(self._permits((*inputs, *outputs)) for outputs in self._outputs)

    def _permits(self, values: Sequence[float]) -> bool:
        try:
            return bool(self._holds(values))
        except (ArithmeticError, ValueError):
            return False
