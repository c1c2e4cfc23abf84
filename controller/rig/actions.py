"""Actions: every combination of the actuators' levels, numbered with the last actuator fastest.

A set of actions is an int with one bit for each, so that rules combine with `&`.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.schema import Rig

Values = tuple[float, ...]  # of signals, in the rig file's order


class Actions:
    """The actions of a rig."""

    def __init__(self, rig: Rig) -> None:
        self._levels = [actuator.levels for actuator in rig.actuators.values()]
        self.values = list(itertools.product(*self._levels))
        self._names = tuple(rig.actuators)
        self._named = {values: dict(zip(self._names, values, strict=True)) for values in self.values}
        self.outputs = list(self._named.values())
        self.count = len(self.values)
        self.all = (1 << self.count) - 1
        self._numbers = {values: action for action, values in enumerate(self.values)}
        self.bits = {values: 1 << action for values, action in self._numbers.items()}  # each action as a set
        self.safe = self._numbers[tuple(actuator.safe for actuator in rig.actuators.values())]
        self.mask = lru_cache(maxsize=4096)(self._mask)
        self.nearest_among = lru_cache(maxsize=4096)(self._nearest_among)

    def named(self, outputs: Values) -> dict[str, float]:
        """Outputs by actuator. The result may be shared: do not write to it."""
        return self._named.get(outputs) or dict(zip(self._names, outputs, strict=True))

    def nearest(self, outputs: Sequence[float]) -> int:
        """The action closest to outputs that may lie between levels."""
        exact = self._numbers.get(tuple(outputs))
        if exact is not None:
            return exact
        pairs = zip(self._levels, outputs, strict=True)
        return self._numbers[tuple(min(levels, key=lambda x: abs(x - output)) for levels, output in pairs)]

    def _nearest_among(self, action: int, allowed: int) -> int:
        """The allowed action that is the fewest levels away from this one."""
        steps = np.array(np.unravel_index(np.arange(self.count), [len(levels) for levels in self._levels]))
        distance = np.abs(steps - steps[:, [action]]).sum(axis=0)
        return int(np.argmin(np.where(self.mask(allowed), distance, np.inf)))

    def _mask(self, allowed: int) -> NDArray[np.bool_]:
        """A set of actions as an array, for kernels. It is shared: do not write to it."""
        return np.array([allowed >> action & 1 for action in range(self.count)], dtype=np.bool_)


def to_bits(mask: Iterable[object]) -> int:
    """The set of the actions whose entry is true."""
    return sum(1 << action for action, allowed in enumerate(mask) if allowed)
