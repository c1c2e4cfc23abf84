"""The interface between the loop and anything that it controls."""

from abc import abstractmethod
from collections.abc import Mapping

from qloop.drivers.clock import Clock
from qloop.drivers.closing import Closing

TASK = ("reward", "terminated", "truncated", "mask")  # what a device that sets its own task updates
SILENCE = 1.5  # seconds without a call, after which whatever stands in for a device's own timeout makes it safe
NAP = 0.1  # the longest that this goes without a look


class Device(Closing):
    """A device, real or simulated. Outputs and readings are named physical values.

    A new device is connected, has passed its identity check and has safe outputs. Any method but `close`
    may raise `DeviceError`, or `Glitch` if only the present step is spoilt. One thread uses a device.
    """

    clock: Clock
    simulated: bool = False
    takes_shares: bool = False  # an output with a `window` is turned into pulses by it, or behind it

    # A device that sets its own task, as a Gymnasium environment does, updates these in `observe`.
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    mask: int = -1  # bit a is set if action a is allowed; actions count with the last actuator fastest

    @abstractmethod
    def reset(self) -> None:
        """Make the outputs safe and begin an episode. A device that cannot move itself does only the first."""

    @abstractmethod
    def act(self, outputs: Mapping[str, float]) -> None:
        """Apply a value to every actuator. They hold until the next call."""

    @abstractmethod
    def observe(self) -> Mapping[str, float]:
        """A fresh reading of every sensor, as of `clock.now()`. One that failed is NaN."""

    @abstractmethod
    def close(self) -> None:
        """Make the outputs safe if the link allows, and let go. It never raises and may be called twice."""

    def keep_alive(self) -> None:
        """Tell the device that the loop still runs. While it waits, the loop calls this ten times a second."""

    def halt(self) -> None:
        """Called after the safe outputs when control stops: end any pulse that a `window` holds on for `min_on`."""

    def push_back(self) -> None:
        """Called before outputs that the gate allows past a limit, for a device that holds the limits itself."""
