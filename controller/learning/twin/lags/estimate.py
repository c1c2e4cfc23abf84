"""The values of a node whose form is given, by the prediction-error method.

The estimator follows the log with a load in its state, and least squares makes its innovations small. The Kalman gains
are held while the values move, which costs a tenth as much and keeps the values from bending to shape the filter.

A filter that is tuned to the log puts every slow error down to the load, and so learns little of slow effects. Where
the sources explain most of the log, the innovations of a second, slow filter are therefore made small as well.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import leastsq

from qloop.controller.kernels.jit import kernel
from qloop.controller.kernels.native import Routine
from qloop.controller.learning.twin.lags.beliefs import Beliefs
from qloop.controller.learning.twin.lags.equations import parameter, write_twin
from qloop.controller.learning.twin.lags.evidence import Evidence
from qloop.controller.learning.twin.lags.node import Node
from qloop.controller.model.estimator import make_estimator
from qloop.controller.model.prediction import Track, replay, track
from qloop.controller.model.record import Mask
from qloop.controller.store.rows import Floats

# Innovations follow Student's t in blocks of rows, so that a door or a cold load counts as one event, however large.
BLOCK, FREEDOM = 10, 4.0
SLOW_MEMORIES = 5  # how many times the slow filter's memory goes into the log
SLOW_EVENTS = 80  # the most independent errors that its innovations count as
QUICK_SHARE = 3  # beside it, the tuned filter counts for at most so many times as much: real errors are not chance
# What a state costs, since it slows every later decision: outright, and for each independent error, so that it must
# lower the innovations by half a percent however long the log.
STATE_PRICE, STATE_SHARE = 2.0, 0.01
DRIFTS, JITTERS = (1e-4, 3.0), (0.01, 10.0)  # the bounds of each, as multiples of the noise
FAR_APART = ((0.3, 0.1), (0.003, 1.0))  # drift and jitter can stand in for each other, so each is tried alone
ROUNDS, EVALUATIONS = 4, 8  # the most times that the gains are renewed, and the most steps of least squares between
NUDGE = 1e-5  # of a belief's width, for finite differences
WORTHWHILE = 1.0  # a gain in score that is more than chance


class Trial(NamedTuple):
    node: Node
    anchor: Node | None = None  # what was believed beforehand, if more than that it is a plausible node
    improbability: float = math.inf  # minus twice the logarithm of the marginal likelihood
    price: float = 0.0  # of its states
    errors: tuple[float, ...] = ()  # the size of each filter's innovations, with no event counting for much

    @property
    def score(self) -> float:
        return self.improbability + self.price


class _Filter(NamedTuple):
    noise: float
    drift: float
    jitter: float
    alike: float  # rows whose innovations count as one


class _View(NamedTuple):
    """The log through one filter."""

    filter: _Filter  # with the noise that was found
    misfit: float  # minus twice the log-likelihood
    track: Track
    weights: Floats  # by scored row


class Problem:
    """One form of node on one log."""

    def __init__(self, evidence: Evidence, node: Node, anchor: Node | None = None) -> None:
        rig, record = evidence.rig, evidence.record
        node = replace(node, warm=False) if evidence.rested else node
        self._evidence, self._node, self._anchor = evidence, node, anchor
        # Dead times shift the log, so that trying another compiles nothing and adds no state.
        signals = np.hstack([record.readings, record.outputs])
        names = [*rig.sensors, *rig.actuators]
        for source, path in node.paths.items():
            known = source in evidence.sources
            signals[:, names.index(source)] = evidence.late(source, path.delay, node.warm) if known else path.origin
        self._column = names.index(node.sensor)
        signals[:, self._column] = evidence.readings
        readings, outputs = (
            np.ascontiguousarray(signals[:, it]) for it in np.s_[: len(rig.sensors), len(rig.sensors) :]
        )
        self._record = record._replace(readings=readings, outputs=outputs)
        prompt = {name: replace(part, delay=0) if part.delay else part for name, part in node.parts.items()}
        twin = write_twin(rig, [replace(node, parts=prompt)])
        self._estimator = make_estimator(rig, twin)
        if node.warm:
            self._estimator.safe[:] = outputs[0]
        self._beliefs, order = Beliefs(node, anchor, rig), list(twin.parameters)
        self._places = np.array([order.index(parameter(rig, node, *key)) for key in self._beliefs.keys])
        self._rows = np.flatnonzero(evidence.scored)
        self._x, self._states = self._beliefs.start, len(twin.states)
        pace = min(SLOW_MEMORIES / len(record.first), 0.04)
        alike = max(2 * evidence.alike, len(self._rows) / SLOW_EVENTS)
        self._tuned = _Filter(
            node.noise, node.drift, node.jitter, max(evidence.alike, alike / QUICK_SHARE * evidence.slow)
        )
        self._slow = _Filter(node.noise, (pace + min(node.body.values["loss"], 0.1)) * pace, pace, alike)

    def solve(self, tune: bool = False, rival: float = math.inf) -> Trial:
        """With `tune` the drifts are chosen too. It gives up when the score is not on its way to beat `rival`."""
        views, best = self._views(tune), Trial(self._node, self._anchor)
        for _ in range(ROUNDS):
            before = sum(it.misfit for it in views) + self._x @ self._x
            if not math.isfinite(before):
                break
            jacobian = self._descend(views)
            views = self._views(tune)
            trial = self._trial(views, jacobian)
            gained = before - sum(it.misfit for it in views) - self._x @ self._x
            best = min(best, trial, key=lambda it: it.score)
            if not gained > WORTHWHILE or trial.score - gained > rival:
                break
        return best

    def loads(self) -> Floats:
        """The load at each scored row, as the slow filter finds it."""
        return self._follow(self._slow).track.points[:, self._states - 1][self._rows]

    def _views(self, tune: bool) -> list[_View]:
        views = [self._tune() if tune else self._follow(self._tuned)]
        self._tuned = views[0].filter
        if self._evidence.slow:
            views.append(self._follow(self._slow))
            self._slow = views[1].filter
        return views

    def _follow(self, settings: _Filter) -> _View:
        e, (noise, drift, jitter, alike) = self._estimator, settings
        values = self._beliefs.values(self._x)
        for routine in (e.start, e.step, e.read):
            routine.parameters[self._places] = values
        e.noise[self._column], e.drift[0], e.drift[-1] = noise, jitter * noise, drift * noise  # the body and the load
        followed, least = track(e, self._record), (self._evidence.finest / noise) ** 2
        columns = followed.innovations[self._rows, self._column], followed.variances[self._rows, self._column]
        misfit, scale, weights = _student(*columns, max(BLOCK, round(alike)), FREEDOM * alike, alike, least)
        return _View(settings._replace(noise=noise * math.sqrt(scale)), misfit, followed, weights)

    def _tune(self) -> _View:
        """The likeliest drift and jitter, by a pattern search in steps of three."""
        starts = self._tuned, *(self._tuned._replace(drift=a, jitter=b) for a, b in FAR_APART)
        best = min(map(self._follow, starts), key=lambda it: it.misfit)
        for key, (low, high) in (("drift", DRIFTS), ("jitter", JITTERS)):
            began = best
            for factor in (3.0, 1 / 3):
                while low <= (value := getattr(best.filter, key) * factor) <= high:
                    tried = self._follow(best.filter._replace(**{key: value}))
                    if not tried.misfit < best.misfit - 0.1 * WORTHWHILE:
                        break
                    best = tried
                if best is not began:
                    break
        return best

    def _descend(self, views: list[_View]) -> Floats:
        """Levenberg-Marquardt with the Kalman gains held. Returns the Jacobian of the residuals, transposed."""
        e, record, size = self._estimator, self._record, len(self._x)
        log = e.turn, record.readings, record.first, self._rows, self._column
        filters = [(it.track.points, it.track.gains, it.weights) for it in views]
        steps = np.vstack([np.zeros(size), NUDGE * np.eye(size)])
        jacobians: list[Floats] = []

        def residuals(moves: Floats) -> Floats:
            table = np.repeat(e.step.parameters[None], len(moves), axis=0)
            table[:, self._places] = self._beliefs.values(self._x + moves)
            return np.hstack([*(_innovations(e.step, e.read, table, *log, *it) for it in filters), self._x + moves])

        def slopes(move: Floats) -> Floats:
            found = residuals(move + steps)
            jacobians.append((found[1:] - found[0]) / NUDGE)
            return jacobians[-1]

        # The first step goes no further than one width of the beliefs: a whole Gauss-Newton step often blows up.
        limits = {"ftol": 0.1 * self._tuned.alike / len(self._rows), "maxfev": EVALUATIONS, "diag": np.ones(size)}
        found = leastsq(
            lambda move: residuals(move[None])[0], np.zeros(size), (), slopes, True, True, factor=1.0, **limits
        )
        self._x = self._x + found[0]
        return jacobians[-1]

    def _trial(self, views: list[_View], jacobian: Floats) -> Trial:
        """Laplace's approximation: a value costs by how much the log narrows the belief in it."""
        node, beliefs, (noise, drift, jitter, _) = self._node, self._beliefs, self._tuned
        strengths, directions = np.linalg.eigh(jacobian @ jacobian.T)
        strengths = np.maximum(strengths, 1.0)
        values = dict(zip(beliefs.keys, beliefs.values(self._x).tolist(), strict=True))
        doubts = dict(
            zip(beliefs.keys, (np.sqrt(directions**2 @ (1 / strengths)) * beliefs.widths).tolist(), strict=True)
        )
        parts = {name: it.having(**{key: values[name, key] for key in it.values}) for name, it in node.parts.items()}
        sureness = {name: values[name, "gain"] / doubts[name, "gain"] for name in node.paths}
        found = replace(node, parts=parts, noise=noise, drift=drift, jitter=jitter, sureness=sureness)
        events = [len(self._rows) / it.filter.alike for it in views]
        return Trial(
            found,
            self._anchor,
            float(sum(it.misfit for it in views) + self._x @ self._x + np.log(strengths).sum() + beliefs.penalty),
            self._size() * (STATE_PRICE + STATE_SHARE * sum(events)),
            tuple(math.exp(min(it.misfit / count / 2, 100)) for it, count in zip(views, events, strict=True)),
        )

    def _size(self) -> float:
        """The states, and a half for each path and each period of dead time that needs a state."""
        node, actuators = self._node, self._evidence.rig.actuators
        delays = [path.delay for name, path in node.paths.items() if name in actuators]
        common = min((it for it in (*delays, self._evidence.soonest) if it is not None), default=0)
        late = sum(path.delay - common * (name in actuators) for name, path in node.paths.items())
        relayed = sum(name in self._evidence.modelled for name in node.paths)  # their errors add to this sensor's
        return self._states + 2 * relayed + (late + len(node.paths)) / 2


