"""Warning of a ramp that is too steep for the device, before it begins."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from qloop.controller.learning.learner import Learner
from qloop.controller.model.reach import Shortfall, shortfalls
from qloop.controller.model.twin import Twin
from qloop.controller.policy.follower import Follower
from qloop.controller.policy.schedules import Schedules
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, Log

BEYOND = 0.25  # of the stretch of readings that a twin has seen: how far outside it a smooth fit still holds
RECALLED = 20_000  # rows of a continued run in which to look for that stretch: a few milliseconds' reading
MOST_TOLD = 5  # ramps of one schedule at a time; a file may have thousands


class RampWatch:
    """Looks along the schedules whenever they or the twin have changed. Each ramp is reported once.

    A twin that has seen a kiln only lukewarm knows nothing of it at red heat. So a warning is kept back until the
    readings have been near where the device is said to fall behind.
    """

    def __init__(self, learner: Learner, schedules: Schedules, announce: Callable[[str, str], None]) -> None:
        self.realtime = False  # then the work is done on a thread, so that no tick waits for it
        self._learner, self._schedules, self._announce = learner, schedules, announce
        self._twin: Twin | None = None
        self._followers: dict[str, Follower] = {}
        self._seen = [(math.inf, -math.inf)] * len(schedules.rig.sensors)  # each sensor's lowest and highest reading
        self._found: list[tuple[Follower, Shortfall]] = []
        self._told: set[tuple[Follower, int]] = set()
        self._thread: threading.Thread | None = None

    def recall(self, log: Log) -> None:
        """Take note of readings that the twin has learned from."""
        if len(readings := log.readings[~log.marked(FALSE_READING)]):
            self._see(readings.min(axis=0).tolist())
            self._see(readings.max(axis=0).tolist())

    def look(self, values: Sequence[float]) -> None:
        """Called at each tick, with values that begin with believed readings."""
        self._see(values)
        twin, followers = self._learner.twin, self._schedules.followers
        if twin is None or (self._thread and self._thread.is_alive()):
            return
        if twin is not self._twin or followers is not self._followers:
            self._twin, self._followers, self._found = twin, followers, []
            if self.realtime:
                self._thread = threading.Thread(target=self._check, args=(twin, values), name="qloop-ramps")
                self._thread.start()
            else:
                self._check(twin, values)
        for follower, shortfall in self._found:
            low, high = self._seen[follower.sensor or 0]
            known = low - BEYOND * (high - low) <= shortfall.since <= high + BEYOND * (high - low)
            if known and (follower, shortfall.point) not in self._told:
                self._told.add((follower, shortfall.point))
                self._announce("ramp", _words(self._schedules.rig, follower, shortfall))

    def close(self) -> None:
        if self._thread:
            self._thread.join()

    def _see(self, values: Sequence[float]) -> None:
        self._seen = [(min(low, it), max(high, it)) for (low, high), it in zip(self._seen, values, strict=False)]

    def _check(self, twin: Twin, values: Sequence[float]) -> None:
        rig, found = self._schedules.rig, []
        readings = np.array(values[: len(rig.sensors)], np.float64)
        for name, it in self._followers.items():
            if (sensor := rig.follower(name)) and sensor in rig.tracked:
                position = 0.0 if it.schedule.repeat else it.position  # what has passed will come again
                steep = shortfalls(rig, twin, it.schedule, sensor, readings, position, it.track.within)
                found += [(it, shortfall) for shortfall in steep[:MOST_TOLD]]
        self._found = found


def _words(rig: Rig, follower: Follower, shortfall: Shortfall) -> str:
    (_, first, *_), (when, last, *_) = follower.schedule.points[shortfall.point - 1 : shortfall.point + 1]
    length = abs((last - first) / shortfall.asked)
    per, seconds = ("an hour", 3600) if length >= 1800 else ("a minute", 60) if length >= 60 else ("a second", 1)
    sensor = str(rig.follower(follower.name))
    unit = f" {rig.unit(sensor)}".rstrip()
    return (
        f"by the twin, {sensor} cannot follow the ramp of {follower.name} from {first:g} to {last:g}{unit} at {when}: "
        f"it asks for {shortfall.asked * seconds:.4g}{unit} {per}, and flat out the device ends it at "
        f"{shortfall.possible * seconds:.3g}, {shortfall.behind:.3g}{unit} behind. Lengthen it, or wait at its end"
    )
