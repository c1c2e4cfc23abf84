"""The Bellman backup, and Q-value iteration with it, on a model given as a list of weighted edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel, lean
from qloop.controller.store.rows import Floats

Ints = NDArray[np.integer]

ROUNDING = 1e-15  # a change this small, relative to the values, is lost in floating point


class Model(NamedTuple):
    """The edges of pair i (state × actions + action) are those from `first[i]` up to `first[i + 1]`."""

    cost: Floats  # expected, by state and action; infinite where the action is not allowed
    first: Ints
    target: Ints  # by edge: the next state
    weight: Floats  # the probability times the discount; an edge that ends the task may be left out


@lean
def backup(cost: float, weights: Floats, targets: Ints, values: Floats, begin: int, end: int) -> float:
    """(FQ)(x, u) = cost(x, u) + discount · Σ p(y | x, u) V(y), over the edges from `begin` up to `end`."""
    for e in range(np.uintp(begin), np.uintp(end)):  # unsigned, so that no index is checked for being negative
        cost += weights[e] * values[np.uintp(targets[e])]
    return cost


@lean
def sample_target(cost: float, discount: float, value: float) -> float:
    """What one transition says that the backup is, given the value of the state that it led to."""
    return cost + discount * value


@lean
def back_up_all(model: Model, values: Floats, q: Floats) -> None:
    """Q ← FQ, given V(y) = min over w of Q(y, w)."""
    flat, cost, first = q.reshape(-1), model.cost.reshape(-1), model.first
    for i in range(len(flat)):
        flat[i] = backup(cost[i], model.weight, model.target, values, first[i], first[i + 1])


@kernel
def value_iteration(
    model: Model, values: Floats, q: Floats, discount: float, tolerance: float, sweeps: int
) -> tuple[float, int]:
    """Apply F until Q is within `tolerance` of its fixed point, or `sweeps` times. Fills q and updates `values`.

    A state with no action keeps its value. Returns a bound on the residual, max |FQ − Q|, and the sweeps made.
    """
    acting = np.array([1.0 if model.cost[x].min() < np.inf else 0.0 for x in range(len(values))])
    endless = _never_ends(model, acting, discount)
    residual, done = np.inf, 0
    while done < max(1, sweeps):
        done += 1
        back_up_all(model, values, q)
        low, high, size = np.inf, -np.inf, 0.0  # the least and greatest change of a value, and the largest value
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


@lean
def _never_ends(model: Model, acting: Floats, discount: float) -> bool:
    """Whether every allowed pair is sure to lead to a state that has an action, where `acting` is 1."""
    cost, first = model.cost.reshape(-1), model.first
    for i in range(len(cost)):
        going_on = backup(0.0, model.weight, model.target, acting, first[i], first[i + 1])
        if cost[i] < np.inf and going_on <= discount * (1 - 1e-9):
            return False
    return True
