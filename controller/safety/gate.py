"""The safety gate. Every output passes through it, whoever chose it."""

import math
from collections.abc import Sequence

from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of
from qloop.controller.safety.readings import ReadingCheck
from qloop.controller.safety.response import watches_of
from qloop.controller.safety.rules import Condition, RateLimit
from qloop.controller.safety.symptoms import Habits

HOLD_FOR = 2  # false readings in a row for which the outputs are left as they are
TRIP_AFTER = 30  # false readings in a row


class Gate:
    """At each tick call `inspect` with the readings, then `admit` with the outputs wanted.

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
        self._rate_limits = [RateLimit(rig, actions, name) for name, it in rig.actuators.items() if it.paced]
        self._conditions = [Condition(rig, actions, it.allow) for it in rig.actuators.values() if it.allow]
        self._only_safe = 1 << actions.safe
        self._safe = self.outputs = actions.values[actions.safe]  # those in force
        self._ends = [rig.ends(name) for name in rig.actuators]
        self._inputs: Values = ()
        self.limited = False  # a reading is past a limit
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

    def inspect(self, readings: Sequence[float], setpoints: Sequence[float], offered: int = -1) -> bool:
        """Whether the readings are to be believed. Sets `allowed` to a part of the actions `offered`, never empty."""
        believed, self.limited = True, False
        for i, check in self._checks:
            if not check.believe(readings[i]):
                believed, self.remark = False, f"{self._names[i]} read {readings[i]:g}"
        if not believed or not math.isfinite(sum(readings)):
            self._disbelieve(readings)
            return False
        self._false = 0
        for bound in self._bounds:
            self.trip = bound.check(readings[bound.index]) or self.trip
            if bound.crossed:
                self.limited, self.remark = True, f"{bound.name} read {readings[bound.index]:g}"
        for watch in self._watches:
            self.trip = watch.check(readings[watch.index], self._actions.nearest(self.outputs)) or self.trip
        allowed = 0 if self.limited else self._actions.all & offered
        for limit in self._rate_limits:
            allowed &= limit.allowed()
        for condition in self._conditions:
            self._inputs = (*readings, *setpoints)
            allowed &= condition.allowed(self._inputs)
        self.allowed = allowed or self._only_safe
        return True

    def admit(self, wanted: Values) -> Values:
        """The outputs to apply for the next period: those wanted if they are allowed, or the nearest that are."""
        actions = self._actions
        action = actions.nearest(wanted)
        if not self.allowed >> action & 1:
            wanted = actions.values[actions.nearest_among(action, self.allowed)]
        elif wanted != actions.values[action] and not self._permits(wanted):
            wanted = actions.values[action]
        for limit in self._rate_limits:
            limit.applied(wanted, 1)
        self.outputs = wanted
        return wanted

    def shut(self) -> Values:
        """The safe outputs, now, whatever the rate and dwell limits."""
        self.outputs, self.allowed = self._safe, self._only_safe
        for limit in self._rate_limits:
            limit.applied(self._safe, 0)
        return self._safe

    def _permits(self, outputs: Values) -> bool:
        """Whether outputs that lie between levels keep to every rule."""
        return (
            self.allowed != self._only_safe
            and all(low <= output <= high for output, (low, high) in zip(outputs, self._ends, strict=True))
            and all(limit.permits(outputs) for limit in self._rate_limits)
            and all(condition.permits((*self._inputs, *outputs)) for condition in self._conditions)
        )

    def _disbelieve(self, readings: Sequence[float]) -> None:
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
        held = 1 << self._actions.nearest(self.outputs)
        self.allowed = self._only_safe if alarming or self._false > self._hold_for else held
