"""Which ramps of a schedule a device cannot follow, by its twin."""

from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.jit import kernel
from qloop.controller.kernels.native import run
from qloop.controller.model.estimator import Estimator, make_estimator, send, start
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schedule import Schedule
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

FURTHEST = 200_000  # periods that are simulated at most: some milliseconds' work
STEP_TEST = 2000  # periods of the step response that shows which way an output pushes
FULL_SPEED = 0.99  # of the steepest slope of a step response. An integrator only ever comes near its own.


class Shortfall(NamedTuple):
    point: int  # the index of the point at which the ramp ends
    asked: float  # the ramp's rate, in the sensor's unit a second
    possible: float  # the device's as the ramp ends, flat out
    behind: float  # how far the reading is from the setpoint by then
    since: float  # the reading at which it was last keeping up


def shortfalls(
    rig: Rig, twin: Twin, schedule: Schedule, sensor: str, readings: Floats, position: float, within: float
) -> list[Shortfall]:
    """The ramps still to end after `position` seconds, for a device that now shows `readings`.

    The twin is driven flat out towards the setpoint all along the schedule, so that it meets each ramp as warm or
    as full as it really would. A ramp is too steep if it leaves the twin ever further behind, by more than `within`.
    """
    times, values = np.array(schedule.seconds), np.array(schedule.values)
    count = min(FURTHEST, round((times[-1] - position) / rig.period))
    if not schedule.ramp or sensor not in twin.readings or count < 1:
        return []
    estimator, column = make_estimator(rig, twin), twin.sensors.index(sensor)

    def follow(goals: Floats, up: Floats, down: Floats) -> Floats:
        start(estimator, readings)
        return _chase(estimator, column, goals, up, down)

    # Which end of each output raises the reading, and how long the reading takes to gather speed.
    safe, ends = estimator.safe, np.array([rig.ends(name) for name in rig.actuators])
    up, down, anything = safe.copy(), safe.copy(), np.zeros(STEP_TEST)
    for j, pair in enumerate(ends):
        tries = [np.where(np.arange(len(safe)) == j, end, safe) for end in pair]
        low, high = (follow(anything, it, it).mean() for it in tries)
        down[j], up[j] = pair if high > low else pair[::-1]
    slopes = np.diff(follow(anything, up, up) - follow(anything, down, down))
    lag = 1 + int(np.argmax(slopes >= FULL_SPEED * slopes.max()))

    goals = np.interp(position + rig.period * np.arange(count + 1), times, values)
    path = follow(goals, up, down)
    edges = np.round((times - position) / rig.period).astype(int)
    found = []
    for point in np.flatnonzero((edges[1:] > 0) & (edges[1:] <= count) & (np.diff(values) != 0)) + 1:
        first, last = max(0, edges[point - 1]), edges[point]
        rate = (values[point] - values[point - 1]) / (times[point] - times[point - 1])
        # On-off control is often behind for a moment. What counts is losing ground after the time to gather speed.
        span = slice(min(last - 1, max((first + last) // 2, last - lag - 1)), last + 1)
        gap = np.sign(rate) * (goals[span] - path[span])
        if gap[-1] > within and (gap[1:] > 0).all() and gap[-1] > gap[-2]:
            keeping_up = np.flatnonzero(np.sign(rate) * (goals[first:last] - path[first:last]) <= within)
            since = path[first + keeping_up[-1]] if len(keeping_up) else goals[first]
            found.append(Shortfall(int(point), rate, (path[last] - path[last - 1]) / rig.period, gap[-1], since))
    return found


@kernel
def _chase(e: Estimator, column: int, goals: Floats, up: Floats, down: Floats) -> Floats:
    """A sensor's reading at each tick, under on-off control. Measured inputs stay as they are."""
    path = np.empty(len(goals))
    for t in range(len(goals)):
        run(e.read, e.point, e.here)
        path[t] = e.here[column]
        send(e, up if path[t] < goals[min(t + 1, len(goals) - 1)] else down)
        run(e.step, e.point, e.point)
    return path
