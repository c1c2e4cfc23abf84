"""Where the setpoints stand at each tick."""

import random
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from qloop.controller.policy.schedules import Schedules
from qloop.controller.policy.track import echoed
from qloop.controller.rig.actions import Values
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.setpoints import HOLD, check_setpoints


class Setpoints:
    """A loop's. Each follows its schedule, or keeps its value, or with neither jumps about its range, for practice."""

    def __init__(
        self, rig: Rig, seed: int, schedules: Schedules | None = None, clock: Callable[[], float] | None = None
    ) -> None:
        self._rig = rig
        self.schedules = schedules or Schedules(rig)
        self.schedules.attach(clock)
        self.schedules.on_first = self._wake
        self._random = random.Random(f"setpoints {seed}")
        self._values = {name: setpoint.value or 0.0 for name, setpoint in rig.setpoints.items()}
        self._columns = {name: column for column, name in enumerate(rig.setpoints)}
        self._wandering = {
            name: ticks(setpoint.hold, rig.period) or HOLD
            for name, setpoint in rig.setpoints.items()
            if setpoint.value is None and not setpoint.schedule
        }
        self._wander(0)
        self._refresh(0)

    def move(self, tick: int, due: float = 0.0, readings: Sequence[float] = ()) -> None:
        """Update `values`. The loop calls this when `next_move` comes; see `Schedules.move` for the rest."""
        if self._wandering:
            self._wander(tick)
        if self.schedules.followers:
            self.schedules.move(due, readings)
        self._refresh(tick)

    def rewind(self) -> None:
        """An episode begins."""
        if self.schedules.followers:
            self.schedules.rewind()
            self._refresh(0)

    def _refresh(self, tick: int) -> None:
        self.next_move = min([(tick // hold + 1) * hold for hold in self._wandering.values()], default=sys.maxsize)
        for name, follower in self.schedules.followers.items():
            self._values[name], self.next_move = follower.value, 0
        self.values = tuple(self._values.values())

    def ahead(self, periods: NDArray[np.int64]) -> NDArray[np.float64]:
        """The `Outlook`. A jump made for practice comes unannounced, as a user's would."""
        outlook = np.empty((len(periods), len(self.values)))
        followers = self.schedules.followers
        if len(followers) < len(self.values):
            outlook[:] = self.values
        for name, follower in followers.items():
            follower.fill(np.ascontiguousarray(periods, np.int64), outlook, self._columns[name])
        return outlook

    def fix(self, values: Mapping[str, float]) -> None:
        """Hold these values from the next tick on, pausing any schedule of theirs. Nothing changes if any is wrong."""
        check_setpoints(self._rig, values)
        for name in values.keys() & self.schedules.followers:
            self.schedules.pause(name, values[name])
        self._values |= {name: float(value) for name, value in values.items()}
        self._wandering = {name: hold for name, hold in self._wandering.items() if name not in values}
        self.values = tuple(self._values.values())

    def _wander(self, tick: int) -> None:
        for name, hold in self._wandering.items():
            if tick % hold == 0:
                self._values[name] = self._random.uniform(*self._rig.ends(name))

    def _wake(self) -> None:
        self.next_move = 0


class Told:
    """A policy's setpoints, from one `reset`. Those that its caller gives are held; the others are the rig's.

    `start` is when the first call is, in seconds since 1970, for times of day and dates. By default it is the present,
    and a caller that falls behind the calendar is kept up with it.
    """

    def __init__(self, rig: Rig, start: float | None = None) -> None:
        self._rig, self._start = rig, start
        self._defaults = {name: it.value for name, it in rig.setpoints.items() if it.value is not None}
        self._followers = Schedules(rig).followers
        self._columns = {name: column for column, name in enumerate(rig.setpoints)}
        self._now: float | None = None
        self._heard = {name: np.zeros(2) for name in self._followers}
        self._foreseen = list(self._followers)
        self.values: Values = (0.0,) * len(rig.setpoints)

    def tell(self, inputs: Mapping[str, float], readings: Sequence[float] = ()) -> Values:
        """The setpoints of a call. `readings` are the last call's, if believed. Raises `KeyError` for a missing one."""
        if self._followers:
            self._follow(inputs, readings)
        defaults = self._defaults
        self.values = tuple([float(inputs[name] if name in inputs else defaults[name]) for name in self._columns])
        return self.values

    def ahead(self, periods: NDArray[np.int64]) -> NDArray[np.float64]:
        """The `Outlook`."""
        outlook = np.empty((len(periods), len(self.values)))
        outlook[:] = self.values
        for name in self._foreseen:
            self._followers[name].fill(np.ascontiguousarray(periods, np.int64), outlook, self._columns[name])
        return outlook

    def _follow(self, inputs: Mapping[str, float], readings: Sequence[float]) -> None:
        counted = (self._start or 0.0) if self._now is None else self._now + self._rig.period
        self._now = max(counted, time.time()) if self._start is None else counted
        self._foreseen = []
        for name, follower in self._followers.items():
            follower.tick(1, readings, self._now)
            self._defaults[name] = follower.value
            if name not in inputs or echoed(self._heard[name], float(inputs[name]), float(follower.value)):
                self._foreseen.append(name)
