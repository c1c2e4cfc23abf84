"""What the twin learner asks of a family of models."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import Floats, Log
from qloop.sim.plant import Plant


@dataclass(frozen=True, eq=False)
class Plan:
    """A twin and the Q function learned from it. It is plain data, and is swapped in whole."""

    twin: Arrays
    function: QFunction
    wrong: bool = False  # fresh readings contradict the twin, and fitting again did not mend that
    drifted: bool = False  # the device has changed, so this plan is not to be compared with earlier ones
    facts: dict[str, Any] = field(default_factory=dict)  # for `status`; "notes" holds sentences


class Family(ABC):
    """A kind of twin. `plan` runs off the tick, on another instance and perhaps in another process."""

    window = 4000  # the most rows that `plan` is shown
    default_steps = 720

    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig, self.seed = rig, seed

    @abstractmethod
    def interval(self, steps: int) -> int:
        """How many more transitions to gather, after this many in all, before `plan` is called again."""

    @abstractmethod
    def plan(self, log: Log, steps: int, fresh: int, previous: Plan | None, prior: Arrays | None) -> Plan | None:
        """Check the previous twin on the last `fresh` rows, fit again if need be, and learn Q from the twin.

        `log` is the end of a run of `steps` transitions. `prior` is the twin of a like device, which counts for
        less than measurements; with one, the log may be empty. Return None if nothing can be fitted yet. To keep
        the table, return a plan with `previous.function` itself. The same arguments give the same result.
        """

    @abstractmethod
    def explore(
        self, values: Values, allowed: int, steps: int, plan: Plan | None, greedy: Greedy | None, best: int
    ) -> int:
        """The action to take, within microseconds: a probe, or `best`, which `greedy` has just chosen.

        Until there is a plan, `greedy` is None and `best` is the safe action, which may not be allowed.
        """

    def restart(self) -> None:  # noqa: B027
        """The readings that `explore` saw before say nothing about the next."""

    @abstractmethod
    def predict(self, twin: Arrays, log: Log) -> Floats:
        """The readings of a log, predicted free-running from its outputs and from each FIRST row's reading."""

    @abstractmethod
    def plant(self, twin: Arrays) -> Plant:
        """The twin as a simulator, with noise like the device's."""
