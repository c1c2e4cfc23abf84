"""The one estimator: an extended Kalman filter on a twin. It gives speeds, lags, loads and outputs in flight.

Call `start` with the first readings. At each later tick call `predict` with the outputs of the period that has just
ended, and `correct` with the new readings. With no `correct`, the twin runs free.
"""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import Routine, compiled, run
from qloop.controller.kernels.reference import by_reference
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

NUDGE = 1e-3  # of a state's scale, for finite differences: small, yet far above the rounding of a 32-bit float
# A load that has been steady can still step. The sign of that is an innovation that stays to one side: its mean over
# about four periods, in standard deviations, passes ALARM, which chance does once in ten thousand periods.
FADE, ALARM = 0.25, 1.5
WILD = 4.0  # standard deviations: the most that one reading counts for, so that a spike alone raises no alarm
STEP = 0.1  # of the innovation: the doubt that an alarm adds to the load, which has taken some periods to show


@by_reference
class Estimator(NamedTuple):
    """A twin as kernels take it, and the estimate of its state."""

    start: Routine
    step: Routine
    read: Routine
    nudge: Floats  # by state
    spread: Floats
    drift: Floats
    noise: Floats  # by sensor; 0 for a measured input
    turn: Floats  # by sensor: the range of one that wraps, or 0
    load: Floats  # by sensor: the index of the state that takes up its disturbances, or -1
    safe: Floats  # by actuator
    point: Floats  # the estimate, as `Twin.point` names it
    covariance: Floats
    flight: Floats  # outputs that have been applied and have not yet acted, the oldest first
    innovation: Floats  # by sensor: the latest reading less its prediction
    bias: Floats  # by sensor: the recent mean of that, in standard deviations
    jacobian: Floats  # the rest is room to work in
    here: Floats
    there: Floats


def make_estimator(rig: Rig, twin: Twin) -> Estimator:
    n, p = len(twin.states), len(twin.sensors)
    turns = {name: reading.turn for name, reading in twin.readings.items()}
    loads = {name: twin.point.index(it.load) for name, it in twin.readings.items() if it.load}
    return Estimator(
        compiled(twin.start),
        compiled(twin.step),
        compiled(twin.read),
        np.array([NUDGE * state.scale for state in twin.states]),
        np.array([state.spread for state in twin.states], np.float64),
        np.array([state.drift for state in twin.states], np.float64),
        np.array([twin.readings[name].noise if name in twin.readings else 0.0 for name in twin.sensors]),
        np.array([sensor.span if sensor.wrap else turns.get(name, 0.0) for name, sensor in rig.sensors.items()]),
        np.array([loads.get(name, -1) for name in twin.sensors], np.float64),
        np.array(list(rig.spec.safe.values())),
        np.zeros(len(twin.point)),
        np.zeros((n, n)),
        np.zeros((twin.delay, len(twin.actuators))),
        np.zeros(p),
        np.zeros(p),
        np.zeros((max(n, p), n)),
        np.zeros(max(n, p)),
        np.zeros(max(n, p)),
    )


def in_mid_range(rig: Rig, twin: Twin) -> Estimator:
    """One that has begun in the middle of every sensor's range, for want of readings."""
    estimator = make_estimator(rig, twin)
    start(estimator, np.array([sum(sensor.ends) / 2 for sensor in rig.sensors.values()]))
    return estimator


@portable
def start(e: Estimator, readings: Floats) -> None:
    """Begin from these readings, on a device whose outputs have been safe."""
    n, p = len(e.nudge), len(e.noise)
    hear(e, readings)
    for j in range(len(e.safe)):
        e.point[n + p + j] = e.safe[j]
        for t in range(len(e.flight)):
            e.flight[t, j] = e.safe[j]
    for s in range(p):
        e.bias[s] = 0.0
    run(e.start, e.point, e.point)
    for i in range(n):
        for k in range(n):
            e.covariance[i, k] = e.spread[i] * e.spread[i] if i == k else 0.0
    correct(e, readings)


