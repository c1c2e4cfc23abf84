"""Fitting a response: least squares on errors many periods ahead, and a search for the simplest form that does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import leastsq
from scipy.signal import lfilter

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.guess import DELAYS, guesses, stages
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import Record
from qloop.controller.policy.grid import Ints
from qloop.controller.store.rows import Floats

# In fitting, readings correct the twin so weakly that each prediction runs free for several periods, unless one
# of these corrections leaves less than DISTURBED of the misfit.
TIGHTER = ((0.15, 0.0075), (0.4, 0.05), (0.9, 0.2))
DISTURBED, NEARLY = 0.7, 1.2
ALIKE = 3.0  # rows that count as one, since their errors go together
PRICE = 5.0  # of a parameter, in units of twice the log likelihood
EXACT = 2e-4  # of the span: no misfit counts as less
ITERATIONS = 15


@dataclass(frozen=True, eq=False)
class Trial:
    response: Response
    score: float  # less is better


class Fitter:
    """Fits one sensor. `empty` gives the scale and the unbent drives; a `prior` is kept where the log is silent."""

    def __init__(self, record: Record, empty: Response, prior: Response | None = None) -> None:
        self._record, self._empty, self._prior = record, empty, prior
        self._y = empty.scaled(record.readings)
        self._rows = np.flatnonzero(record.scored)
        self._evidence = len(self._rows) / ALIKE
        self._spread = math.inf  # of the best fit yet
        self._loose = empty.loose
        # The safe knot is 0 and the farthest one tried sets the scale. An actuator that never left safe is unknown.
        self._bendable = np.zeros(empty.paths.shape, np.bool_)
        self._moved = np.zeros(len(empty.paths), np.bool_)
        for j, (drives, places) in enumerate(zip(empty.paths[:, model.DRIVE :], record.places, strict=True)):
            tried = np.union1d(np.floor(places), np.ceil(places)).astype(int)
            self._moved[j] = drives[tried].any()
            free = (drives != 0) & np.r_[True, np.diff(drives) != 0]
            free[tried[np.argmax(np.abs(drives[tried]))]] = False
            self._bendable[j, model.DRIVE :] = free

    def search(self, starts: list[Response], budget: int, share: float) -> Trial:
        """The best response found in about `budget` fits, from these and from fresh guesses.

        `share` is how much of the device's working range the readings cover.
        """
        starts = [*starts, *guesses(self._record, self._empty)]
        pace = np.abs(min(starts, key=self._misfit).paths[:, model.GAIN]).sum() * share  # of the range, in a period
        pull = float(np.clip(4 * pace, 0.005, TIGHTER[0][0]))
        self._loose = pull, pull**2 / 3
        trials = self._refine_all([_begun(start, warm=False) for start in starts])
        if self.refine(_begun(trials[0].response, warm=True)).score < trials[0].score:
            trials = self._refine_all([_begun(trial.response, warm=True) for trial in trials])
        # Errors that persist are disturbances, not the response. Left in, they would bend the fit to follow them.
        found, rms = [trial.response for trial in trials], self._record.rms
        misfits = {each: min(rms(self._record.surprises(it, each)) for it in found) for each in TIGHTER}
        if min(misfits.values()) < DISTURBED * found[0].misfit:
            self._loose = next(each for each in TIGHTER if misfits[each] < NEARLY * min(misfits.values()))
            trials = self._refine_all(found)
        best = trials[0]
        seen = {_form(best.response)}
        while len(seen) < budget:
            for start in self._neighbours(best.response):
                if _form(start) not in seen and len(seen) < budget:
                    seen.add(_form(start))
                    if (trial := self.refine(start)).score < best.score:
                        best = trial
                        break
            else:
                break
        return min(best, self.refine(best.response), key=lambda trial: trial.score)

    def null(self) -> Trial:
        """The best that can be done with no regard to the outputs."""
        return self.refine(self._empty)

    def refine(self, start: Response) -> Trial:
        """The best parameters for the form of `start`."""
        trial = self._descend(start)
        found = trial.response
        if (column := _slower_lag(found.body, found.paths, found.orders)) is None:
            return trial
        return min(trial, self._descend(_swapped(found, column)), key=lambda trial: trial.score)

    def _descend(self, start: Response) -> Trial:
        record, rows, wanted = self._record, self._rows, self._y[self._rows]
        theta = _flat(start)
        body, paths = theta[: model.BODY], theta[model.BODY :].reshape(start.paths.shape)
        free, widths = self._freedom(start)
        beliefs, centre = self._beliefs(start, widths)
        spread = max(min(self._spread, self._misfit(start)), EXACT)
        weight = math.sqrt(self._evidence / len(rows)) / spread
        origin, steps, predicted, loose = theta[free], widths[free], np.empty(len(self._y)), np.array(self._loose)
        columns = np.r_[np.full(model.BODY, -1), np.indices(start.paths.shape)[1].ravel()]
        zeros = free[np.isin(columns[free], (model.DIRECT, model.SECOND))]
        middles = columns[zeros] == model.SECOND

        def residuals(x: Floats) -> Floats:
            theta[free] = origin + (x - 1.0) * steps  # about 1, because differences are taken relative to x
            model.follow(body, paths, start.delays, record.places, self._y, record.first, loose, predicted)
            # A runaway lag that a huge zero all but cancels can mimic any slow disturbance, so both are walled off.
            walls = (theta[zeros] - middles) ** 2 / 2, (min(body[model.SLOPE], 0.0) * 2000,)
            return np.concatenate([(predicted[rows] - wanted) * weight, beliefs @ (theta - centre), *walls])

        x = np.ones(len(origin))
        x = leastsq(residuals, x, full_output=True, ftol=1e-3, maxfev=ITERATIONS * (len(x) + 1), diag=x, factor=0.3)[0]
        errors = residuals(x)
        misfit = max(math.sqrt(np.mean(errors[: len(rows)] ** 2)) / weight, EXACT)
        self._spread = min(self._spread, misfit)
        size = sum(3 + 2 * order for order, path in zip(start.orders, paths, strict=True) if path[model.GAIN])
        size += np.count_nonzero(paths[:, model.RING]) + 4 * np.sum(np.abs(body[: model.LEAK]) < model.NO_STOP)
        size += 2 * body[model.WARM]
        if np.any(start.orders == 2):  # it makes the table six times larger, so a long log alone must not justify it
            size += max(self._evidence / 150 - 2, 0)
        if self._prior and _form(self._prior) != _form(start):
            size += 10
        score = 2 * self._evidence * math.log(misfit) + np.sum(errors[len(rows) :] ** 2) + PRICE * size
        if _slower_lag(body, paths, start.orders) is not None:  # the state is best estimated with the slowest last
            score += 0.5 * self._evidence
        found = replace(start, body=body, paths=paths, misfit=misfit * start.span, loose=self._loose)
        return Trial(found, float(score + _contrary(found) * self._evidence))

    def _refine_all(self, starts: list[Response]) -> list[Trial]:
        """The best comes first."""
        self._spread = min(self._misfit(start) for start in starts)
        return sorted(map(self.refine, starts), key=lambda trial: trial.score)

    def _misfit(self, response: Response) -> float:
        return self._record.rms(self._record.surprises(response, self._loose)) / response.span

    def _freedom(self, start: Response) -> tuple[Ints, Floats]:
        """Which parameters this form has, and how far each might plausibly be from its plain value."""
        gains = np.abs(start.paths[:, model.GAIN])
        push = max(gains.sum(), 1e-3)
        body, paths = np.zeros(model.BODY), np.zeros(start.paths.shape)
        body[: model.LEAK] = np.abs(start.body[: model.LEAK]) < model.NO_STOP
        body[model.LEAK], body[model.SLOPE] = 3 * push, max(3 * push, start.body[model.SLOPE])
        if gains.any():
            body[model.BENDS], body[model.EASE] = push * np.array([0.3, 0.5, 1.0]), 0.4
        for j in np.flatnonzero((gains > 0) & self._moved):
            order = start.orders[j]
            paths[j, model.DRIVE :] = 0.3 * self._bendable[j, model.DRIVE :] * (gains[j] > 0.1 * push)
            paths[j, model.GAIN], paths[j, model.RING] = 3 * push, start.paths[j, model.RING] != 0
            paths[j, [model.LAG1, model.LAG2][:order]] = 2.0
            paths[j, [model.DIRECT, model.SECOND][:order]] = 2.0
        widths = np.concatenate([body, paths.ravel()])
        return np.flatnonzero(widths), widths

    def _beliefs(self, start: Response, widths: Floats) -> tuple[Floats, Floats]:
        """Rows of penalties on the distance from a centre: a plain response, or the prior."""
        plain = self._empty.paths.copy()
        plain[:, model.LAG1 : model.RING], plain[:, model.DIRECT], plain[:, model.SECOND] = 1.0, 0.0, start.orders == 2
        centre = np.concatenate([self._empty.body, plain.ravel()])
        centre[: model.LEAK] = start.body[: model.LEAK]
        firmness = np.divide(1.0, widths, out=np.zeros(len(widths)), where=widths > 0)
        if self._prior and _form(self._prior) == _form(start):
            centre, firmness = _flat(self._prior), 8 * firmness
            firmness[model.LEAK] /= 8  # the surroundings change more readily than the device
            firmness[model.SLOPE] = 1 / (0.15 * abs(centre[model.SLOPE]) + 0.001)
        rows = [np.diag(firmness)[widths > 0]]
        for j, drives in enumerate(self._empty.paths[:, model.DRIVE :]):
            # Neighbouring slopes of the drive are alike, which also places a level that has not been tried.
            count, first = 1 + np.count_nonzero(np.diff(drives)), model.BODY + j * plain.shape[1] + model.DRIVE
            slopes = np.diff(np.eye(len(widths))[first : first + count], axis=0) / np.diff(drives[:count])[:, None]
            rows.append(np.diff(slopes, axis=0) / 0.4)
        return np.vstack(rows), centre

    def _neighbours(self, best: Response) -> Iterator[Response]:
        """Forms one change away, the likeliest first."""
        gains = np.abs(best.paths[:, model.GAIN])
        for j in np.argsort(-gains)[: np.count_nonzero(gains)]:
            order = best.orders[j]
            stride = 1 + best.delays[j] // 16
            changes = [(0, stride), (0, -stride), (1, 0), (1, -1), (-1, 0), (-1, 1), (0, -2), (0, 2)]
            if gains[j] < 0.3 * gains.max():
                yield _edited(best, j, model.GAIN, 0.0)
                changes = [(-1, 0), (1, 0)]
            for more, later in changes:
                if 0 <= order + more <= 2 and 0 <= best.delays[j] + later <= DELAYS[-1]:
                    yield _reshaped(best, j, more, later)
        seen = self._y[np.isfinite(self._y)]
        for stop, end in ((model.FLOOR, seen.min()), (model.CEILING, seen.max())):
            body = best.body.copy()
            if abs(body[stop]) < model.NO_STOP:
                body[stop] = self._empty.body[stop]
            elif len(there := seen[np.abs(seen - end) < 0.01 + 2 * self._spread]) > 3:
                body[stop] = np.median(there)
            yield replace(best, body=body)


def _flat(response: Response) -> Floats:
    return np.concatenate([response.body, response.paths.ravel()])


def _form(response: Response) -> tuple[int, ...]:
    present = response.paths[:, [model.GAIN, model.RING]].ravel() != 0
    stops = np.abs(response.body[: model.LEAK]) < model.NO_STOP
    return tuple(np.concatenate([response.delays, response.orders, present, stops]).tolist())


def _slower_lag(body: Floats, paths: Floats, orders: Ints) -> int | None:
    """The column of a lag on the strongest path that is much slower than the last one, if there is such."""
    j = np.argmax(np.abs(paths[:, model.GAIN]))
    rates = model.rates(paths[j])[: orders[j]]
    if rates and paths[j, model.RING] <= 0 and body[model.SLOPE] > 1.5 * min(rates):
        return model.LAG1 + int(np.argmin(rates))
    return None


def _contrary(response: Response) -> bool:
    """Whether full drive first takes the reading most of the wrong way: then it is the gain that is wrong."""
    j = np.argmax(np.abs(response.paths[:, model.GAIN]))
    path = response.paths[j]
    lags = tuple(1 / rate - 1 for rate in model.rates(path))
    out, *_ = model.lag(path, (0.0, 0.0), *stages(np.ones(500), lags, float(np.clip(path[model.RING], 0, 1))))
    return bool(abs(path[model.GAIN]) * lfilter([1.0], [1.0, -response.decay(0.5)], out).min() < -0.4)


def _swapped(response: Response, column: int) -> Response:
    """With that lag last, and the last in its place."""
    body, paths = response.body.copy(), response.paths.copy()
    rate = model.rates(paths[np.argmax(np.abs(paths[:, model.GAIN]))])[column - model.LAG1]
    paths[:, column] = math.log(max(1 / body[model.SLOPE] - 1, 0.1))
    paths[:, model.GAIN] *= rate / body[model.SLOPE]
    body[model.LEAK : model.BENDS.stop] *= rate / body[model.SLOPE]
    return replace(response, body=body, paths=paths)


def _begun(response: Response, warm: bool) -> Response:
    return replace(response, body=np.r_[response.body[: model.WARM], warm])


def _edited(response: Response, actuator: int, column: int, value: float) -> Response:
    paths = response.paths.copy()
    paths[actuator, column] = value
    return replace(response, paths=paths)


def _reshaped(response: Response, actuator: int, more: int, later: int) -> Response:
    """With a lag more or fewer and another dead time, but about as slow overall."""
    paths, delays, orders = response.paths.copy(), response.delays.copy(), response.orders.copy()
    path = paths[actuator]
    first, second = (1 / rate for rate in model.rates(path))
    time = max((1 - path[model.DIRECT]) * first + path[model.SECOND] * second - later, 1.2)
    delays[actuator] += later
    orders[actuator] += more
    if more:
        order = orders[actuator]
        shares = (0.35, 0.65) if order == 2 else (1.0, 1.0)
        path[model.LAG1 : model.RING] = [math.log(max(share * time - 1, 0.3)) for share in shares]
        path[model.RING], path[model.DIRECT], path[model.SECOND] = 0.0, order == 0, order == 2
    return replace(response, paths=paths, delays=delays, orders=orders)