@kernel
def _student(
    innovations: Floats, variances: Floats, block: int, freedom: float, alike: float, least: float
) -> tuple[float, float, Floats]:
    """Minus twice the log-likelihood, the factor on the variances that minimises it, and each innovation's weight."""
    count, misfit = len(innovations), 0.0
    squares, sizes, weights = np.zeros(count // block + 1), np.zeros(count // block + 1), np.zeros(count)
    for t in range(count):
        squares[t // block] += innovations[t] ** 2 / variances[t]
        sizes[t // block] += 1
        misfit += math.log(variances[t])
    scale = max(squares.sum() / count, least)
    if not math.isfinite(squares.sum() + misfit):
        return math.inf, 1.0, weights
    for _ in range(20):
        total = 0.0
        for k in range(len(sizes)):
            total += squares[k] * (freedom + sizes[k]) / (freedom + squares[k] / scale)
        scale = max(total / count, least)
    for k in range(len(sizes)):
        misfit += (freedom + sizes[k]) * math.log1p(squares[k] / scale / freedom) + sizes[k] * math.log(scale)
    for t in range(count):
        weight = (freedom + sizes[t // block]) / (freedom * scale + squares[t // block])
        weights[t] = math.sqrt(weight / variances[t] / alike)
    return misfit / alike, scale, weights


@kernel
def _innovations(
    step: Routine,
    read: Routine,
    table: Floats,
    turn: Floats,
    readings: Floats,
    first: Mask,
    rows: NDArray[np.intp],
    sensor: int,
    points: Floats,
    gains: Floats,
    weights: Floats,
) -> Floats:
    """One sensor's weighted innovations at some rows, for each set of parameters in the table."""
    found, errors = np.empty((len(table), len(rows))), np.empty(readings.shape)
    for k in range(len(table)):
        moved, shown = Routine(step.address, table[k]), Routine(read.address, table[k])
        replay(moved, shown, turn, readings, points, first, gains, errors, points[0].copy(), np.empty(len(turn)))
        for i in range(len(rows)):
            found[k, i] = min(max(errors[rows[i], sensor] * weights[i], -1e30), 1e30)
    return found
