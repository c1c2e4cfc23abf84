"""Moving the device about so that its twin can be fitted: gently at first, and then less and less."""

import random
from dataclasses import dataclass
from typing import TypedDict

from qloop.controller.learning.twin.process.goal import Goal
from qloop.controller.policy.greedy import Greedy
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig

QUIET = 4  # steps with safe outputs, to see the device at rest
PROBING = 160  # steps for one actuator, and half as many again for each other
LOOKAHEAD = 6  # periods for which a trend is expected to last whatever is done
PULSE = 0.3  # of the zone: the furthest that one blind pulse is meant to move a reading
PADDING = 0.05  # of a sensor's range: how far past the setpoints a probe may take it


class Hints(TypedDict):
    """What a twin tells the prober."""

    moves: list[tuple[str, int, float]]  # for each actuator: the sensor that it moves, which way, and how slowly
    untried: list[tuple[int, float]]  # actuators and levels that the log has little of
    until: int  # the step at which probing ends


@dataclass
class Watch:
    """Follows one sensor with no model, to say when a probe is taking it too far."""

    index: int
    span: float
    limits: tuple[float, float]
    goal: tuple[float, float]
    level: float | None = None
    trend: float = 0.0
    zone: tuple[float, float] | None = None
    fastest: float = 0.0  # the most of the zone that it has crossed in a period
    heading: int = 1  # the way that a probe should take it

    def straying(self, reading: float) -> bool:
        if self.zone is None:
            low, high = min(self.goal[0], reading), max(self.goal[1], reading)
            low, high = low - PADDING * self.span, high + PADDING * self.span
            # A limit is kept clear of by a tenth of the way to it.
            floor, ceiling = (0.9 * limit + 0.1 * reading for limit in self.limits)
            self.zone = max(low, min(floor, reading)), min(high, max(ceiling, reading))
            self.heading = 1 if sum(self.goal) / 2 > reading else -1
        surprise = 0.0 if self.level is None else reading - self.level - self.trend
        self.level, self.trend = reading - 0.3 * surprise, self.trend + 0.3 * surprise
        self.fastest = max(self.fastest, abs(self.trend) / ((self.zone[1] - self.zone[0]) or 1.0))
        ahead = self.level + LOOKAHEAD * self.trend
        near = max(PADDING * self.span - (self.goal[1] - self.goal[0]) / 2, 0.0)
        if ahead > min(self.goal[1] + near, self.zone[1]):
            self.heading = -1
        elif ahead < max(self.goal[0] - near, self.zone[0]):
            self.heading = 1
        return (ahead > self.zone[1] and self.trend > 0) or (ahead < self.zone[0] and self.trend < 0)


