"""The one precision of readings, outputs and time, on the wire and in the simulator alike."""

from qloop.drivers.clock import Clock
from qloop.drivers.firmware.qloop_board.codec import field


def quantise(value: float) -> float:
    """The value as it arrives at the other end of the wire: six significant digits."""
    return float(field(value))


class Stopwatch:
    """Measures a clock in whole microseconds, as the wire carries simulated time."""

    def __init__(self, clock: Clock) -> None:
        self._now = clock.now
        self.restart()

    def restart(self) -> None:
        self._mark = self._now()

    def lap(self) -> int:
        """The time since the last lap that was not 0."""
        now = self._now()
        elapsed = 0 if now == self._mark else round((now - self._mark) * 1e6)
        if elapsed:
            self._mark = now
        return elapsed
