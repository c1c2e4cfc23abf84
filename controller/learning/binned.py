"""What the two learners on a binned table have in common."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.bins import binned_state
from qloop.controller.learning.learner import Learner
from qloop.controller.policy.encoder import Encoder
from qloop.controller.policy.qfunction import QFunction, Table
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

Bools = NDArray[np.bool_]

LATELY = 0.1  # the share of the run in which changes of policy are counted


@kernel
def limit_charge(spread: float, discount: float) -> float:
    """The charge for a step past a limit: all that could ever be gained by it, given the spread of the costs."""
    return (spread if spread > 0 else 1.0) / (1 - discount)


class Rows(NamedTuple):
    """The part of a table that has been visited: one row for each of `cells`."""

    cells: NDArray[np.intp]
    q: Floats
    visits: Floats  # by action
    allowed: Bools  # at any visit so far
    changed: NDArray[Any]  # the step at which the greedy action last changed


class BinnedLearner(Learner):
    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._filters, self._axes = binned_state(rig)
        self._encoder = Encoder(rig.names, self._filters, self._axes, to_cell=True)
        self._encode = self._encoder.encode
        self.cells = math.prod(axis.size for axis in self._axes)
        default = 0.99 if rig.finite or rig.episode or rig.cost_expression is None else 0.97
        self.discount = default if rig.learning.discount is None else rig.learning.discount

    def restart(self) -> None:
        self._encoder.restart()

    def _function(self, rows: Rows, worst: float) -> QFunction:
        """An action never tried ranks just below the `worst` cost to go; among such, the safe one is first."""
        margin = 1e-5 * abs(worst) or 1e-5
        q = np.full((self.cells, self.actions.count), worst + 2 * margin)
        q[:, self.actions.safe] -= margin
        q[rows.cells] = np.where(rows.visits > 0, rows.q, q[0])
        allowed, visits = np.zeros(q.shape, np.bool_), np.zeros(self.cells)
        allowed[rows.cells], visits[rows.cells] = rows.allowed, rows.visits.sum(axis=1)
        return QFunction(self._filters, (Table(self._axes, tuple(self.rig.actuators), q, allowed, visits),))

    def _convergence(self, rows: Rows, steps: int, residual: float, estimated: bool) -> dict[str, Any]:
        """The answer to "has it converged?", given the largest Bellman residual."""
        states, reachable = int(rows.allowed.any(axis=1).sum()), int(rows.allowed.sum())
        counts = rows.visits[rows.allowed]
        tried, window = int(np.count_nonzero(counts)), math.ceil(LATELY * steps)
        changes, bound = int((rows.changed > steps - window).sum()), residual / (1 - self.discount)
        median = float(np.median(counts)) if tried else 0.0
        notes = [
            f"Coverage: {tried:,} of the {reachable:,} state-action pairs within reach have been tried, in "
            f"{states:,} states; the median pair {median:,.0f} times.",
            f"Policy: the best action changed in {changes:,} of those states in the last {window:,} steps.",
            f"Bellman residual: {'about ' * estimated}{residual:.2g}, which puts Q within {bound:.2g} of the optimum "
            "of the observed model. That is no bound on the device, which the transitions only sample.",
        ]
        return {
            "discount": self.discount,
            "states_seen": states,
            "pairs_reachable": reachable,
            "pairs_tried": tried,
            "coverage": tried / max(1, reachable),
            "median_visits": median,
            "policy_changes": changes,
            "policy_window": window,
            "bellman_residual": residual,
            "error_bound": bound,
            "notes": notes if steps else [],
        }
