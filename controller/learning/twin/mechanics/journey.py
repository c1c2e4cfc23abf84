"""Playing a mechanism's task on its twin, from where its episodes start. It also finds the task's scales."""

import math
from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.native import Routine, compiled, run
from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.joints import Joint
from qloop.controller.model.estimator import make_estimator, start
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.trip import trip_program
from qloop.controller.policy.value_table import ValueTable
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import limits_of
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log

STARTS = 2  # of the latest episodes
SAMPLES = 200  # positions at which the forces and the cost are looked at
CROSSINGS = 6  # the horizon, in times that the slowest joint takes to cross its range
SHORTEST, LONGEST = 100, 2000  # periods of horizon
RUNAWAY = 20  # times the expected speeds: the twin is far outside what it was fitted to
STAKE = 3.0  # times the spread of the cost: no state is worth a period at a limit
SETTLED = 0.02  # of that spread: how near the least the cost must end, for a policy to have got there


class Played(NamedTuple):
    cost: float  # of a period: the discounted mean
    movement: float  # of the outputs in a period, as a share of their ranges
    arrived: bool  # whether it got to the goal from every start, and stayed
    path: Floats  # the trips


class Journeys:
    """The same starts and noise for every agent. `function` has the twin, and its regulator."""

    def __init__(self, log: Log, function: QFunction) -> None:
        assert function.twin and function.regulator
        rig, twin, regulator = log.rig, function.twin, function.regulator
        form, named = Form.of(rig, twin), Expression(regulator.cost).names
        joints, self.swings = form.joints, form.swings
        self.rig, self.twin, self.function, self.joints = rig, twin, function, len(joints)
        self.ends = np.array([_ends(rig, joint) for joint in joints])
        self.drives = np.arange(3 * self.joints, len(twin.states))  # the states of lagging actuators
        self.moving = [name for name in rig.setpoints if name in named and np.ptp(rig.ends(name))]
        self._actions, self._estimator = Actions(rig), make_estimator(rig, twin)
        self._outputs = slice(len(twin.point) - len(rig.actuators), len(twin.point))
        self._setpoints = regulator.setpoints
        self.goal = self._trip(np.array(regulator.rest))  # the trip at which the cost is least

        blank = ValueTable((), np.zeros(0, np.float32), regulator.cost, hold=1, discount=1.0, stake=0.0)
        pushes, costs, endings = self._sample(compiled(trip_program(rig, twin, blank)))
        crossings = np.sqrt(np.ptp(self.ends, axis=1) / pushes)
        costed = [time for time, joint in zip(crossings, joints, strict=True) if named.intersection(joint.sensors)]
        self.horizon = int(np.clip(CROSSINGS * max(costed or crossings), SHORTEST, LONGEST))
        seen = [state.scale for state in twin.states[self.joints : 2 * self.joints]]
        self.speeds = np.maximum(pushes * np.minimum(crossings, self.horizon / 2), seen)  # the fastest to expect
        self._least, self._spread = float(costs.min()), float(np.ptp(costs))
        self._ending_pays = bool((endings < self._least * self.horizon).any())

        discount = 1 - 1 / self.horizon if rig.learning.discount is None else rig.learning.discount
        self.blank = replace(blank, discount=discount, stake=STAKE * (self._spread or abs(self._least) or 1.0))
        self._period = compiled(trip_program(rig, twin, self.blank))
        self._starts = self._first_trips(log)

    def play_with(self, table: ValueTable | None) -> Played:
        """With this table beside the regulator."""
        return self.play(Lookahead(self.rig, replace(self.function, value=table)))

    def play(self, agent: Agent) -> Played:
        n, p, noise = len(self.twin.states), len(self.rig.sensors), self._estimator.noise
        noises = np.random.default_rng(0).standard_normal((2 * self.horizon, p)) * noise
        total, arrived, paths = 0.0, not self._ending_pays, list[Floats]()
        for first in self._starts:
            trip, path = first.copy(), list[Floats]()
            outputs = tuple(self._estimator.safe.tolist())
            flight = deque([outputs] * self.twin.delay)
            agent.restart()
            while len(path) < len(noises) and trip[-1] > 0:
                readings = trip[n : n + p] + noises[len(path)]
                outputs = agent.choose((*readings, *self._setpoints, *outputs), self._actions.all)
                flight.append(outputs)
                trip[self._outputs] = flight.popleft()
                run(self._period, trip, trip)
                if not np.all(np.abs(trip[self.joints : 2 * self.joints]) < RUNAWAY * self.speeds):
                    return Played(math.inf, 0.0, False, np.array([*paths, first]))
                path.append(trip.copy())
            arrived &= bool(trip[-1] > 0) and self._settles(np.array([first, *path]))
            total, paths = total + trip[-2], paths + path
        cost, trips = np.nan_to_num(total, nan=math.inf) / len(self._starts) / self.horizon, np.array(paths)
        moves = np.abs(np.diff(trips[:, self._outputs], axis=0)) / (np.ptp(self._actions.values, axis=0) + 1e-300)
        return Played(float(cost), float(moves.max(axis=1).sum() / len(trips)), arrived, trips)

    def _settles(self, path: Floats) -> bool:
        """Whether the cost of a period ends at the least there is."""
        costs = np.diff(path[:, -2]) / path[:-1, -1]
        return bool(costs[-self.horizon // 2 :].mean() - self._least < SETTLED * self._spread)

    def _trip(self, point: Floats) -> Floats:
        """From a point of the twin, with no loads."""
        trip = np.array([*point, *self._estimator.safe, *self._setpoints, 0.0, 1.0])
        trip[2 * self.joints : 3 * self.joints] = 0.0
        return trip

    def _sample(self, period: Routine) -> tuple[Floats, Floats, Floats]:
        """At the goal and at random positions: each joint's mean acceleration, and the costs of going on and ending."""
        random, count = np.random.default_rng(0), self.joints
        trips = np.tile(self.goal, (SAMPLES, 1))
        trips[:, count : 2 * count] = 0.0
        trips[1:, :count] = random.uniform(self.ends[:, 0], self.ends[:, 1], (SAMPLES - 1, count))
        trips[1:, self._outputs] = random.choice(self._actions.values, SAMPLES - 1)
        trips[:, self.drives] = trips[:, self._outputs][:, : len(self.drives)]
        for trip in trips:
            run(period, trip, trip)
        going = trips[:, -1] > 0
        pushes = np.nanmean(np.abs(trips[:, count : 2 * count]), axis=0) + 1e-300
        return pushes, np.nan_to_num(trips[going | ~going.any(), -2]), trips[~going, -2]

    def _first_trips(self, log: Log) -> list[Floats]:
        """Where episodes have begun; and where the mechanism ends up when it is let go, unless that ends the task."""
        trips = []
        for readings in log.readings[log.marked(FIRST) & ~log.marked(FALSE_READING)][-STARTS:]:
            start(self._estimator, np.array(readings))
            trips.append(self._trip(self._estimator.point))
        fallen, speeds = self.goal.copy(), slice(self.joints, 2 * self.joints)
        fallen[speeds], fallen[self._outputs] = self.speeds / 10, self._estimator.safe
        for _ in range(3 * self.horizon):
            run(self._period, fallen, fallen)
            fallen[speeds] *= 1 - CROSSINGS / self.horizon
        if fallen[-1] > 0 and np.isfinite(fallen).all():
            for j, state in enumerate(self.twin.states[: self.joints]):
                if not state.turn and not self.ends[j, 0] < fallen[j] < self.ends[j, 1]:
                    fallen[j] = self.ends[j].mean()  # it has rolled past a limit, from where the gate takes over
            trips = [*trips[1 - STARTS :], self._trip(fallen[: len(self.twin.point)])]
        return trips or [self.goal]


def _ends(rig: Rig, joint: Joint) -> tuple[float, float]:
    """Where a joint may go: all the way round, or as far as its sensor's range and limits."""
    if joint.turn:
        return joint.low, joint.low + joint.turn
    lowest, highest = limits_of(rig.sensors[joint.name])
    return max(joint.low, lowest), min(joint.high, highest)
