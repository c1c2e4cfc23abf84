"""Three ways to feed the Q update with transitions drawn from an MDP's tables."""

from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.jit import lean
from qloop.controller.learning.entries import NOWHERE, SARSA, Record, Records
from qloop.controller.learning.online.explore import explore
from qloop.controller.learning.update import update
from qloop.sim.mdp import MDP, Floats, Ints


class Outcomes(NamedTuple):
    """The outcomes of pair i are those from `first[i]` up to `first[i + 1]`."""

    first: Ints
    cumulative: Floats  # probability, within each pair
    target: Ints
    cost: Floats


def outcomes_of(mdp: MDP) -> Outcomes:
    pair, target, probability, cost = mdp.outcomes
    first, total = np.searchsorted(pair, np.arange(mdp.allowed.size + 1)), np.cumsum(probability)
    return Outcomes(first, total - (total - probability)[first[pair]], target, cost)


@lean
def _draw(cumulative: Floats, low: int, high: int, uniform: float) -> int:
    """The first index from low up to high whose cumulative probability exceeds a uniform random number."""
    size = high - low
    while size > 1:
        half = size >> 1
        low += half * (cumulative[low + half - 1] <= uniform)
        size -= half
    return low


@lean
def at_pairs(table: Records, ahead: Records, scheme: Record, outcomes: Outcomes, pairs: Ints, uniform: Floats) -> None:
    """A generative model: draw a next state for each of `pairs`. `uniform` has two random numbers for each."""
    first, cumulative, target, cost = outcomes
    for i in range(len(pairs)):
        x, u = divmod(pairs[i], table.shape[1])
        e = _draw(cumulative, first[pairs[i]], first[pairs[i] + 1], uniform[i, 0])
        y = target[e]
        v = explore(ahead, scheme, y, uniform[i, 1]) if scheme.rule == SARSA and y != NOWHERE else NOWHERE
        update(table, ahead, scheme, x, u, cost[e], y, v)


@lean
def in_sweeps(table: Records, ahead: Records, scheme: Record, outcomes: Outcomes, pairs: Ints, uniform: Floats) -> None:
    """Synchronous: each sweep updates all `pairs` from the table as it was before that sweep."""
    for begin in range(0, len(uniform), len(pairs)):
        for x in range(table.shape[0]):
            for u in range(table.shape[1]):
                ahead[x, u] = table[x, u]
        at_pairs(table, ahead, scheme, outcomes, pairs, uniform[begin : begin + len(pairs)])


@lean
def along_paths(
    table: Records, scheme: Record, outcomes: Outcomes, starts: Floats, horizon: int, uniform: Floats
) -> None:
    """Follow the chain, starting afresh when the task ends and every `horizon` steps."""
    first, cumulative, target, cost = outcomes
    x, u = scheme.state, scheme.action
    for i in range(len(uniform)):
        if x == NOWHERE:
            x = _draw(starts, 0, len(starts), uniform[i, 2])
            u = explore(table, scheme, x, uniform[i, 3])
        pair = x * table.shape[1] + u
        e = _draw(cumulative, first[pair], first[pair + 1], uniform[i, 0])
        y = target[e]
        v = NOWHERE if y == NOWHERE or (scheme.steps + 1) % horizon == 0 else explore(table, scheme, y, uniform[i, 1])
        update(table, table, scheme, x, u, cost[e], y, v)
        x, u = NOWHERE if v == NOWHERE else y, v
    scheme.state, scheme.action = x, u
