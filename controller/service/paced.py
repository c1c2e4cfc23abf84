"""A simulated device that keeps to the wall clock, or to a multiple of it."""

import math
from collections.abc import Mapping

from qloop.controller.service.relay import Relay
from qloop.drivers.clock import RealClock
from qloop.drivers.device import Device

CATCH_UP = 0.25  # the most real seconds that are made up for after a delay


class PacedClock:
    """Simulated time that is slept through. A slow host holds it back, so no tick is ever missed."""

    virtual = False

    def __init__(self, start: float, speed: float) -> None:
        self._time, self._speed, self._real = start, speed, RealClock()
        self._due = self._real.now()

    def now(self) -> float:
        return self._time

    def sleep_until(self, deadline: float) -> None:
        if deadline > self._time:
            now = self._real.now()
            self._due = max(self._due, now - CATCH_UP) + (deadline - self._time) / self._speed
            self._time = deadline
            if self._due > now:
                self._real.sleep_until(self._due)


class Paced(Relay):
    """Wraps a device with a virtual clock. Unless it has `episodes`, its plant carries on through a pause."""

    def __init__(self, device: Device, speed: float, safe: Mapping[str, float], episodes: bool) -> None:
        super().__init__(device, safe)
        self._resets, self._episodes = True, episodes
        if speed < math.inf:
            self.clock = PacedClock(device.clock.now(), speed)

    def reset(self) -> None:
        if self._resets:
            super().reset()
        else:
            self.act(self._safe)
        self._resets = self._episodes

    def _reach(self) -> Device:
        self._device.clock.sleep_until(self.clock.now())
        return self._device
