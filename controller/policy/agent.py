"""What the loop asks of whatever chooses its outputs."""

from abc import ABC, abstractmethod

from qloop.controller.rig.actions import Values
from qloop.controller.rig.setpoints import Outlook
from qloop.controller.store.rows import Floats, Step


class Agent(ABC):
    """Chooses outputs. At each tick with a believable reading the loop calls `choose`, acts, and calls `learn`."""

    def foresee(self, outlook: Outlook) -> None:  # noqa: B027
        """Called before a loop starts, with the way to ask what setpoints are to come."""

    def restart(self) -> None:  # noqa: B027
        """Forget the history of readings, but nothing learned."""

    @abstractmethod
    def choose(self, values: Values, allowed: int) -> Values:
        """The outputs wanted, within microseconds: the device is waiting.

        `values` are the readings, the setpoints and the outputs in force. `allowed` is the set of actions that the
        gate will let through.
        """

    def watch(self, values: Values) -> None:  # noqa: B027
        """Follow a tick at which something else is in control. It is called in place of `choose`."""

    def skip(self, outputs: Values) -> None:  # noqa: B027
        """A period under these outputs has ended in a false reading. It is called in place of `choose`."""

    def forecast(self) -> Floats | None:
        """The readings expected after each of the coming periods, if it has a twin to tell."""
        return None

    def learn(self, step: Step, outputs: Values) -> None:  # noqa: B027
        """`outputs` have been applied at the step last shown to `choose`, and may not be the ones chosen."""


class Constant(Agent):
    """Always asks for the same outputs."""

    def __init__(self, outputs: Values) -> None:
        self.outputs = outputs

    def choose(self, values: Values, allowed: int) -> Values:
        return self.outputs
