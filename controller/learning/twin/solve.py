"""Q-learning from a twin: sweeps of simulated transitions over an interpolated grid."""

from collections.abc import Sequence

import numpy as np

from qloop.controller.kernels.jit import kernel
from qloop.controller.policy.grid import Ints, locate
from qloop.controller.policy.qfunction import Axis
from qloop.controller.store.rows import Floats

GREEDY_SWEEPS = 8  # cheap sweeps of the greedy action alone, between sweeps of every action


class Transitions:
    """One simulated transition for each cell and action. `successors` is (cells, actions, features)."""

    def __init__(self, axes: Sequence[Axis], successors: Floats) -> None:
        cells, weights, _ = locate(axes, successors.reshape(-1, len(axes)))
        self._cells = cells.reshape(*successors.shape[:2], -1)
        self._weights = weights.reshape(self._cells.shape)

    def solve(self, cost: Floats, discount: Floats | float, tolerance: float = 1e-4, rounds: int = 300) -> Floats:
        """The fixed point of Q = cost + discount · min Q(successor). A discount of 0 marks a terminal transition.

        It stops when no value moves by more than `tolerance` of the range of the values.
        """
        q = np.zeros(self._cells.shape[:2])
        cost, discount = (np.array(np.broadcast_to(part, q.shape), np.float64, order="C") for part in (cost, discount))
        _sweep(self._cells, self._weights, cost, discount, q, tolerance, rounds)
        return q


@kernel
def _sweep(
    cells: Ints, weights: Floats, cost: Floats, discount: Floats, q: Floats, tolerance: float, rounds: int
) -> None:
    count, actions = q.shape
    value, greedy = np.zeros(count), np.zeros(count, np.int64)
    for sweep in range(rounds * (GREEDY_SWEEPS + 1) + 1):
        every_action = sweep % (GREEDY_SWEEPS + 1) == 0
        moved, low, high = 0.0, np.inf, -np.inf
        for i in range(count):
            x = i if sweep % 2 else count - 1 - i  # values travel both ways in two sweeps
            best = np.inf
            for u in range(actions) if every_action else range(greedy[x], greedy[x] + 1):
                ahead = 0.0
                for c in range(cells.shape[2]):
                    ahead += weights[x, u, c] * value[cells[x, u, c]]
                q[x, u] = cost[x, u] + discount[x, u] * ahead
                if q[x, u] < best:
                    best, greedy[x] = q[x, u], u
            moved, low, high = max(moved, abs(best - value[x])), min(low, best), max(high, best)
            value[x] = best
        if every_action and sweep and moved <= tolerance * (high - low):
            return
