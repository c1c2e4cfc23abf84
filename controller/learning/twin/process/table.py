"""One sensor's Q table, learned from transitions that the twin simulates.

The state is taken relative to rest on target, so the setpoint and the offset need only one axis between them:
the `need`, which is the steady drive that would hold the reading there.
"""

import itertools
import math
from typing import Any

import numpy as np

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.goal import Goal, cost_of, side_terms, usual_values
from qloop.controller.learning.twin.process.state import Estimator, combination, number
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.learning.twin.solve import Transitions
from qloop.controller.policy.qfunction import Axis, Table
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

MOST_TRANSITIONS = 150_000
TOLERANCE = 1e-4
POINTS = ([81], [31, 13], [31, 7, 11])  # of the error and of each lag, by the number of lags
FAR = 0.15  # of the readings' span
STRIDES = 60  # to cross the range: a slower plant is simulated several periods at a time


class Tabulator:
    """Builds the table by which `own` actuators pursue a goal. The first of them has the most effect."""

    def __init__(self, rig: Rig, twin: Twin, goal: Goal, own: list[int], estimator: Estimator) -> None:
        self._rig, self._twin, self._goal, self._own, self._estimator = rig, twin, goal, own, estimator
        self._response = response = twin.responses[goal.sensor]
        self._names = [list(rig.actuators)[j] for j in own]
        self._outputs = np.array(list(itertools.product(*(rig.actuators[name].levels for name in self._names))))
        gains = response.paths[:, model.GAIN]
        pushes = {
            j: gains[j] * twin.drives(goal.sensor, name, outputs)
            for j, name, outputs in zip(own, self._names, self._outputs.T, strict=True)
        }
        # One set of lags stands for all: the slowest that matters. An actuator much quicker than that bypasses them.
        self._slowest = slowest = max(
            (j for j in own if abs(gains[j]) >= abs(gains[own[0]]) / 4), key=response.lag_time
        )
        lag_time = response.lag_time(slowest)
        self._lagging = [j for j in own if gains[j] and response.lag_time(j) >= lag_time / 2]
        # Drives are in shares of all that the actuators can do, signed like the first one's output.
        total = np.sum(list(pushes.values()), axis=0)
        self._unit = math.copysign(max(float(np.ptp(total)), 1e-9), gains[own[0]])
        self._drives = total / self._unit
        self._bypass = self._drives - sum(pushes[j] for j in self._lagging) / self._unit
        self._aims = response.scaled(np.linspace(goal.low, goal.high, 9))
        self._terms = side_terms(rig, goal)
        self._order = int(response.orders[slowest])
        coast = response.coast(slowest, self._aims[4], min(int(3 * lag_time) + 1, 2000))
        coast *= self._unit / (gains[slowest] or 1.0)
        kick = coast[:, 0] * np.sign(self._unit)
        # A push is felt once it nears its full effect, or once keeping it up has moved the reading a long way.
        felt = int(np.argmax((kick >= 0.8 * kick.max()) | (np.cumsum(kick) > FAR))) + 1
        self._kick = max(float(kick[felt - 1]), 1e-6)  # how far a period of full drive moves the reading
        # Adding what is already on its way to the error lines the grid up with where the best action changes.
        self._on_way = coast[felt - 1, 1 : 1 + self._order] / max(response.decay(self._aims[4]) ** felt, 0.3)
        crossing = max(float(np.ptp(self._aims)), 0.5) / self._kick + min(lag_time, 3 * felt)
        self._stride = int(np.clip(crossing / STRIDES, 1, 200))
        # Effort is paid for before its effect arrives, so a short horizon would make it look too dear.
        weighs_effort = rig.cost_expression and rig.cost_expression.names & set(self._names)
        horizon = max(2 * crossing, 30) * (15 if weighs_effort else 1)
        self.discount = 1 - 1 / horizon if rig.learning.discount is None else rig.learning.discount

    def table(self) -> Table:
        """No action changes the need or a setpoint, so each of their values is a small problem of its own."""
        fixed, moving = self._axes()
        grid = [each.reshape(-1, 1) for each in np.meshgrid(*(axis.points for axis in moving), indexing="ij")]
        periods, barred = self._pace(grid[-1])
        parts = []
        for need, *terms in itertools.product(*(axis.points for axis in fixed)):
            successors, cost, discount = self._simulate(grid, need, dict(zip(self._terms, terms, strict=True)), periods)
            never = 2 * np.abs(cost).max() / (1 - self.discount)
            q = Transitions(moving, successors).solve(cost + barred * never, discount, TOLERANCE)
            parts.append(q - barred * never)  # it is the gate that bars an action
        return Table((*fixed, *moving), tuple(self._names), self._untied(np.vstack(parts)))

    def _untied(self, q: Floats) -> Floats:
        """Of actions that differ in nothing that the twin knows, the one nearest the safe outputs wins."""
        actuators = [self._rig.actuators[name] for name in self._names]
        efforts = np.abs(self._outputs - [it.safe for it in actuators]) @ [
            1 / (np.ptp(it.levels) or 1) for it in actuators
        ]
        order = np.argsort(efforts, kind="stable")
        winners = order[np.unique(q.sum(axis=0)[order], return_index=True)[1]]
        return q + ~np.isin(np.arange(len(efforts)), winners) * (np.ptp(q, axis=1).max() or np.abs(q).max() or 1.0)

    def _features(self) -> tuple[str, str, list[str]]:
        """Expressions for the need, the error, and how far each lag is from the need."""
        estimator, response, goal = self._estimator, self._response, self._goal
        best = estimator.set(
            "best", combination([(goal.constant, "1"), *((w, name) for name, w in goal.weights.items())])
        )
        aim = estimator.set(
            "aim", f"({best} - {number(response.low)} + {self._nudge(best)}) * {number(1 / response.span)}"
        )
        others = combination((1, estimator.push(j)) for j in estimator.active if j not in self._own)
        need = f"({estimator.leak(aim)} - {estimator.offset} - {others}) * {number(1 / self._unit)}"
        need = estimator.set("need", need)
        excesses = []
        for k in range(self._order):
            held = [(estimator.lags(j) or [estimator.push(j)]) for j in self._lagging]
            total = combination((1 / self._unit, each[min(k, len(each) - 1)]) for each in held)
            excesses.append(estimator.set(f"excess{k}", f"{total} - {need}"))
        error = combination([(1, f"({estimator.ahead} - {aim})"), *zip(self._on_way, excesses, strict=True)])
        return need, f"{number(response.span)} * {error}", excesses

    def _nudge(self, best: str) -> str:
        """Where to sit within one step of a coarse sensor, from the best reading.

        A sensor that truncates reads half a step low, and one that rounds does not. No log tells them apart, so
        allow for half of that; but stay clear of the edges of the step that shows the reading nearest the best.
        """
        sensor, step = self._goal.sensor, self._response.resolution
        if step < 2 * self._response.noise or not step:
            return "0"
        most = min(0.5, self._rig.sensors[sensor].span / 500 / step)  # never enough to matter by itself
        miss = self._estimator.set("miss", f"(({best} - {sensor}) / {number(step)} + 0.5) % 1 - 0.5")
        place = f"min(max({miss} - {number(min(0.25, most / 2))}, -0.25), 0.25)"
        return f"{number(step)} * min(max({place} - {miss}, -{number(most)}), {number(most)})"

    def _axes(self) -> tuple[list[Axis], list[Axis]]:
        """Those that no action moves along, and the rest."""
        rig, response, sensor = self._rig, self._response, self._goal.sensor
        need, error, excesses = self._features()
        fixed = [Axis(f"{sensor} need", need, self._needs(), True)]
        fixed += [Axis(name, name, np.linspace(*rig.ends(name), 6 - len(self._terms)), True) for name in self._terms]
        lead = rig.actuators[self._names[0]]
        paced = [Axis(self._names[0], self._names[0], np.array(lead.levels, np.float64), True)] if lead.paced else []
        counts = np.array(POINTS[self._order], np.float64)
        size = counts.prod() * math.prod(axis.size for axis in (*fixed, *paced)) * len(self._drives)
        sides = np.maximum(counts * min(1.0, MOST_TRANSITIONS / size) ** (1 / len(counts)) // 2, 1).astype(int)
        low, high = response.scaled(np.array(rig.ends(sensor)))
        reach = min(max(high - self._aims[0], self._aims[-1] - low), 1.5 * max(np.ptp(self._aims), 1.0))
        finest = self._kick * self._stride / 2 / max(len(np.unique(self._drives)) - 1, 1)
        errors = _spread(reach + np.abs(self._on_way).sum() / 2, finest, max(sides[0], 5))
        moving = [Axis(f"{sensor} error", error, response.span * errors, True)]
        for excess, side, rate in zip(excesses, sides[1:], model.rates(response.paths[self._slowest]), strict=False):
            points = _spread(1.0, min(0.4 / side, rate * self._stride), side)
            moving.append(Axis(f"{sensor} lag {len(moving)}", excess, points, True))
        return fixed, [*moving, *paced]

    def _needs(self) -> Floats:
        """Closest where the setpoints lie, but covering all that the actuators can do, for when the device drifts."""
        # At the very ends an overshoot cannot be undone, which would colour everything interpolated from there.
        low = self._drives.min() + 0.02
        high = low + 0.96
        usual = np.clip(model.leak(self._response.body, self._aims) / self._unit, low, high)
        levels = np.unique(self._drives)[1:-1]
        wanted = [*(levels if len(levels) <= 3 else ()), *np.linspace(usual.min(), usual.max(), 5)]
        points = [low, low + 0.05, high - 0.05, high]
        for point in [*wanted, *np.linspace(low, high, 9)]:
            if min(abs(point - other) for other in points) > (0.03 if usual.min() <= point <= usual.max() else 0.09):
                points.append(point)
        return np.sort(points[:13])

    def _simulate(
        self, grid: list[Floats], need: float, terms: dict[str, float], periods: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """From each cell (a row) under each action (a column): where it leads, its cost and its discount."""
        rig, response, aim = self._rig, self._response, self._aim(need)
        body, path = response.body, response.paths[self._slowest]
        z: list[Any] = [*grid[1 : 1 + self._order], 0.0, 0.0][:2]
        y = aim + grid[0] / response.span - sum(k * each for k, each in zip(self._on_way, z, strict=False))
        values = usual_values(rig) | self._twin.constants | dict(zip(self._names, self._outputs.T, strict=True))
        values |= terms
        values |= self._goal.setpoint(values, response.low + response.span * aim)
        rate, shape = model.rates(path), (len(y), len(self._drives))
        cost, discount = np.zeros(shape), np.ones(shape)
        for period in range(int(periods.max())):
            going = period < periods
            out, *moved = model.lag(path, rate, self._drives - self._bypass - need, *z)
            push = self._unit * (out + self._bypass) + model.leak(body, aim)
            y = y + going * model.ease(body, y) * (push - model.leak(body, y))
            z = [np.where(going, new, old) for new, old in zip(moved, z, strict=True)]
            values[self._goal.sensor] = response.low + response.span * y
            cost += going * discount * cost_of(rig, values)
            discount *= np.where(going, self.discount, 1.0)
        error = response.span * (y - aim + sum(k * each for k, each in zip(self._on_way, z, strict=False)))
        features = [error, *z[: self._order], self._outputs[:, 0]][: len(grid)]
        return np.stack([np.broadcast_to(each, shape) for each in features], axis=-1), cost, discount

    def _aim(self, need: float) -> float:
        """The reading that usually has this need, which places the bends. If need does not tell, the middle one."""
        usual = model.leak(self._response.body, self._aims) / self._unit
        way = np.sign(usual[-1] - usual[0])
        if np.all(way * np.diff(usual) > 0) and np.ptp(usual) > 0.05:
            return float(np.interp(way * need, way * usual, self._aims))
        return float(self._aims[4])

    def _pace(self, last: Floats) -> tuple[Floats, Floats]:
        """After the first actuator's `last` output: how long each action must be held, and whether it is barred."""
        lead, outputs = self._rig.actuators[self._names[0]], self._outputs[:, 0]
        if not lead.paced:
            return np.array(self._stride), np.array(False)
        on = outputs != lead.safe
        least = np.where(on, ticks(lead.min_on, self._rig.period), ticks(lead.min_off, self._rig.period))
        periods = np.maximum(np.where(on != (last != lead.safe), least, 0), self._stride).clip(max=400)
        return periods, np.abs(outputs - last) > (lead.max_step or math.inf) * self._stride * (1 + 1e-9)


def _spread(reach: float, finest: float, count: int) -> Floats:
    """`count` points to either side of zero, `finest` apart there and ever wider out to `reach`."""
    steps = np.arange(-count, count + 1)
    growths = np.geomspace(1e-3, 3.0, 200)
    growth = np.interp(reach / finest, np.sinh(growths * count) / np.sinh(growths), growths)
    return np.asarray(reach * np.sinh(growth * steps) / np.sinh(growth * count))
