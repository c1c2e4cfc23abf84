"""How model-free Q-learning chooses its actions: ε-greedy or softmax."""

import math

from qloop.controller.kernels.jit import lean
from qloop.controller.learning.entries import FIXED, SOFTMAX, Record, Records

LEAST_EPSILON = 0.05  # so that every pair goes on being visited
PATIENCE = 10  # visits to a state after which ε begins to fall, as 1/√visits


@lean
def weigh(table: Records, scheme: Record, x: int) -> None:
    """Set the `chance` of each action in state x. Actions that tie get equal chances."""
    if scheme.exploration == FIXED:
        return
    best, worst, visits, choices, ties = math.inf, -math.inf, 0.0, 0, 0
    for u in range(table.shape[1]):
        entry = table[x, u]
        if entry.allowed:
            ties = 1 if entry.q < best else ties + (entry.q == best)
            best, worst, visits, choices = min(best, entry.q), max(worst, entry.q), visits + entry.visits, choices + 1
    epsilon = scheme.epsilon if scheme.epsilon >= 0 else max(LEAST_EPSILON, 1 / math.sqrt(1 + visits / PATIENCE))
    if scheme.exploration != SOFTMAX or ties == choices:
        exploring, exploiting = epsilon / choices, (1 - epsilon) / ties
        for u in range(table.shape[1]):
            table[x, u].chance = table[x, u].allowed * (exploring + exploiting * (table[x, u].q == best))
        return
    # With no temperature given, the worst action is ε times as likely as the best, whatever the costs' scale.
    # beta is the inverse temperature.
    beta = 1 / scheme.temperature if scheme.temperature else -math.log(max(epsilon, 1e-300)) / (worst - best)
    total = 0.0
    for u in range(table.shape[1]):
        table[x, u].chance = math.exp(beta * (best - table[x, u].q)) if table[x, u].allowed else 0.0
        total += table[x, u].chance
    for u in range(table.shape[1]):
        table[x, u].chance /= total


@lean
def explore(table: Records, scheme: Record, x: int, uniform: float) -> int:
    """An allowed action in state x, given a uniform random number."""
    weigh(table, scheme, x)
    chosen = 0
    for u in range(table.shape[1]):
        if table[x, u].chance > 0:
            chosen, uniform = u, uniform - table[x, u].chance
            if uniform < 0:
                break
    return chosen
