"""The rig's task: what a step costs, and when an episode ends or may begin."""

import math
import sys
from collections.abc import Callable, Sequence

from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Episode, Rig
from qloop.drivers.errors import InputError

LARGEST_COST = 1e100  # sums of costs and their squares stay finite


class Task:
    """Functions of the values of one tick. `cost` is None where the device supplies the reward.

    Where the rig's cost weighs a change, `cost` takes `changes` after the values.
    """

    def __init__(self, rig: Rig) -> None:
        self._names = rig.cost_names
        self._changed = [rig.names.index(name) - len(rig.names) for name in rig.changed]
        self.episode = episode = rig.episode or Episode()
        self.steps = episode.steps or sys.maxsize
        key = "cost" if rig.cost is not None else "reward"
        self.cost = self._checked(key, rig.cost_expression) if rig.cost_expression else None
        self.done = self._checked("episode.done", Expression(episode.done)) if episode.done else None
        self.ready = self._checked("episode.ready", Expression(episode.ready)) if episode.ready else None

    def changes(self, outputs: Sequence[float], before: Sequence[float]) -> tuple[float, ...]:
        """Each argument ends with the outputs of a period."""
        return tuple([outputs[i] - before[i] for i in self._changed])

    def _checked(self, key: str, expression: Expression) -> Callable[[Sequence[float]], float]:
        function = expression.function(self._names)

        def evaluate(values: Sequence[float]) -> float:
            try:
                result = function(values)
            except (ArithmeticError, ValueError):
                result = math.nan
            if -LARGEST_COST < result < LARGEST_COST:
                return result
            at = ", ".join(f"{n} = {v:g}" for n, v in zip(self._names, values, strict=False) if n in expression.names)
            raise InputError(
                f"{key}: {expression.text!r} is not a finite number at {at or 'any reading'}; "
                "guard it with min, max or abs"
            )

        return evaluate
