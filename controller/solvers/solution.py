"""What every solver returns, and what all of them need of an MDP."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qloop.controller.learning.bellman import Model, back_up_all
from qloop.drivers.errors import InputError
from qloop.sim.mdp import END, MDP, Floats, Ints, distribution, numbers


class Path(NamedTuple):
    """Q on its way. `time` is that of the mean ODE: the sum of the step sizes, averaged over the pairs."""

    steps: Ints
    time: Floats
    q: Floats  # by point, state and action


@dataclass(frozen=True, eq=False)
class Solution:
    """Q by state and action. An action that is not allowed has an infinite cost, or a reward of minus infinity."""

    mdp: MDP
    q: Floats
    steps: int  # sweeps of an exact solver; transitions of a simulated one
    visits: Floats | None = None
    path: Path | None = None
    target: Floats | None = None  # the chances of the policy that this is the Q of; None for the optimal Q

    @property
    def policy(self) -> Ints:
        """The greedy action of each state."""
        return np.asarray(np.argmin(self.mdp.sign * self.q, axis=1))

    @property
    def values(self) -> Floats:
        """Of each state: under the policy evaluated if there is one, or else the best."""
        return self.mdp.sign * state_values(self.mdp.sign * self.q, self.target)

    @property
    def residual(self) -> float:
        """max |FQ − Q|. Q is within residual / (1 − discount) of the exact answer."""
        return error_norm(self.q, bellman(self.mdp, self.q, self.target))


def bellman(mdp: MDP, q: ArrayLike, policy: ArrayLike | None = None) -> Floats:
    """FQ, the exact expectation of the Q-learning target. With a policy, its action replaces the best one."""
    result = as_costs(mdp, q)
    back_up_all(model_of(mdp), state_values(result, None if policy is None else chances(mdp, policy)), result)
    return mdp.sign * result


def error_norm(q: ArrayLike, reference: ArrayLike, p: float = math.inf, weights: ArrayLike | None = None) -> float:
    """(Σ w |q − reference|^p)^(1/p) over the allowed pairs, with weights that sum to one; by default the largest."""
    ours, theirs = numbers("q", q), numbers("the reference", reference)
    if ours.shape != theirs.shape or not p >= 1:
        raise InputError(f"a norm needs two arrays of one shape and p of 1 or more: {ours.shape}, {theirs.shape}, {p}")
    counted = np.isfinite(theirs)
    share = distribution("weights", counted if weights is None else weights, theirs.shape) * counted
    share, counted = distribution("weights", share, theirs.shape), share > 0
    errors = np.abs(ours[counted] - theirs[counted])
    largest = float(errors.max())
    if p == math.inf or not 0 < largest < math.inf:
        return largest
    return largest * math.pow(share[counted] @ (errors / largest) ** p, 1 / p)


def model_of(mdp: MDP) -> Model:
    pair, target, probability, cost = mdp.outcomes
    expected = np.bincount(pair, probability * cost, mdp.allowed.size).reshape(mdp.allowed.shape)
    on = target != END
    first = np.searchsorted(pair[on], np.arange(mdp.allowed.size + 1))
    return Model(np.where(mdp.allowed, expected, np.inf), first, target[on], mdp.discount * probability[on])


def as_costs(mdp: MDP, q: ArrayLike | None) -> Floats:
    """A user's Q, by default zero, as a new array of costs that are infinite where an action is not allowed."""
    given = numbers("Q", 0.0 if q is None else q)
    if given.shape not in ((), mdp.allowed.shape) or not (np.isfinite(given) | ~mdp.allowed).all():
        raise InputError(f"Q must be one number, or finite with shape {mdp.allowed.shape}")
    return np.ascontiguousarray(np.where(mdp.allowed, mdp.sign * given, np.inf))


def state_values(costs: Floats, policy: Floats | None) -> Floats:
    return np.asarray(costs.min(axis=1) if policy is None else (np.where(policy > 0, costs, 0) * policy).sum(axis=1))


def chances(mdp: MDP, policy: ArrayLike) -> Floats:
    """A policy, given as an action for each state or as probabilities by state and action, as the latter."""
    given = numbers("the policy", policy)
    if given.shape == (mdp.states,):
        given = (given[:, None] == np.arange(mdp.actions)).astype(np.float64)
    if given.shape != mdp.allowed.shape:
        raise InputError(f"the policy has shape {given.shape}; it must have {(mdp.states,)} or {mdp.allowed.shape}")
    sound = (given >= 0).all(axis=1) & np.isclose(given.sum(axis=1), 1) & ~((given > 0) & ~mdp.allowed).any(axis=1)
    if not sound.all():
        raise InputError(
            f"the policy must choose among the allowed actions, with chances that sum to 1; see state {sound.argmin()}"
        )
    return np.asarray(given / given.sum(axis=1, keepdims=True))
