"""The local twin: a smooth fit of all the transitions, corrected at each state by the nearest of them."""

import itertools

import numpy as np
from scipy.spatial import KDTree

from qloop.controller.learning.twin.local.chart import Chart
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import FIRST, TERMINAL, Floats, Log

NEIGHBOURS = 24
BATCH = 4096  # states corrected at a time, to bound memory


def examples(log: Log) -> Arrays:
    """A log's transitions. They are all that is stored of this twin, which is quick to fit again."""
    ends = log.transitions
    return {
        "before": log.readings[ends - 1],
        "outputs": log.outputs[ends - 1],
        "after": log.readings[ends],
        "cost": log.cost[ends],
        "terminal": log.marked(TERMINAL)[ends],
        "first": log.marked(FIRST)[ends - 1],
    }


class LocalModel:
    """Predicts the step in each coordinate, and last the cost, from a state and outputs."""

    def __init__(self, rig: Rig, twin: Arrays) -> None:
        self.chart = chart = Chart(rig, twin["before"])
        self._ends = np.array([rig.ends(name) for name in rig.actuators]).T
        self.before, self.after = chart.coordinates(twin["before"]), chart.coordinates(twin["after"])
        self.targets = np.column_stack([chart.difference(self.after, self.before), twin["cost"]])
        self._terminal = twin["terminal"]
        self._places, self._efforts = chart.embed(self.before), self._effort(twin["outputs"])
        self._tree = KDTree(self._places)
        basis = self._basis(self.before, self._efforts)
        self._weights = np.column_stack([_robust_fit(basis, target) for target in self.targets.T])
        self._residuals = self.targets - basis @ self._weights

    def step(self, x: Floats, outputs: Floats) -> tuple[Floats, Floats, Floats]:
        """For states (n, coordinates) and outputs (n or 1, m, actuators): the next states and the costs, both by
        (n, m), and each state's distance from the nearest measured one."""
        efforts = self._effort(np.broadcast_to(outputs, (len(x), *outputs.shape[1:])))
        parts = [self._predict(x[i : i + BATCH], efforts[i : i + BATCH]) for i in range(0, len(x), BATCH)]
        predicted, distance = (np.concatenate(part) for part in zip(*parts, strict=True))
        return self.chart.wrap(x[:, None] + predicted[..., :-1]), predicted[..., -1], distance

    def ends_at(self, x: Floats) -> np.typing.NDArray[np.bool_]:
        """Which of these states are terminal, going by those that were.

        A terminal state beyond every other in some coordinate marks all that lies beyond; any other marks the
        states that are nearest to it.
        """
        terminal, going = self.after[self._terminal], np.vstack([self.before, self.after[~self._terminal]])
        ends, unexplained = np.zeros(len(x), np.bool_), np.ones(len(terminal), np.bool_)
        sides = list(itertools.product(np.flatnonzero(~self.chart.wraps), (-1, 1)))
        beyond = [sign * terminal[:, k] > (sign * going[:, k]).max() for k, sign in sides]
        for s in np.argsort([-found.sum() for found in beyond], kind="stable"):
            (k, sign), found = sides[s], beyond[s] & unexplained
            if found.any():
                ends |= sign * x[:, k] > ((sign * going[:, k]).max() + (sign * terminal[found, k]).min()) / 2
                unexplained &= ~found
        if unexplained.any():
            _, nearest = KDTree(self.chart.embed(np.vstack([terminal[unexplained], going]))).query(self.chart.embed(x))
            ends |= nearest < unexplained.sum()
        return ends

    def _predict(self, x: Floats, efforts: Floats) -> tuple[Floats, Floats]:
        places = self.chart.embed(x)
        distances, near = self._tree.query(places, range(1, min(NEIGHBOURS, len(self._places)) + 1))
        reach = distances[:, -1:] + 1e-9
        weights = np.exp(-2 * (distances / reach) ** 2)
        # Fitting about the neighbours' centre, with a ridge on the slopes, holds the correction steady far from them.
        inputs = np.concatenate([self._places[near] / reach[..., None], self._efforts[near]], axis=2)
        share = (weights / weights.sum(axis=1, keepdims=True))[:, None]
        centre, level = share @ inputs, share @ self._residuals[near]
        inputs -= centre
        weighted = inputs.transpose(0, 2, 1) * share
        slopes = np.linalg.solve(weighted @ inputs + 1e-3 * np.eye(inputs.shape[2]), weighted @ self._residuals[near])
        asked = np.concatenate([np.repeat((places / reach)[:, None], efforts.shape[1], axis=1), efforts], axis=2)
        smooth = self._basis(np.repeat(x, efforts.shape[1], axis=0), efforts.reshape(-1, efforts.shape[2]))
        predicted = (smooth @ self._weights).reshape(*efforts.shape[:2], -1) + level + (asked - centre) @ slopes
        low, high = self.targets.min(axis=0), self.targets.max(axis=0)
        return np.clip(predicted, low - (high - low), high + (high - low)), distances[:, 0]

    def _effort(self, outputs: Floats) -> Floats:
        low, high = self._ends
        return np.asarray((outputs - (low + high) / 2) / np.where(high > low, high - low, 1.0))

    def _basis(self, x: Floats, efforts: Floats) -> Floats:
        """Every term of degree two or less, the higher ones made small so that the ridge drops them first."""
        linear = np.hstack([self.chart.embed(x), self.chart.scaled(x)[:, self.chart.wraps], efforts])
        i, j = np.triu_indices(linear.shape[1])
        return np.hstack([np.full((len(x), 1), 100.0), linear, 0.3 * linear[:, i] * linear[:, j]])


def _robust_fit(basis: Floats, target: Floats) -> Floats:
    """Ridge regression, reweighted so that end stops and collisions do not bend the smooth fit."""
    weights, ridge = np.ones(len(target)), 1e-3
    for _ in range(6):
        weighted = basis.T * weights
        fit = np.linalg.solve(weighted @ basis + ridge * np.eye(basis.shape[1]), weighted @ target)
        errors = np.abs(target - basis @ fit)
        typical = np.median(errors) + 1e-12
        weights = 1 / (1 + (errors / (4 * typical)) ** 2)
        ridge = float(np.clip((typical / (target.std() + 1e-12)) ** 2, 1e-8, 1.0))
    return np.asarray(fit, np.float64)
