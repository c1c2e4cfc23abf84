"""Telling drift from danger: an actuator is driven hard, and its sensor does not answer.

A probe that has come off hides the very heat that its limit is there to catch.
"""

import math
import re
from collections.abc import Iterator

from qloop.controller.rig.actions import Actions
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.symptoms import IDLE, Dead, Fallen, Frozen, Habits, Moment, Outdriven

MOVED, TRAVELLED = 0.01, 0.05  # of the sensor's range
FIRST_ANSWER = 26, 120.0  # periods and seconds at full effort, both of which a device at rest is given
LATER_ANSWER = 12, 40.0  # the least that a device which has answered before is given


class ResponseWatch:
    """Watches one sensor. `efforts` gives, for each action, how hard it drives that sensor."""

    def __init__(self, rig: Rig, name: str, efforts: list[float], habits: Habits) -> None:
        sensor = rig.sensors[name]
        self.name, self.index, self.efforts, self._habits = name, list(rig.sensors).index(name), efforts, habits
        self._span = sensor.span
        stated = ticks(sensor.answer_within, rig.period) if isinstance(sensor.answer_within, float) else 0
        self.first, self._later = (stated or max(n, ticks(s, rig.period)) for n, s in (FIRST_ANSWER, LATER_ANSWER))
        limit = sensor.limit
        self._guarded = (limit.max is not None) - (limit.min is not None) if limit else 0
        self._share = 0.45 if len(rig.actuators) > 1 else 0.15  # other actuators may pull it down
        self.restart()

    def restart(self) -> None:
        habits, self._now = self._habits, Moment()
        self._dead = Dead(habits, self.first)
        self._symptoms = self._dead, Frozen(habits), Fallen(self._share), Outdriven(habits)
        self._last, self._noise, self._came_back = math.nan, 0.0, 0

    def check(self, reading: float, action: int) -> str | None:
        """Take a believed reading and the action that led to it. Returns the reason if it is time to trip."""
        now, habits, value = self._now, self._habits, reading / self._span
        if math.isnan(self._last):
            self._last = self._origin = now.level = value
        step, self._last = value - self._last, value
        self._noise += 0.05 * (min(abs(step - now.step), TRAVELLED) - self._noise)
        now.step, now.moved = step, max(MOVED, 1.5 * self._noise)
        now.window = max(self._later, 1.5 * habits.delay + 4)
        now.effort = self.efforts[action]
        now.recent += 0.3 * (now.effort - now.recent)
        now.usual += (now.effort - now.usual) / now.window
        now.level += 0.5 * (value - now.level)
        habits.low, habits.high = min(habits.low, now.level), max(habits.high, now.level)
        self._find_direction(now)
        now.height = habits.direction * (now.level - (habits.low if habits.direction > 0 else habits.high))
        now.gained = habits.direction * (now.level - self._origin)
        for symptom in self._symptoms:
            if symptom.shows(now) and (habits.direction or symptom is self._dead):
                return (
                    f"{self.name} does not answer when driven: {symptom.meaning}, reading {reading:g}. Check that the "
                    f"sensor is in place and the actuator works; if the device is only slow, set "
                    f"sensors.{self.name}.answer_within"
                )
        return None

    def _find_direction(self, now: Moment) -> None:
        """Effort moves the reading away from where it began: toward its one limit, or to where it returns from."""
        habits = self._habits
        now.idle = now.idle + 1 if now.recent < IDLE else 0
        if now.idle <= now.window:
            self._coasted_from = now.level
        elif abs(now.level - self._coasted_from) > TRAVELLED:
            self._came_back = 1 if now.level < self._coasted_from else -1
            if habits.direction == -self._came_back != self._guarded:
                habits.direction, habits.drives = 0, {}
        if not habits.direction and not now.idle and abs(now.level - self._origin) > TRAVELLED:
            side = 1 if now.level > self._origin else -1
            if side == (self._came_back or self._guarded):
                habits.direction = side


def watches_of(rig: Rig, actions: Actions, habits: dict[str, Habits]) -> Iterator[ResponseWatch]:
    """A watch for each continuous sensor in the cost of a rig that has limits, or that has `answer_within`."""
    limited = any(sensor.limit for sensor in rig.sensors.values())
    in_cost = rig.cost_expression.names if rig.cost_expression else frozenset()
    for name, sensor in rig.sensors.items():
        wanted = sensor.answer_within or (limited and (name in rig.tracked or in_cost & {*rig.sensors} == {name}))
        if not wanted or sensor.answer_within == "never" or sensor.discrete or sensor.wrap:
            continue
        # T2 goes with Q2. Failing such a pair, a sensor is driven hard only when every actuator is.
        paired = [it for it in rig.actuators if _number(it) == _number(name)]
        drivers = [sensor.driven_by] if sensor.driven_by else paired if len(paired) == 1 else list(rig.actuators)
        if all(rig.actuators[it].safe in rig.ends(it) and len(rig.actuators[it].levels) > 1 for it in drivers):
            efforts = [min(_effort(rig, it, outputs[it]) for it in drivers) for outputs in actions.outputs]
            yield ResponseWatch(rig, name, efforts, habits.setdefault(name, Habits()))


def _number(name: str) -> str:
    return re.sub(r".*?(\d*)$", r"\1", name)


def _effort(rig: Rig, name: str, output: float) -> float:
    low, high = rig.ends(name)
    return abs(output - rig.actuators[name].safe) / (high - low)
