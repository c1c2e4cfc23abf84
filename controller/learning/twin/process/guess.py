"""First guesses at a response. Given its lags and dead time the rest is linear, so all of them can be tried."""

from collections.abc import Iterator

import numpy as np
from scipy.signal import lfilter

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import Record
from qloop.controller.store.rows import Floats

DELAYS = (*range(11), 12, 14, 17, 20, 24, 28, 33, 39, 46, 54, 64)
_LAGS = (0.5, 1.5, 4.0, 10.0, 25.0, 60.0)
_SWINGS = ((0.04, 0.2), (0.08, 0.2), (0.15, 0.2), (0.3, 0.2), (0.6, 0.2))  # radians a period, and damping
CHOICES: tuple[list[tuple[tuple[float, ...], float]], ...] = (  # the lags before the last, and how much they ring
    [((), 0.0)],
    [((lag,), 0.0) for lag in _LAGS],
    [((lag * share, lag), 0.0) for lag in _LAGS[1:] for share in (0.25, 0.9)],
    [((2 * damping / swing, 1 / (2 * damping * swing + swing**2) - 1), 0.95) for swing, damping in _SWINGS],
)
MEMORY = 0.9  # errors in the increments add up over about ten periods, as they would in a prediction


def blank(low: float, span: float, drives: Floats) -> Response:
    """A reading that stays where it is. `drives` is each actuator's drive at its knots."""
    body, paths = np.zeros(model.BODY), np.hstack([np.zeros((len(drives), model.DRIVE)), drives])
    body[model.FLOOR], body[model.CEILING], paths[:, model.DIRECT] = -model.NO_STOP, model.NO_STOP, 1.0
    return Response(low, span, body, paths, np.zeros(len(drives), np.int64), np.zeros(len(drives), np.int64))


def guesses(record: Record, empty: Response) -> Iterator[Response]:
    """The best unbent responses: with no lag before the last, with one, with two, and with two that ring."""
    rows, known = np.arange(len(record.readings)), np.isfinite(record.readings)
    y = empty.scaled(np.interp(rows, rows[known], record.readings[known]))
    usable = record.scored[1:]
    v = np.array([empty.drive(j, places[:-1]) for j, places in enumerate(record.places)])
    rise, *leaks = _gathered(np.array([np.diff(y), -np.ones(len(y) - 1), 0.5 - y[:-1]]) * usable)
    least = np.inf
    for choices in CHOICES:
        found = []
        for lags, ring in choices:
            pushes = _gathered(np.vstack(stages(v, lags, ring)) * usable)
            columns = np.vstack([*leaks, pushes])
            for delay in (each for each in DELAYS if each <= len(y) // 3):
                columns[2:, :delay], columns[2:, delay:] = 0.0, pushes[:, : pushes.shape[1] - delay]
                normal, aim = columns @ columns.T, columns @ rise
                weights = np.linalg.solve(normal + np.diag(1e-7 * normal.diagonal() + 1e-9), aim)
                # The same lags fit in any order; the slowest should be last.
                misplaced = bool(lags) and not ring and weights[1] * lags[-1] > 1.5
                found.append(((rise @ rise - weights @ aim) * (1 + misplaced / 2), delay, lags, ring, weights))
        error, delay, lags, ring, weights = min(found, key=lambda each: each[0])
        if not ring or error < 0.7 * least:
            yield _response(empty, delay, lags, ring, weights)
        least = min(least, error)


def stages(v: Floats, lags: tuple[float, ...], ring: float) -> list[Floats]:
    """The drive, and the state of each lag: `model.lag` over a whole log."""
    first, second = (1 / (1 + lag) for lag in (*lags, 0.0, 0.0)[:2])
    poles = np.convolve([1, first * (1 - ring) - 1], [1, second - 1]) + np.array([0, 0, first * second * ring])
    zeros = [0, first, first * (second - 1)], [0, 0, first * second]
    return [v, *(lfilter(each, poles, v) for each in zeros[: len(lags)])]


def _gathered(series: Floats) -> Floats:
    return np.asarray(lfilter([1.0], [1.0, -MEMORY], series))


def _response(empty: Response, delay: int, lags: tuple[float, ...], ring: float, weights: Floats) -> Response:
    body, paths = empty.body.copy(), empty.paths.copy()
    body[model.LEAK], body[model.SLOPE] = weights[0], np.clip(weights[1], 0.0, 1.0)
    parts = weights[2:].reshape(len(lags) + 1, -1)
    paths[:, model.GAIN] = gains = parts.sum(axis=0)
    shares = np.clip(parts / np.where(gains == 0, 1.0, gains), -5, 5)
    paths[:, model.LAG1 : model.LAG1 + len(lags)] = np.log(lags)
    if lags:
        paths[:, model.DIRECT] = shares[0]
    if len(lags) == 2:
        paths[:, model.SECOND] = shares[2]
        paths[:, model.RING] = ring
    return Response(empty.low, empty.span, body, paths, empty.delays + delay, empty.orders + len(lags))
