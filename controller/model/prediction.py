"""A twin's predictions of a log: a period ahead by the estimator, and running free from the outputs alone."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.jit import kernel, portable
from qloop.controller.kernels.native import Routine, run
from qloop.controller.model.estimator import Estimator, around, correct, make_estimator, predict, start
from qloop.controller.model.record import Mask, Record
from qloop.controller.model.twin import Twin
from qloop.controller.store.rows import FALSE_READING, Floats, Log

RESTED = 200  # periods of unchanging readings, from which the estimator finds the load


class Track(NamedTuple):
    """What the estimator made of each row."""

    points: Floats  # the estimate, with the outputs that acted from then on
    innovations: Floats  # by sensor; NaN where nothing was predicted or read
    variances: Floats  # those that it expected of them
    gains: Floats  # the Kalman gains, by sensor and state


def track(e: Estimator, record: Record) -> Track:
    shape = record.readings.shape
    found = Track(
        np.zeros((shape[0], len(e.point))), np.full(shape, np.nan), np.ones(shape), np.zeros((*shape, len(e.nudge)))
    )
    _track(e, record.readings, record.outputs, record.first, found)
    return found


def forecast_errors(e: Estimator, record: Record, followed: Track, restarts: Mask) -> Floats:
    """Readings less what the twin foresees when it runs free from the estimate at the latest restart before them.

    It is told the outputs and the measured inputs. NaN where there is no reading, and where an episode begins.
    """
    errors = np.empty(record.readings.shape)
    blind = np.zeros(followed.gains.shape)
    room = followed.points[0].copy(), np.empty(len(e.turn))
    replay(e.step, e.read, e.turn, record.readings, followed.points, restarts | record.first, blind, errors, *room)
    errors[record.first] = np.nan
    return errors


def free_run(twin: Twin, log: Log) -> Floats:
    """The readings that the twin foresees at each row, from the outputs, the measured inputs and the first readings.

    A log does not say what came before it. The device is taken to have been at rest, in the surroundings that its
    first readings show, if those are plausible; and otherwise to have been at work under its first outputs.
    """
    record, e = Record.of(log), make_estimator(log.rig, twin)
    before = np.r_[np.zeros(RESTED, np.intp), np.arange(len(record.first))]
    rested = Record(record.readings[before], record.outputs[before], record.first[before], record.time, record.rows)
    rested.outputs[:RESTED], rested.first[1 : RESTED + 1] = e.safe, False
    followed = Track(*(it[RESTED:] for it in track(e, rested)))
    if not all(abs(followed.points[0, i]) < it.spread for i, it in enumerate(twin.states) if it.load):
        e.safe[:] = record.outputs[0]
        followed = track(e, record)
    errors = forecast_errors(e, record, followed, record.first)
    errors[record.first] = 0.0
    return np.asarray((record.readings - errors)[record.rows])


def free_run_error(twin: Twin, log: Log) -> dict[str, float]:
    """The root mean square by which `free_run` misses each modelled sensor."""
    errors = (log.readings - free_run(twin, log))[~log.marked(FALSE_READING)]
    return {name: rms(errors[:, twin.sensors.index(name)]) for name in twin.readings}


def rms(errors: Floats) -> float:
    """Of those that are not NaN; NaN if all are."""
    known = errors[~np.isnan(errors)]
    return math.hypot(*known.tolist()) / math.sqrt(len(known)) if len(known) else math.nan


@kernel
def _track(e: Estimator, readings: Floats, outputs: Floats, first: Mask, found: Track) -> None:
    n, p = len(e.nudge), len(e.noise)
    for t in range(len(readings)):
        if first[t]:
            start(e, readings[t])
        else:
            correct(e, readings[t])
            for s in range(p):
                if e.noise[s] > 0 and math.isfinite(readings[t, s]):
                    # After the update, the gain is P Hᵀ / R, and the innovation's variance was R / (1 − H K).
                    noise, taken = e.noise[s] ** 2, 0.0
                    for i in range(n):
                        for k in range(n):
                            found.gains[t, s, i] += e.covariance[i, k] * e.jacobian[s, k] / noise
                        taken += e.jacobian[s, i] * found.gains[t, s, i]
                    found.innovations[t, s], found.variances[t, s] = e.innovation[s], noise / max(1 - taken, 1e-12)
        for i in range(n + p):
            found.points[t, i] = e.point[i]
        predict(e, outputs[t])
        for i in range(n + p, len(e.point)):
            found.points[t, i] = e.point[i]


@portable
def replay(
    step: Routine,
    read: Routine,
    turn: Floats,
    readings: Floats,
    points: Floats,
    restarts: Mask,
    gains: Floats,
    errors: Floats,
    point: Floats,
    shown: Floats,
) -> None:
    """Run an observer with given gains, and fill `errors` with its innovations. One that blows up gives infinity.

    The inputs come from `points`, and so does the state at each restart. `point` and `shown` are room to work in.
    """
    n = gains.shape[2]
    for t in range(len(readings)):
        for i in range(n, len(point)):
            point[i] = points[t, i]
        run(read, point, shown)
        for s in range(len(turn)):
            errors[t, s] = around(readings[t, s] - shown[s], turn[s])
            if math.isfinite(errors[t, s]):
                for i in range(n):
                    point[i] += gains[t, s, i] * errors[t, s]
            elif math.isfinite(readings[t, s]):
                errors[t, s] = math.inf
        if restarts[t]:
            for i in range(n):
                point[i] = points[t, i]
        run(step, point, point)