class Prober:
    """Holds each actuator at a level for a while, then at another."""

    def __init__(self, rig: Rig, goals: list[Goal], seed: int) -> None:
        self._actions, self._random = Actions(rig), random.Random(f"probe {seed}")
        self._actuators = list(rig.actuators.values())
        self.length = PROBING * (1 + min(len(rig.actuators), 6)) // 2
        aims = {goal.sensor: (goal.low, goal.high) for goal in goals}
        for goal in goals:  # a setpoint that has a value is probed around that, whatever its range
            if all(rig.setpoints[name].value is not None for name in goal.weights):
                aim = goal.constant + sum(w * (rig.setpoints[name].value or 0.0) for name, w in goal.weights.items())
                aims[goal.sensor] = aim, aim
        self._watches = {}
        for index, (name, sensor) in enumerate(rig.sensors.items()):
            if not sensor.discrete and (name in aims or sensor.limit):
                low, high = (sensor.limit.min, sensor.limit.max) if sensor.limit else (None, None)
                limits = -1e300 if low is None else low, 1e300 if high is None else high
                self._watches[name] = Watch(index, sensor.span, limits, aims.get(name, sensor.ends))
        self._outputs = [actuator.safe for actuator in self._actuators]
        self._until, self._turns = [0] * len(self._outputs), [0] * len(self._outputs)
        self._burst = (0, 0, 0.0)  # until when, which actuator, and its output
        self._boldness = 1.0  # the share of their reach that blind probes may use
        self._hardest = 0.0  # the most of it that they have used
        self._driven, self._grace = 0, QUIET  # steps away from safe so far; steps left in which to blame them

    def restart(self) -> None:
        for watch in self._watches.values():
            watch.level, watch.trend = None, 0.0

    def choose(
        self, values: Values, allowed: int, steps: int, hints: Hints | None, greedy: Greedy | None, best: int
    ) -> int:
        """A probe, or `best`. Neither `hints` nor `greedy` is given until there is a twin."""
        if hints and steps >= hints["until"] and not hints["untried"]:
            return best
        straying = sum(watch.straying(values[watch.index]) for watch in self._watches.values())
        if not straying:
            self._grace = self._driven + QUIET
        # Straying that outlasts all the probing before it is the device's own, and safe outputs will not stop it.
        if (straying and (hints or self._grace > 0)) or steps < QUIET:
            if self._grace == self._driven + QUIET and straying and self._driven:
                self._boldness = max(0.25, 0.7 * self._boldness)
            self._until, self._grace, action = [0] * len(self._until), self._grace - 1, best
        elif hints and steps >= hints["until"]:
            action = self._try_out(steps, hints["untried"], best)
        else:
            for j, until in enumerate(self._until):
                if steps >= until:
                    self._outputs[j], hold = self._sweep(j, *hints["moves"][j]) if hints else self._feel(j, steps)
                    self._until[j] = steps + hold
            action = self._actions.nearest(self._outputs)
            self._driven += action != self._actions.safe
        if not allowed >> action & 1:
            action = self._actions.nearest_among(action, allowed)
        return action if greedy is None or greedy.preferred[action] else best

    def _feel(self, j: int, steps: int) -> tuple[float, int]:
        """With no twin: a small step, larger ones, and then pulses that lengthen until something answers."""
        actuator, turn = self._actuators[j], self._turns[j]
        self._turns[j] += 1
        reach = max(actuator.levels[-1] - actuator.safe, actuator.levels[0] - actuator.safe, key=abs)
        both_ways = actuator.levels[0] < actuator.safe < actuator.levels[-1]
        if turn < 3:
            share, hold = (0.25, 0.5, 1.0)[turn] * (-1 if both_ways and turn == 1 else 1), 10.0 - turn
        else:
            share = self._random.uniform(0.5, 1.2) * (-both_ways if turn % 2 else 1)
            hold = min(steps // (3 if share else 6), 100)
        levels = [level for level in actuator.levels if level != actuator.safe or not share] or [actuator.safe]
        output = min(levels, key=lambda level: abs(level - actuator.safe - share * self._boldness * reach))
        effort = abs((output - actuator.safe) / (reach or 1.0))
        hold *= self._random.uniform(0.5 if j else 0.9, 1.2) * (min(1.0, abs(share) / effort) if effort else 1.0)
        # What one pulse may do before its effect can be seen is judged by the fastest movement so far.
        pace = max(watch.fastest for watch in self._watches.values()) * effort / (self._hardest or 1.0)
        self._hardest = max(self._hardest, effort)
        return output, max(2, round(min(hold, PULSE / (pace or 1e-9))))

    def _sweep(self, j: int, sensor: str, sign: int, slowness: float) -> tuple[float, int]:
        """With a twin: levels at random, but more often the one that carries the reading across the setpoints."""
        levels = self._actuators[j].levels
        if self._random.random() < 0.4:
            onwards = levels[-1 if sign * self._watches[sensor].heading > 0 else 0]
            return onwards, round(slowness * self._random.uniform(4, 14))
        return self._random.choice(levels), round(slowness * self._random.uniform(2, 9))

    def _try_out(self, steps: int, untried: list[tuple[int, float]], best: int) -> int:
        """Now and then, a few periods at a level that the twin has seen little of."""
        if self._random.random() < 3 / max(steps, self.length):
            self._burst = (steps + 3, *self._random.choice(untried))
        until, j, output = self._burst
        if steps >= until:
            return best
        outputs = list(self._actions.values[best])
        outputs[j] = output
        return self._actions.nearest(outputs)
