"""What a run asks of a learning method."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray

from qloop.controller.model.twin import Twin
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import FALSE_READING, FIRST, Log, Step
from qloop.drivers.errors import InputError


class Learner(Agent):
    """An agent that learns. Its kernels are warm once it is built, and a seed repeats exactly."""

    default_steps = 100_000  # of a simulated run that is given no length
    twin: Twin | None = None  # the one in force, once there is one to be trusted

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

    def adopt(self, twin: Twin) -> None:
        """Start from the twin of a like device, until measurements overrule it."""
        raise InputError("a prior is a twin, and only the twin method can use one")

    def absorb(self, log: Log) -> None:
        """Learn from recorded rows as if they were happening."""
        rows = zip(_listed(log.data[:, 1:4]), _listed(log.values), _listed(log.outputs), strict=True)
        for row, ((marks, code, cost), values, outputs) in enumerate(rows):
            step = Step.from_flags(tuple(values), cost, int(marks) if row else FIRST | int(marks) & FALSE_READING)
            if step.first:
                self.restart()
            if not step.false_reading:
                self.choose(step.values, log.masks.get(int(code), self.actions.all))
                self.learn(step, tuple(outputs))


def _listed(array: NDArray[Any]) -> Iterator[Any]:
    """Rows as Python values, which are many times the size, so only a batch at a time."""
    for start in range(0, len(array), 4096):
        yield from array[start : start + 4096].tolist()
