"""The safety gate. Every output passes through it, whoever chose it."""

import math
from collections.abc import Sequence

from qloop.controller.log import FALSE_READING, LIMITED
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of
from qloop.controller.safety.readings import ReadingCheck
from qloop.controller.safety.response import watches_of
from qloop.controller.safety.rules import Condition, Pace
from qloop.controller.safety.symptoms import Habits

HOLD_FOR = 2  # false readings in a row for which the outputs are left as they are
TRIP_AFTER = 30  # false readings in a row


class Gate:
    """At each tick call `inspect` with the readings, then `admit` with the action wanted.

    A `frozen` gate serves a policy that has no loop to stop: it goes safe on the first false reading, and its
    caller pays no heed to `trip`. With `habits`, which it adds to, a gate also watches that sensors answer.
    `exact` readings come from software, which has no loose wires and may jump as it likes.
    """

    def __init__(
        self,
        rig: Rig,
        actions: Actions,
        frozen: bool = False,
        habits: dict[str, Habits] | None = None,
        exact: bool = False,
    ) -> None:
        self._names, self._actions, self._hold_for = list(rig.sensors), actions, 0 if frozen else HOLD_FOR
        sensors = [] if exact else list(rig.sensors.values())
        self._checks = [(i, ReadingCheck(it, not frozen)) for i, it in enumerate(sensors) if not it.discrete]
        self._bounds = list(bounds_of(rig))
        self._watches = [] if habits is None else list(watches_of(rig, actions, habits))
        self._paces = [Pace(rig, actions, name) for name, it in rig.actuators.items() if it.paced]
        self._conditions = [Condition(rig, actions, it.allow) for it in rig.actuators.values() if it.allow]
        self._only_safe = 1 << actions.safe
        self.action = actions.safe  # the one in force
        self.allowed = self._only_safe
        self.trip: str | None = None  # once set, the reason to stop
        self.remark = ""  # what was wrong with the last readings that had something wrong
        self._false = 0

    def restart(self) -> None:
        """The device may have moved unseen: judge the next reading on its own."""
        for _, check in self._checks:
            check.restart()
        for watch in self._watches:
            watch.restart()
        for bound in self._bounds:
            if not bound.crossed:
                bound.restart()

    def inspect(self, readings: Sequence[float], setpoints: Sequence[float], offered: int = -1) -> int:
        """Set `allowed` to a part of the actions `offered`, never empty, and return the log's flags."""
        flags = 0
        for i, check in self._checks:
            if not check.believe(readings[i]):
                flags, self.remark = FALSE_READING, f"{self._names[i]} read {readings[i]:g}"
        if flags or not math.isfinite(sum(readings)):
            return self._disbelieve(readings)
        self._false = 0
        for bound in self._bounds:
            self.trip = bound.check(readings[bound.index]) or self.trip
            if bound.crossed:
                flags, self.remark = LIMITED, f"{bound.name} read {readings[bound.index]:g}"
        for watch in self._watches:
            self.trip = watch.check(readings[watch.index], self.action) or self.trip
        allowed = 0 if flags else self._actions.all & offered
        for pace in self._paces:
            allowed &= pace.allowed()
        for condition in self._conditions:
            allowed &= condition.allowed((*readings, *setpoints))
        self.allowed = allowed or self._only_safe
        return flags

    def admit(self, action: int) -> int:
        """The action to apply for the next period: the one wanted if it is allowed, or the nearest that is."""
        if not self.allowed >> action & 1:
            action = self._actions.nearest_among(action, self.allowed)
        for pace in self._paces:
            pace.applied(action, 1)
        self.action = action
        return action

    def shut(self) -> int:
        """The safe action, now, whatever the actuators' pace."""
        self.action, self.allowed = self._actions.safe, self._only_safe
        for pace in self._paces:
            pace.applied(self.action, 0)
        return self.action

    def _disbelieve(self, readings: Sequence[float]) -> int:
        for name, reading in zip(self._names, readings, strict=True):
            if not math.isfinite(reading):
                self.remark = f"{name} read {reading:g}"
        self._false += 1
        if self._false >= TRIP_AFTER:
            self.trip = (
                f"{self._false} false readings in a row ({self.remark}); check the sensor and its wiring, "
                "or set its max_jump if the device really moves so fast"
            )
        # Even a doubtful reading is reason enough to switch off if it lies past a limit.
        alarming = any(bound.armed and bound.excess(readings[bound.index]) > 0 for bound in self._bounds)
        self.allowed = self._only_safe if alarming or self._false > self._hold_for else 1 << self.action
        return FALSE_READING
