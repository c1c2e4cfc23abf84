"""The operator F of Q-value iteration, on a model given as a list of weighted edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel
from qloop.controller.store.rows import Floats

ROUNDING = 1e-15  # a change this small, relative to the values, is lost in floating point


class Model(NamedTuple):
    """Edge e leads from pair `pair[e]` (state × actions + action) to state `target[e]`."""

    cost: Floats  # expected, by state and action; infinite where the action is not allowed
    pair: NDArray[np.integer]
    target: NDArray[np.integer]
    weight: Floats  # the probability times the discount; an edge that ends the task may be left out


@kernel
def look_ahead(model: Model, values: Floats, q: Floats) -> None:
    """q(x, u) ← cost(x, u) + discount · Σ p(y | x, u) values(y)."""
    flat, cost = q.reshape(-1), model.cost.reshape(-1)
    for i in range(len(flat)):
        flat[i] = cost[i]
    for e in range(len(model.pair)):
        flat[model.pair[e]] += model.weight[e] * values[model.target[e]]


@kernel
def settle(
    model: Model, values: Floats, q: Floats, discount: float, tolerance: float, sweeps: int
) -> tuple[float, int]:
    """Apply F until Q is within `tolerance` of its fixed point, or `sweeps` times. Fills q and updates `values`.

    A state with no action keeps its value. Returns a bound on the residual, max |FQ − Q|, and the sweeps made.
    """
    acting = np.array([model.cost[x].min() < np.inf for x in range(len(values))])
    kept = q.reshape(-1)  # q is free until the first sweep
    kept[:] = 0.0
    for e in range(len(model.pair)):
        kept[model.pair[e]] += model.weight[e] * acting[model.target[e]]
    endless = np.all((model.cost.reshape(-1) == np.inf) | (kept > discount * (1 - 1e-9)))
    residual, done = np.inf, 0
    while done < max(1, sweeps):
        done += 1
        look_ahead(model, values, q)
        low, high, size = np.inf, -np.inf, 0.0
        for x in range(len(values)):
            if acting[x]:
                best = np.inf
                for u in range(q.shape[1]):
                    best = min(best, q[x, u])
                low, high, values[x] = min(low, best - values[x]), max(high, best - values[x]), best
                size = max(size, abs(best))
        residual = discount * max(0.0, -low, high)
        if residual <= max(tolerance * (1 - discount), ROUNDING * size):
            break
        # In a task that never ends, a move that all values share would go on, shrinking by the discount each
        # time (MacQueen's bound). Making it at once saves hundreds of sweeps.
        if endless and low * high > 0:
            values += acting * (min(abs(low), abs(high)) * np.sign(low) * discount / (1 - discount))
    return residual, done
