"""Where a twin should come to rest, and how it answers there."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from qloop.controller.kernels.native import Routine, run
from qloop.controller.model.estimator import Estimator
from qloop.controller.model.twin import Twin
from qloop.controller.policy.stages import changing
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

# The weight of motion against error. It ends so high that a lag of a thousand periods still counts as moving, and
# begins low so that the search does not settle for the nearest end stop.
STILL = (1.0, 1e4)


class Linear(NamedTuple):
    """Near a point: x ← a x + b u, and readings = c x, over the states that can change."""

    states: list[int]
    a: Floats
    b: Floats
    c: Floats

    def pulse(self, periods: int) -> Floats:
        """The readings after each output is raised by 1 for a period: by period, sensor and actuator."""
        x, readings = self.b, []
        for _ in range(periods):
            readings.append(self.c @ x)
            x = self.a @ x
        return np.array(readings)


def evaluated(routine: Routine, point: Floats, size: int) -> Floats:
    result = np.empty(size)
    run(routine, point, result)
    return result


def rest_point(rig: Rig, twin: Twin, estimator: Estimator, point: Floats, aims: dict[int, float]) -> Floats:
    """The steady state whose readings are nearest to `aims`, under the loads and measured inputs of `point`."""
    n, m = len(twin.states), len(twin.actuators)
    free, aimed = changing(twin), list(aims)
    scales = np.array([twin.states[i].scale for i in free])
    spans = np.array([sensor.span for sensor in rig.sensors.values()])[aimed]
    low, high = np.array([rig.ends(name) for name in rig.actuators]).T
    places, point = [*free, *range(len(point) - m, len(point))], point.copy()
    shown = point.copy()
    shown[[n + s for s in aims]] = list(aims.values())
    point[free] = evaluated(estimator.start, shown, n)[free]
    point[-m:] = (low + high) / 2

    def misfit(guess: Floats, weight: float) -> Floats:
        point[places] = guess
        motion = (evaluated(estimator.step, point, n)[free] - guess[:-m]) / scales
        miss = (evaluated(estimator.read, point, len(twin.sensors))[aimed] - list(aims.values())) / spans
        idle = (guess[-m:] - estimator.safe) / (high - low + 1e-9)  # settles what the aims leave open
        return np.asarray(np.nan_to_num(np.concatenate([weight * motion, miss, idle / 1000])))

    bounds = np.r_[np.full(len(free), -np.inf), low], np.r_[np.full(len(free), np.inf), high + 1e-9]
    sizes = np.r_[scales, high - low + 1e-9]
    for weight in STILL:
        point[places] = least_squares(
            misfit, point[places], bounds=bounds, x_scale=sizes, max_nfev=20, args=(weight,)
        ).x
    return point


def linearised(rig: Rig, twin: Twin, estimator: Estimator, point: Floats) -> Linear:
    """An output's slope is taken across its whole range, so that a dead zone at rest does not hide it."""
    n, p, free = len(twin.states), len(twin.sensors), changing(twin)

    def slope(routine: Routine, size: int, i: int, low: float, high: float) -> Floats:
        ends = [evaluated(routine, np.r_[point[:i], end, point[i + 1 :]], size) for end in (low, high)]
        return np.asarray((ends[1] - ends[0]) / (high - low or 1.0))

    nudged = [(i, point[i], point[i] + estimator.nudge[i]) for i in free]
    swung = [(n + p + j, *rig.ends(name)) for j, name in enumerate(rig.actuators)]
    return Linear(
        free,
        np.column_stack([slope(estimator.step, n, *it)[free] for it in nudged]),
        np.column_stack([slope(estimator.step, n, *it)[free] for it in swung]),
        np.column_stack([slope(estimator.read, p, *it) for it in nudged]),
    )
