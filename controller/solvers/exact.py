"""Solvers that know the probabilities."""

import math

import numpy as np
from numpy.typing import ArrayLike

from qloop.controller.kernels.jit import lean
from qloop.controller.learning.bellman import ROUNDING, Model, back_up_all, backup, value_iteration
from qloop.controller.solvers.solution import Solution, as_costs, chances, model_of
from qloop.drivers.errors import InputError
from qloop.sim.mdp import MDP, Floats, Ints

TOLERANCE = 1e-10  # on the distance of Q from the answer, as far as floating point allows
MOST_SWEEPS = 10_000_000


def q_value_iteration(
    mdp: MDP,
    *,
    asynchronous: bool = False,
    tolerance: float = TOLERANCE,
    sweeps: int = MOST_SWEEPS,
    initial: ArrayLike | None = None,
    seed: int = 0,
) -> Solution:
    """Q ← FQ, for all pairs at once or, if `asynchronous`, for one after another in a fresh order at each sweep."""
    _check(tolerance, sweeps)
    model, q = model_of(mdp), as_costs(mdp, initial)
    if not asynchronous:
        _, done = value_iteration(model, q.min(axis=1), q, mdp.discount, tolerance, sweeps)
        return Solution(mdp, mdp.sign * q, done)
    rng, pairs, done = np.random.default_rng(seed), np.flatnonzero(mdp.allowed), 0
    values = q.min(axis=1)
    while done < sweeps:
        done += 1
        if _converged(mdp, _in_turn(model, rng.permutation(pairs), q, values), values, tolerance):
            break
    return Solution(mdp, mdp.sign * q, done)


def optimistic_policy_iteration(
    mdp: MDP,
    *,
    evaluations: int = 20,
    tolerance: float = TOLERANCE,
    sweeps: int = MOST_SWEEPS,
    initial: ArrayLike | None = None,
) -> Solution:
    """Take the greedy policy, apply its own operator to Q so many times, and repeat. One time is value iteration."""
    _check(tolerance, min(sweeps, evaluations))
    model, q, states, done = model_of(mdp), as_costs(mdp, initial), np.arange(mdp.states), 0
    while done < sweeps:
        policy, values = q.argmin(axis=1), q.min(axis=1)
        back_up_all(model, values, q)
        done += 1
        if _converged(mdp, float(np.abs(q.min(axis=1) - values).max()), values, tolerance):
            break
        if (more := min(evaluations - 1, sweeps - done)) > 0:
            done += _follow(mdp, model, chances(mdp, policy), q[states, policy], q, tolerance, more)
    return Solution(mdp, mdp.sign * q, done)


def policy_evaluation(mdp: MDP, policy: ArrayLike, *, tolerance: float = TOLERANCE) -> Solution:
    """The Q of a fixed policy: an action for each state, or probabilities by state and action."""
    _check(tolerance, 1)
    model, chance = model_of(mdp), chances(mdp, policy)
    q = np.empty(chance.shape)
    done = _follow(mdp, model, chance, np.zeros(mdp.states), q, tolerance, MOST_SWEEPS)
    return Solution(mdp, mdp.sign * q, done, target=chance)


def _follow(mdp: MDP, model: Model, chance: Floats, values: Floats, q: Floats, tolerance: float, sweeps: int) -> int:
    """Apply a policy's operator up to so many times and fill q. Only the last time needs the other actions."""
    share = np.repeat(chance.ravel(), np.diff(model.first))
    used = share > 0
    cost = (np.where(mdp.allowed, model.cost, 0.0) * chance).sum(axis=1, keepdims=True)
    first = np.r_[0, np.cumsum(used)][model.first[:: mdp.actions]]
    chain = Model(cost, first, model.target[used], (model.weight * share)[used])
    done = 0
    if sweeps > 1:
        _, done = value_iteration(chain, values, np.empty(cost.shape), mdp.discount, tolerance, sweeps - 1)
    back_up_all(model, values, q)
    return done + 1


@lean
def _in_turn(model: Model, order: Ints, q: Floats, values: Floats) -> float:
    """Q(x, u) ← (FQ)(x, u) for each pair of `order`. Returns the largest change."""
    largest = 0.0
    for pair in order:
        x, u = divmod(pair, q.shape[1])
        fresh = backup(model.cost[x, u], model.weight, model.target, values, model.first[pair], model.first[pair + 1])
        largest, q[x, u] = max(largest, abs(fresh - q[x, u])), fresh
        values[x] = math.inf
        for w in range(q.shape[1]):
            values[x] = min(values[x], q[x, w])
    return largest


def _converged(mdp: MDP, change: float, values: Floats, tolerance: float) -> bool:
    return change <= max(tolerance * (1 - mdp.discount), ROUNDING * float(np.abs(values).max()))


def _check(tolerance: float, count: int) -> None:
    if not (0 <= tolerance < math.inf and count >= 1):
        raise InputError("the tolerance must be 0 or more, and the numbers of sweeps and evaluations at least 1")
