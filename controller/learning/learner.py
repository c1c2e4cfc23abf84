"""What the loop asks of whatever chooses its actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.learning.qfunction import Arrays, QFunction
from qloop.controller.log import FALSE_READING, FIRST, Log
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError

Values = tuple[float, ...]  # readings, setpoints and the outputs in force, in the order of `rig.names`


class Pilot(ABC):
    """Chooses actions. At each tick with a believable reading the loop calls `choose`, acts, and calls `learn`."""

    def restart(self) -> None:  # noqa: B027
        """Forget the history of readings, but nothing learned."""

    @abstractmethod
    def choose(self, values: Values, allowed: int) -> int:
        """One of the allowed actions, within microseconds: the device is waiting."""

    def learn(self, cost: float, action: int, flags: int) -> None:  # noqa: B027
        """`action` has been applied, and may not be the one chosen.

        If `flags` has LINKED, the values last shown to `choose` followed from those before, under the action
        applied then, at `cost`. The flags are those of `qloop.controller.log`.
        """


class Learner(Pilot):
    """A pilot that learns. Its kernels are warm once it is built, and a seed repeats exactly."""

    default_steps = 100_000  # of a simulated run that is given no length

    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig = rig
        self.seed = seed
        self.actions = Actions(rig)
        self.announce: Callable[[str, str], None] = lambda kind, message: None  # for the run's events

    @abstractmethod
    def freeze(self) -> QFunction:
        """The greedy policy as of now, sharing no memory that will change. Learning is unaffected."""

    @abstractmethod
    def snapshot(self) -> Arrays:
        """Copies of everything learned. Learning is unaffected."""

    @abstractmethod
    def restore(self, arrays: Arrays) -> None:
        """Take up a snapshot."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain data for `status`. The key "notes" holds the same as sentences."""

    def prepare(self, realtime: bool) -> None:
        """Called before a loop starts. In real time no call may delay a tick; otherwise work is counted."""

    def close(self) -> None:
        """Stop any work in the background."""

    def consolidate(self) -> None:
        """Finish learning from what `absorb` took, however long that takes."""

    def adopt(self, twin: Arrays) -> None:
        """Start from the twin of a like device, until measurements overrule it."""
        raise InputError("a prior is a twin, and only the twin method can use one")

    def absorb(self, log: Log) -> None:
        """Learn from recorded rows as if they were happening."""
        outputs, which = np.unique(log.outputs, axis=0, return_inverse=True)
        applied = np.array([self.actions.nearest(row) for row in outputs.tolist()], dtype=np.int64)[which.ravel()]
        rows = zip(_listed(log.data[:, 1:4]), _listed(log.values), _listed(applied), strict=True)
        for row, ((marks, code, cost), values, action) in enumerate(rows):
            flags = int(marks) if row else FIRST | int(marks) & FALSE_READING
            if flags & FIRST:
                self.restart()
            if not flags & FALSE_READING:
                self.choose(tuple(values), log.masks.get(int(code), self.actions.all))
                self.learn(cost, action, flags)


def _listed(array: NDArray[Any]) -> Iterator[Any]:
    """Rows as Python values, which are many times the size, so only a batch at a time."""
    for start in range(0, len(array), 4096):
        yield from array[start : start + 4096].tolist()
