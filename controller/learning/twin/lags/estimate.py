"""The values of a node whose form is given, by the prediction-error method.

The estimator follows the log with a load in its state, and least squares makes its innovations small. The Kalman gains
are held while the values move, which costs a tenth as much and keeps the values from bending to shape the filter. The
noise and the drifts are then chosen by likelihood. Forms are compared by their marginal likelihood.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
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

ALIKE = 2.0  # rows that count as one: no model leaves innovations quite independent
# Innovations follow Student's t in blocks of rows, so that a door or a cold load counts as one event, however large.
BLOCK, FREEDOM = 10, 4.0
LOOSE_EVENTS, LOOSE_MEMORIES = 60, 5
# What a state costs, since it slows every later decision: outright, and for each row, so that it must lower the
# innovations by half a percent however long the log.
STATE_PRICE, STATE_SHARE = 2.0, 0.01
DRIFTS, JITTERS = (1e-4, 3.0), (0.01, 10.0)  # the bounds of each, as multiples of the noise
FAR_APART = ((0.3, 0.1), (0.003, 1.0))  # either can stand in for the other, so each is tried alone
ROUNDS, EVALUATIONS = 4, 8  # the most times that the gains are renewed, and the most steps of least squares between
NUDGE = 1e-5  # of a belief's width, for finite differences
WORTHWHILE = 1.0  # a gain in score that is more than chance


class Trial(NamedTuple):
    node: Node
    score: float  # minus twice the logarithm of the marginal likelihood, plus the price of the states
    anchor: Node | None  # what was believed beforehand, if more than that it is a plausible node
    price: float = 0.0


class Problem:
    """One form of node on one log."""

    def __init__(self, evidence: Evidence, node: Node, anchor: Node | None = None) -> None:
        rig, record = evidence.rig, evidence.record
        self._evidence, self._node, self._anchor = evidence, node, anchor
        # Dead times shift the log, so that trying another compiles nothing and adds no state.
        signals = np.hstack([record.readings, record.outputs])
        names = [*rig.sensors, *rig.actuators]
        for source, path in node.paths.items():
            known = source in evidence.sources
            signals[:, names.index(source)] = evidence.late(source, path.delay, node.warm) if known else path.origin
        self._column = names.index(node.sensor)
        signals[:, self._column] = evidence.readings
        readings, outputs = map(np.ascontiguousarray, np.hsplit(signals, [len(rig.sensors)]))
        self._record = record._replace(readings=readings, outputs=outputs)
        prompt = replace(node, parts={name: replace(part, delay=0) for name, part in node.parts.items()})
        self.twin = twin = write_twin(rig, [prompt])
        self._estimator = make_estimator(rig, twin)
        if node.warm:
            self._estimator.safe[:] = outputs[0]
        self._beliefs, order = Beliefs(node, anchor), list(twin.parameters)
        self._places = [order.index(parameter(rig, node, *key)) for key in self._beliefs.keys]
        self._rows = np.flatnonzero(evidence.scored)
        self._body, self._load = 0, [state.load for state in twin.states].index(True)
        self._x, self._noise, self._ratios = self._beliefs.start, node.noise, (node.drift, node.jitter)
        self._alike = ALIKE
        if evidence.loose:
            pace = min(LOOSE_MEMORIES / len(record.first), 0.04)
            self._alike = max(ALIKE, len(self._rows) / LOOSE_EVENTS)
            self._ratios = (pace + node.body.values["loss"]) * pace, pace
        self._blocks = np.arange(len(self._rows)) // max(BLOCK, round(self._alike))
        self._sizes = np.bincount(self._blocks)

    def solve(self, tune: bool = False, rival: float = math.inf) -> Trial:
        """With `tune` the drifts are chosen too. It gives up when the score is not on its way to beat `rival`."""
        tune = tune and not self._evidence.loose
        misfit, followed, weights = self._tune() if tune else self._follow(self._ratios)
        best = Trial(self._node, math.inf, self._anchor)
        for _ in range(ROUNDS):
            before = min(misfit + self._x @ self._x, best.score)
            jacobian = self._descend(followed, weights)
            misfit, followed, weights = self._tune() if tune else self._follow(self._ratios)
            trial = self._trial(misfit, jacobian)
            gained = before - (misfit + self._x @ self._x)
            best = min(best, trial, key=lambda it: it.score)
            if not gained > WORTHWHILE or trial.score - gained > rival:
                break
        return best

    def error(self) -> float:
        """The size of the innovations, with no event counting for much. Only its ratios mean anything."""
        misfit = (self._follow(self._ratios) if self._evidence.loose else self._tune())[0]
        return math.exp(min(misfit * self._alike / len(self._rows) / 2, 100))

    def tuned(self) -> Node:
        """With the noise and the drifts that suit the values as they are."""
        self._tune(), self._tune()
        return replace(self._node, noise=self._noise, drift=self._ratios[0], jitter=self._ratios[1])

    def followed(self) -> Track:
        return self._follow(self._ratios)[1]

    def _follow(self, ratios: tuple[float, float]) -> tuple[float, Track, Floats]:
        """Run the estimator. Returns the misfit, its track and the weight of each innovation, and updates the noise."""
        e = self._estimator
        for routine in (e.start, e.step, e.read):
            routine.parameters[self._places] = self._beliefs.values(self._x)
        e.noise[self._column] = self._noise
        e.drift[self._load], e.drift[self._body] = ratios[0] * self._noise, ratios[1] * self._noise
        followed = track(e, self._record)
        variances = followed.variances[self._rows, self._column]
        with np.errstate(all="ignore"):
            squares = np.bincount(self._blocks, followed.innovations[self._rows, self._column] ** 2 / variances)
        if not np.isfinite(squares.sum()):
            return math.inf, followed, np.zeros(len(self._rows))
        freedom = FREEDOM * self._alike
        misfit, scale = _student(squares, self._sizes, freedom, (self._evidence.finest / self._noise) ** 2)
        weights = ((freedom + self._sizes) / (freedom * scale + squares))[self._blocks] / variances
        self._noise *= math.sqrt(scale)
        return (misfit + np.log(variances).sum()) / self._alike, followed, np.sqrt(weights / self._alike)

    def _tune(self) -> tuple[float, Track, Floats]:
        """A pattern search over the drift and the jitter, in steps of three."""
        best, noise = self._follow(self._ratios), self._noise
        for ratios in FAR_APART:
            tried = self._follow(ratios)
            if tried[0] < best[0]:
                best, noise, self._ratios = tried, self._noise, ratios
            self._noise = noise
        for axis, (low, high) in enumerate((DRIFTS, JITTERS)):
            for factor in (3.0, 1 / 3):
                began = self._ratios
                while low <= self._ratios[axis] * factor <= high:
                    ratios = self._ratios[0] * factor ** (1 - axis), self._ratios[1] * factor**axis
                    tried = self._follow(ratios)
                    if not tried[0] < best[0] - 0.1 * WORTHWHILE:
                        self._noise = noise
                        break
                    best, noise, self._ratios = tried, self._noise, ratios
                if self._ratios != began:
                    break
        return best

    def _descend(self, followed: Track, weights: Floats) -> Floats:
        """Levenberg-Marquardt with the Kalman gains held. Returns the Jacobian of the residuals."""
        e, record, size = self._estimator, self._record, len(self._x)
        log = e.turn, record.readings, followed.points, record.first, followed.gains

        def weighted(xs: Floats) -> Floats:
            table = np.tile(e.step.parameters, (len(xs), 1))
            table[:, self._places] = self._beliefs.values(xs)
            return np.hstack([_innovations(e.step, e.read, table, *log, self._rows, self._column) * weights, xs])

        steps = np.vstack([np.zeros(size), NUDGE * np.eye(size)])

        jacobians = []

        def slopes(move: Floats) -> Floats:
            found = weighted(self._x + move + steps)
            jacobians.append((found[1:] - found[0]) / NUDGE)
            return jacobians[-1]

        limits = {"ftol": 0.1 * self._alike / len(self._rows), "maxfev": EVALUATIONS, "factor": 1.0, "diag": np.ones(size)}
        move = leastsq(
            lambda move: weighted((self._x + move)[None])[0], np.zeros(size), Dfun=slopes, col_deriv=True, full_output=True, **limits
        )[0]
        self._x = self._x + move
        return jacobians[-1].T

    def _trial(self, misfit: float, jacobian: Floats) -> Trial:
        """Laplace's approximation: a value costs by how much the log narrows the belief in it."""
        node, beliefs = self._node, self._beliefs
        strengths, directions = np.linalg.eigh(jacobian.T @ jacobian)
        strengths = np.maximum(strengths, 1.0)
        errors = np.sqrt(directions**2 @ (1 / strengths)) * beliefs.widths
        values = dict(zip(beliefs.keys, beliefs.values(self._x).tolist(), strict=True))
        parts = {name: it.having(**{key: values[name, key] for key in it.values}) for name, it in node.parts.items()}
        sureness = {
            name: values[name, "gain"] / float(errors[beliefs.keys.index((name, "gain"))]) for name in node.paths
        }
        drift, jitter = self._ratios
        found = replace(node, parts=parts, noise=self._noise, drift=drift, jitter=jitter, sureness=sureness)
        score = misfit + self._x @ self._x + np.log(strengths).sum()
        price = self._size() * (STATE_PRICE + STATE_SHARE * len(self._rows) / self._alike)
        return Trial(found, float(score + price) if np.isfinite(score) else math.inf, self._anchor, price)

    def _size(self) -> float:
        """The states, with those of dead time; and a half for each path and each optional piece of arithmetic."""
        node, actuators = self._node, self._evidence.rig.actuators
        common = min((path.delay for name, path in node.paths.items() if name in actuators), default=0)
        late = sum(path.delay - common * (name in actuators) for name, path in node.paths.items())
        pieces = ("gain", "bend0", "dead", "product", "floor", "ceiling", "zero")
        return (
            len(self.twin.states) + (late + sum(key in it.values for it in node.parts.values() for key in pieces)) / 2
        )


@kernel
def _student(squares: Floats, sizes: Floats, freedom: float, least: float) -> tuple[float, float]:
    """Minus twice the log-likelihood of blocks with these sums of squares, at the likeliest variance; and that."""
    scale = max(squares.sum() / sizes.sum(), least)
    for _ in range(20):
        scale = max(np.sum(squares * (freedom + sizes) / (freedom + squares / scale)) / sizes.sum(), least)
    return np.sum((freedom + sizes) * np.log1p(squares / scale / freedom) + sizes * math.log(scale)), scale


@kernel
def _innovations(
    step: Routine,
    read: Routine,
    table: Floats,
    turn: Floats,
    readings: Floats,
    points: Floats,
    first: Mask,
    gains: Floats,
    rows: Floats,
    sensor: int,
) -> Floats:
    """One sensor's innovations at some rows, for each set of parameters in the table."""
    found, errors = np.empty((len(table), len(rows))), np.empty(readings.shape)
    for k in range(len(table)):
        moved, shown = Routine(step.address, table[k]), Routine(read.address, table[k])
        replay(moved, shown, turn, readings, points, first, gains, errors)
        for i in range(len(rows)):
            found[k, i] = min(max(errors[rows[i], sensor], -1e30), 1e30)
    return found