@portable
def predict(e: Estimator, outputs: Floats) -> None:
    """x ← f(x, u), and P ← F P Fᵀ + drift², where F is the Jacobian of f."""
    n, covariance = len(e.nudge), e.covariance
    send(e, outputs)
    _linearise(e, e.step, n)
    for i in range(n):
        e.point[i] = e.here[i]
    for _ in range(2):  # P ← P Fᵀ a row at a time, and transpose: done twice, that is F P Fᵀ
        for i in range(n):
            for k in range(n):
                e.there[k] = 0.0
                for c in range(n):
                    e.there[k] += covariance[i, c] * e.jacobian[k, c]
            for k in range(n):
                covariance[i, k] = e.there[k]
        for i in range(n):
            for k in range(i):
                lower = covariance[i, k]
                covariance[i, k] = covariance[k, i]
                covariance[k, i] = lower
    for i in range(n):
        covariance[i, i] += e.drift[i] * e.drift[i]


@portable
def correct(e: Estimator, readings: Floats) -> float:
    """The Kalman update, one sensor at a time. A reading that is NaN is passed over.

    Returns minus twice the log-likelihood of the readings, up to a constant.
    """
    n, covariance, misfit = len(e.nudge), e.covariance, 0.0
    hear(e, readings)
    for s in range(len(e.noise)):
        e.innovation[s] = 0.0
        if e.noise[s] == 0 or not math.isfinite(readings[s]):
            continue
        _linearise(e, e.read, len(e.noise))
        innovation = around(readings[s] - e.here[s], e.turn[s])
        variance = e.noise[s] * e.noise[s]
        for i in range(n):  # there ← P Hᵀ
            e.there[i] = 0.0
            for k in range(n):
                e.there[i] += covariance[i, k] * e.jacobian[s, k]
            variance += e.jacobian[s, i] * e.there[i]
        for i in range(n):
            e.point[i] += e.there[i] / variance * innovation
            for k in range(i + 1):
                covariance[i, k] -= e.there[i] * e.there[k] / variance
                covariance[k, i] = covariance[i, k]
        e.innovation[s] = innovation
        misfit += innovation * innovation / variance + math.log(variance)
        e.bias[s] += FADE * (min(max(innovation / math.sqrt(variance), -WILD), WILD) - e.bias[s])
        if e.load[s] >= 0 and abs(e.bias[s]) > ALARM:
            i = int(e.load[s])
            # With no bound, the doubt could feed on itself and chase an inverse response off to infinity.
            doubt = min(STEP * abs(innovation), e.nudge[i] / NUDGE)
            covariance[i, i] += (abs(e.bias[s]) - ALARM) * doubt * doubt
    return misfit


@portable
def hear(e: Estimator, readings: Floats) -> None:
    """Put readings in the point. A sensor that has failed keeps its last."""
    for s in range(len(e.noise)):
        if math.isfinite(readings[s]):
            e.point[len(e.nudge) + s] = readings[s]


@portable
def send(e: Estimator, outputs: Floats) -> None:
    """Put outputs in flight, and those that arrive in the point."""
    first, delay = len(e.nudge) + len(e.noise), len(e.flight)
    for j in range(len(e.safe)):
        passing = outputs[j]
        for t in range(delay - 1, -1, -1):
            older = e.flight[t, j]
            e.flight[t, j] = passing
            passing = older
        e.point[first + j] = passing


@portable
def around(difference: float, turn: float) -> float:
    """A difference taken the short way round, if there is a way round."""
    return difference - turn * math.floor(difference / turn + 0.5) if turn > 0 else difference


@portable
def _linearise(e: Estimator, routine: Routine, count: int) -> None:
    """Leave the routine's result at the point in `here`, and its slopes by state in `jacobian`."""
    run(routine, e.point, e.here)
    for k in range(len(e.nudge)):
        value = e.point[k]
        e.point[k] = value + e.nudge[k]
        run(routine, e.point, e.there)
        e.point[k] = value
        for i in range(count):
            e.jacobian[i, k] = (e.there[i] - e.here[i]) / e.nudge[k]
