"""Fixed-rate ticks on the device's clock."""

from collections.abc import Callable

from qloop.drivers.device import Device

NAP = 0.1  # the longest that a real wait goes without a keep-alive and a look at the loop's errands


class Ticker:
    """Ticks fall on a fixed grid. One that is over half a period late is skipped: there is no catching up."""

    def __init__(self, device: Device, period: float, attend: Callable[[], bool]) -> None:
        """`attend` is called during real waits, and cuts one short by returning False."""
        self._device, self._period, self.attend = device, period, attend
        self._clock = device.clock
        self._virtual = device.clock.virtual
        self.lateness = 0.0  # of the last tick, in seconds
        self.restart()

    def restart(self) -> None:
        """The next tick is now."""
        self._origin = self.due = self._clock.now()
        self._count = -1

    def wait(self) -> int:
        """Wait for the next tick. Returns how many were missed before it, or -1 if the wait was cut short."""
        self._count += 1
        # Multiplying keeps the grid exact, where adding up periods would drift.
        self.due = due = self._origin + self._count * self._period
        if self._virtual:
            self._clock.sleep_until(due)
            return 0
        while (now := self._clock.now()) < due:
            self._clock.sleep_until(min(due, now + NAP))
            if due - now > NAP:
                self._device.keep_alive()
                if not self.attend():
                    self._count -= 1
                    return -1
        self.lateness = now - due
        if self.lateness <= self._period / 2:
            return 0
        missed = int(self.lateness / self._period + 0.5)
        self._count += missed - 1
        later = self.wait()
        return later if later < 0 else missed + later

    def overdue(self) -> bool:
        """Whether so much of this period has gone that an output applied now covers too little of it."""
        return self._clock.now() - self.due > self._period / 2
