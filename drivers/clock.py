"""Clocks. A device supplies its own, so the loop never asks whether time is real."""

import sys
import time
from functools import partial
from typing import Protocol


class Clock(Protocol):
    """Monotonic seconds from an arbitrary origin."""

    virtual: bool

    def now(self) -> float: ...

    def sleep_until(self, deadline: float) -> None: ...


# time.monotonic stands still while a Linux or macOS machine is suspended, which would make a night look
# like one step. These clocks keep counting.
if sys.platform == "linux":
    _seconds = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    _seconds = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    _seconds = time.perf_counter


class RealClock:
    """Time as the device lives it, suspension of the host included."""

    virtual = False

    def now(self) -> float:
        return _seconds()

    def sleep_until(self, deadline: float) -> None:
        time.sleep(max(0.0, deadline - _seconds()))


class VirtualClock:
    """Time that passes only when someone sleeps, and then at once."""

    virtual = True

    def __init__(self) -> None:
        self._time = 0.0

    def now(self) -> float:
        return self._time

    def sleep_until(self, deadline: float) -> None:
        if deadline > self._time:
            self._time = deadline
