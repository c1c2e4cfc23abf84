"""A finite Markov decision process, given as tables."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qloop.drivers.errors import InputError
from qloop.sim.gym_make import make_env

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

END = -1  # the next state of an outcome that ends the task
DEFAULT_DISCOUNT = 0.99
SLACK = 1e-6  # how far from one a row may sum; single precision needs this much


class Outcomes(NamedTuple):
    """Every way in which a step can go."""

    pair: Ints  # state × actions + action
    target: Ints
    probability: Floats
    cost: Floats


class MDP:
    """`transitions[u][x, y]` is the probability that action u leads from state x to y: an array, or a list of
    arrays or sparse matrices.

    Give `costs` or `rewards`, by state and action, by action, state and next state, or by state alone. Solvers
    report Q in the same terms. `allowed[x, u]` says which actions a state has; the rows of the others are ignored.
    Reaching a `terminal` state ends the task. `start` is the distribution of the first state.
    """

    name = "MDP"

    def __init__(
        self,
        transitions: Any,
        costs: Any = None,
        *,
        rewards: Any = None,
        discount: float = DEFAULT_DISCOUNT,
        allowed: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        start: ArrayLike | None = None,
    ) -> None:
        if (costs is None) == (rewards is None):
            raise InputError("give either costs or rewards")
        (states, actions), x, u, y, probability = _entries(transitions)
        self.sign = 1.0 if rewards is None else -1.0  # of a cost, in the terms given
        cost = self.sign * _payoffs(costs if rewards is None else rewards, states, actions, x, u, y)
        mask = _shaped("allowed", allowed, (states, actions), 1.0) != 0
        self._take(Outcomes(x * actions + u, y, probability, cost), mask, discount, start, terminal)

    @classmethod
    def from_gym(cls, env_id: str, discount: float = DEFAULT_DISCOUNT, params: Mapping[str, Any] | None = None) -> Self:
        """From the table `P` that Gymnasium's toy-text environments keep, with their masks and start states."""
        with make_env(env_id, params or {}) as wrapped:
            env = wrapped.unwrapped
            try:
                states, actions = int(env.observation_space.n), int(env.action_space.n)
                rows = [
                    (pair, END if ends else y, probability, -reward)
                    for pair in range(states * actions)
                    for probability, y, reward, ends in env.P[pair // actions][pair % actions]
                ]
            except (AttributeError, LookupError, TypeError, ValueError):
                raise InputError(
                    f"gym:{env_id} has no table P of (probability, next state, reward, terminated) to solve; "
                    f"learn it instead: qloop run gym:{env_id}"
                ) from None
            masks = [env.action_mask(x) for x in range(states)] if callable(getattr(env, "action_mask", 0)) else None
        pair, target, probability, cost = np.array(rows, dtype=np.float64).T
        mdp = cls.__new__(cls)
        mdp.name, mdp.sign = f"gym:{env_id}", -1.0
        outcomes = Outcomes(pair.astype(np.int64), target.astype(np.int64), probability, cost)
        allowed = _shaped("action_mask", masks, (states, actions), 1.0) != 0
        mdp._take(outcomes, allowed, discount, getattr(env, "initial_state_distrib", None), None)
        return mdp

    @classmethod
    def random(
        cls, states: int, actions: int, successors: int = 5, discount: float = DEFAULT_DISCOUNT, seed: int = 0
    ) -> Self:
        """Each pair has a cost between 0 and 1 and leads to a few states, all drawn at random."""
        if min(states, actions, successors) < 1:
            raise InputError("an MDP needs at least one state, action and successor")
        rng, pairs = np.random.default_rng(seed), states * actions
        pair = np.repeat(np.arange(pairs), successors)
        probability = rng.dirichlet(np.ones(successors), pairs).ravel()
        mdp = cls.__new__(cls)
        mdp.sign = 1.0
        outcomes = Outcomes(pair, rng.integers(states, size=len(pair)), probability, rng.random(pairs)[pair])
        mdp._take(outcomes, np.ones((states, actions), np.bool_), discount, None, None)
        return mdp

    def _take(self, outcomes: Outcomes, allowed: NDArray[np.bool_], discount: float, start: Any, terminal: Any) -> None:
        if not 0 <= discount < 1:
            raise InputError(f"the discount is {discount:g}; it must be at least 0 and below 1")
        self.discount = float(discount)
        self.states, self.actions = states, actions = allowed.shape
        ends = _shaped("terminal", terminal, (states,), 0.0) != 0
        self.allowed = allowed = allowed | ends[:, None]
        if (stuck := np.flatnonzero(~allowed.any(axis=1))).size:
            raise InputError(f"state {stuck[0]} has no action; allow one, or mark the state as terminal")
        # A terminal state's own rows are replaced: every action there is free and ends the task.
        kept = (allowed & ~ends[:, None]).ravel()[outcomes.pair] & (outcomes.probability != 0)
        idle = np.flatnonzero(np.repeat(ends, actions))
        added = (idle, np.full(len(idle), END), np.ones(len(idle)), np.zeros(len(idle)))
        parts = [np.concatenate([part[kept], more]) for part, more in zip(outcomes, added, strict=True)]
        order = np.argsort(parts[0], kind="stable")
        pair, target, probability, cost = (part[order] for part in parts)
        total = np.bincount(pair, probability, allowed.size)
        for wrong, cause in (
            (pair[~(probability >= 0)], "a probability is negative or not a number"),
            (pair[~(np.abs(cost) < 1e100)], "a cost or reward is not finite; to rule an action out, use `allowed`"),
            (pair[(target < END) | (target >= states)], "a next state does not exist"),
            (np.flatnonzero(allowed.ravel() & ~(np.abs(total - 1) <= SLACK)), "the probabilities sum to {:.7g}, not 1"),
        ):
            if wrong.size:
                cause = cause.format(total[wrong[0]]) + ("" if total[wrong[0]] else "; rule it out with `allowed`")
                raise InputError(f"state {wrong[0] // actions}, action {wrong[0] % actions}: {cause}")
        self.outcomes = Outcomes(pair, np.where(ends[target], END, target), probability / total[pair], cost)
        self.start = distribution("start", ~ends | ends.all() if start is None else start, (states,))


def distribution(name: str, weights: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """Weights, scaled to sum to one."""
    array = _shaped(name, weights, shape, 1.0)
    if not ((array >= 0).all() and 0 < array.sum() < np.inf):
        raise InputError(f"{name} must be finite weights, none negative and not all zero")
    return np.asarray(array / array.sum())


def numbers(name: str, given: Any) -> Floats:
    try:
        if np.iscomplexobj(given):
            raise TypeError
        return np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of real numbers") from None


def _shaped(name: str, given: Any, shape: tuple[int, ...], default: float) -> Floats:
    array = np.full(shape, default) if given is None else numbers(name, given)
    if array.shape != shape:
        raise InputError(
            f"{name} has shape {array.shape}; it must be {shape}, by state{' and action' * (len(shape) - 1)}"
        )
    return array


def _is_sparse(matrices: Any) -> bool:
    listed = isinstance(matrices, list | tuple) or getattr(matrices, "dtype", None) == np.object_
    return listed and len(matrices) > 0 and all(hasattr(matrix, "tocoo") for matrix in matrices)


def _entries(transitions: Any) -> tuple[tuple[int, int], Ints, Ints, Ints, Floats]:
    """The numbers of states and actions, and the state, action, next state and probability of each entry."""
    if _is_sparse(transitions):
        parts = [matrix.tocoo() for matrix in transitions]
        shape = (len(parts), *parts[0].shape) if len({part.shape for part in parts}) == 1 else ()
    else:
        transitions = numbers("the transitions", transitions)
        shape = transitions.shape
    if len(shape) != 3 or shape[1] != shape[2] or not all(shape):
        cure = "; use P.transpose(1, 0, 2)" if len(shape) == 3 and shape[0] == shape[2] != shape[1] else ""
        raise InputError(f"the transitions have shape {shape}, and must be (actions, states, states){cure}")
    if _is_sparse(transitions):
        u = np.repeat(np.arange(len(parts)), [part.nnz for part in parts])
        x, y, probability = (np.concatenate([getattr(part, name) for part in parts]) for name in ("row", "col", "data"))
    else:
        u, x, y = np.nonzero(transitions)
        probability = transitions[u, x, y]
    return (shape[1], shape[0]), x.astype(np.int64), u, y.astype(np.int64), probability.astype(np.float64)


def _payoffs(given: Any, states: int, actions: int, x: Ints, u: Ints, y: Ints) -> Floats:
    if _is_sparse(given) and [matrix.shape for matrix in given] == [(states, states)] * actions:
        payoffs = np.zeros(len(x))
        for action, matrix in enumerate(given):
            payoffs[u == action] = np.ravel(matrix.tocsr()[x[u == action], y[u == action]])
        return payoffs
    array = numbers("the costs or rewards", given)
    places = {(states, actions): (x, u), (actions, states, states): (u, x, y), (states,): (x,)}
    if array.shape not in places:
        shapes = " or ".join(map(str, places))
        raise InputError(f"the costs or rewards have shape {array.shape}; they must have {shapes}")
    return np.asarray(array[places[array.shape]])
