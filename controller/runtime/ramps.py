"""Warning of a ramp that is too steep for the device, before it begins."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from qloop.controller.learning.learner import Learner
from qloop.controller.model.reach import Shortfall, shortfalls
from qloop.controller.model.twin import Twin
from qloop.controller.policy.follower import Follower
from qloop.controller.policy.schedules import Schedules

MOST_TOLD = 5  # ramps of one schedule at a time; a file may have thousands


class RampWatch:
    """Looks along the schedules whenever they or the twin have changed. Each ramp is reported once."""

    def __init__(self, learner: Learner, schedules: Schedules, announce: Callable[[str, str], None]) -> None:
        self.realtime = False  # then the work is done on a thread, so that no tick waits for it
        self._learner, self._schedules, self._announce = learner, schedules, announce
        self._twin: Twin | None = None
        self._followers: dict[str, Follower] = {}
        self._told: set[tuple[Follower, int]] = set()
        self._thread: threading.Thread | None = None

    def look(self, values: Sequence[float]) -> None:
        """Called at each tick, with values that begin with believed readings."""
        twin, followers = self._learner.twin, self._schedules.followers
        if twin is None or (twin is self._twin and followers is self._followers):
            return
        if self._thread and self._thread.is_alive():
            return
        self._twin, self._followers = twin, followers
        if self.realtime:
            self._thread = threading.Thread(target=self._check, args=(twin, values), name="qloop-ramps", daemon=True)
            self._thread.start()
        else:
            self._check(twin, values)

    def close(self) -> None:
        if self._thread:
            self._thread.join()

    def _check(self, twin: Twin, values: Sequence[float]) -> None:
        rig = self._schedules.rig
        readings = np.array(values[: len(rig.sensors)], np.float64)
        for name, it in self._followers.items():
            if (sensor := rig.follower(name)) and sensor in rig.tracked:
                position = 0.0 if it.schedule.repeat else it.position  # what has passed will come again
                found = shortfalls(rig, twin, it.schedule, sensor, readings, position, it.track.within)
                for shortfall in found[:MOST_TOLD]:
                    if (it, shortfall.point) not in self._told:
                        self._told.add((it, shortfall.point))
                        self._announce("ramp", _words(it, sensor, rig.unit(sensor), shortfall))


def _words(follower: Follower, sensor: str, unit: str, shortfall: Shortfall) -> str:
    (_, first, *_), (when, last, *_) = follower.schedule.points[shortfall.point - 1 : shortfall.point + 1]
    length = abs((last - first) / shortfall.asked)
    per, seconds = ("an hour", 3600) if length >= 1800 else ("a minute", 60) if length >= 60 else ("a second", 1)
    unit = f" {unit}".rstrip()
    return (
        f"by the twin, {sensor} cannot follow the ramp of {follower.name} from {first:g} to {last:g}{unit} at {when}: "
        f"it asks for {shortfall.asked * seconds:.3g}{unit} {per}, and flat out the device ends it at "
        f"{shortfall.possible * seconds:.3g}, {shortfall.behind:.3g}{unit} behind. Lengthen it, or wait at its end"
    )
