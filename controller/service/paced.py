"""A simulated device that keeps to the wall clock, or to a multiple of it."""

import math
from collections.abc import Mapping

from qloop.drivers.clock import Clock, RealClock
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


class Paced(Device):
    """Wraps a device with a virtual clock. Unless it has `episodes`, its plant carries on through a pause."""

    def __init__(self, device: Device, speed: float, safe: Mapping[str, float], episodes: bool) -> None:
        self._device, self._safe, self._resets, self._episodes = device, safe, True, episodes
        self.simulated = device.simulated
        self.clock: Clock = device.clock if speed == math.inf else PacedClock(device.clock.now(), speed)

    def reset(self) -> None:
        if self._resets:
            self._caught_up().reset()
        else:
            self.act(self._safe)
        self._resets = self._episodes

    def act(self, outputs: Mapping[str, float]) -> None:
        self._caught_up().act(outputs)

    def observe(self) -> Mapping[str, float]:
        it = self._caught_up()
        readings = it.observe()
        self.reward, self.terminated, self.truncated, self.mask = it.reward, it.terminated, it.truncated, it.mask
        return readings

    def keep_alive(self) -> None:
        self._device.keep_alive()

    def close(self) -> None:
        self._device.close()

    def _caught_up(self) -> Device:
        self._device.clock.sleep_until(self.clock.now())
        return self._device
