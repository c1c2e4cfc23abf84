"""First guesses at a response. Given its lags and dead time the rest is linear, so all of them can be tried."""

from collections.abc import Iterator

import numpy as np
from scipy.signal import lfilter

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import Record
from qloop.controller.log import Floats

DELAYS = (*range(11), 12, 14, 17, 20, 24, 28, 33, 39, 46, 54, 64)
_LAGS = (0.5, 1.5, 4.0, 10.0, 25.0, 60.0)
CHOICES = ([()], [(lag,) for lag in _LAGS], [(lag * share, lag) for lag in _LAGS[1:] for share in (0.25, 0.9)])
MEMORY = 0.9  # errors in the increments add up over about ten periods, as they would in a prediction


def blank(low: float, span: float, drives: Floats) -> Response:
    """A reading that stays where it is. `drives` is each actuator's drive at its knots."""
    body, paths = np.zeros(model.BODY), np.hstack([np.zeros((len(drives), model.DRIVE)), drives])
    body[model.FLOOR], body[model.CEILING], paths[:, model.DIRECT] = -model.NO_STOP, model.NO_STOP, 1.0
    return Response(low, span, body, paths, np.zeros(len(drives), np.int64), np.zeros(len(drives), np.int64))


def guesses(record: Record, empty: Response) -> Iterator[Response]:
    """The best unbent response with no lag before the last, with one and with two, alike for every actuator."""
    rows, known = np.arange(len(record.readings)), np.isfinite(record.readings)
    y = empty.scaled(np.interp(rows, rows[known], record.readings[known]))
    usable = record.scored[1:]
    v = np.array([empty.drive(j, places[:-1]) for j, places in enumerate(record.places)])
    rise, *leaks = _gathered(np.array([np.diff(y), -np.ones(len(y) - 1), 0.5 - y[:-1]]) * usable)
    for order, choices in enumerate(CHOICES):
        best = (np.inf, 0, choices[0], np.zeros(2 + (order + 1) * len(v)))
        for lags in choices:
            stages = [v]
            for lag in lags:
                stages.append(lfilter([0, 1 / (1 + lag)], [1, -lag / (1 + lag)], stages[-1]))
            pushes = _gathered(np.vstack(stages) * usable)
            columns = np.vstack([*leaks, pushes])
            for delay in (each for each in DELAYS if each <= len(y) // 3):
                columns[2:, :delay], columns[2:, delay:] = 0.0, pushes[:, : pushes.shape[1] - delay]
                normal, aim = columns @ columns.T, columns @ rise
                weights = np.linalg.solve(normal + np.diag(1e-7 * normal.diagonal() + 1e-9), aim)
                error = rise @ rise - weights @ aim
                if lags and weights[1] * lags[-1] > 1.5:  # the same lags fit in any order; keep the slowest last
                    error *= 1.5
                if error < best[0]:
                    best = (error, delay, lags, weights)
        yield _response(empty, *best[1:])


def _gathered(series: Floats) -> Floats:
    return np.asarray(lfilter([1.0], [1.0, -MEMORY], series))


def _response(empty: Response, delay: int, lags: tuple[float, ...], weights: Floats) -> Response:
    body, paths = empty.body.copy(), empty.paths.copy()
    body[model.LEAK], body[model.SLOPE] = weights[0], np.clip(weights[1], 0.0, 1.0)
    stages = weights[2:].reshape(len(lags) + 1, -1)
    paths[:, model.GAIN] = gains = stages.sum(axis=0)
    shares = np.clip(stages / np.where(gains == 0, 1.0, gains), -5, 5)
    paths[:, model.LAG1 : model.LAG1 + len(lags)] = np.log(lags)
    if lags:
        paths[:, model.DIRECT] = shares[0]
    if len(lags) == 2:
        paths[:, model.SECOND] = shares[2]
    return Response(empty.low, empty.span, body, paths, empty.delays + delay, empty.orders + len(lags))
