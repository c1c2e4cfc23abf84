"""The Q update and its variants. The loop and the simulated solvers both run these.

Each takes a transition from state x by action u, at some cost, to state y, and returns its target. v is the action
taken in y. Q(y, ·) is read from `ahead`, which is `table` itself except in a synchronous sweep.
"""

import math

from qloop.controller.kernels.jit import lean
from qloop.controller.learning import entries
from qloop.controller.learning.bellman import sample_target
from qloop.controller.learning.entries import NOWHERE, TRAIL, Record, Records
from qloop.controller.learning.online.explore import weigh


@lean
def q_learning(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int) -> float:
    """Equation 16.2:

    Q(x, u) ← Q(x, u) + step · (cost + discount · min over allowed w of Q(y, w) − Q(x, u))
    """
    entry = table[x, u]
    target = sample_target(cost, scheme.discount, least_q(ahead, y))
    entry.q += step_size(scheme, entry.visits) * (target - entry.q)
    return target


@lean
def sarsa(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int, v: int) -> float:
    """The same with Q(y, v) in place of the minimum. Given no v it is expected SARSA: the policy's mean of Q(y, ·)."""
    entry, value = table[x, u], 0.0
    if y != NOWHERE and v != NOWHERE:
        value = ahead[y, v].q
    elif y != NOWHERE:
        weigh(ahead, scheme, y)
        for w in range(ahead.shape[1]):
            value += ahead[y, w].chance * ahead[y, w].q
    target = sample_target(cost, scheme.discount, value)
    entry.q += step_size(scheme, entry.visits) * (target - entry.q)
    return target


@lean
def double_q(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int) -> float:
    """Two tables take turns: A(x, u) moves towards cost + discount · B(y, argmin over w of A(y, w)).

    They are kept as q + other and q − other, so that q, their mean, is what acts.
    """
    entry, value = table[x, u], 0.0
    side = 1.0 if int(entry.visits) & 1 else -1.0
    if y != NOWHERE:
        best = ahead[y, greedy(ahead, y, side)]
        value = best.q - side * best.other
    target = sample_target(cost, scheme.discount, value)
    change = step_size(scheme, math.ceil(entry.visits / 2)) * (target - (entry.q + side * entry.other))
    entry.q += change / 2
    entry.other += side * change / 2
    return target


@lean
def speedy_q(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int) -> float:
    """The plain update, plus momentum: (1 − 2 step) · discount · the change in V(y) since this pair's last update.

    Only each entry's last change is kept, in `other`, so that is multiplied by how much more often y is updated.
    In synchronous sweeps the factor is 1.
    """
    entry, momentum = table[x, u], 0.0
    step = step_size(scheme, entry.visits)
    if y != NOWHERE:
        now, was = ahead[y, greedy(ahead, y, 0.0)], ahead[y, greedy(ahead, y, -1.0)]
        updates = now.visits / (entry.visits - 1) if entry.visits > 1 else 1.0
        momentum = (1 - 2 * step) * scheme.discount * ((now.q - (was.q - was.other)) * updates)
    target = sample_target(cost, scheme.discount, least_q(ahead, y))
    entry.other = step * (target - entry.q) + momentum
    entry.q += entry.other
    return target


@lean
def watkins(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int, v: int) -> float:
    """Watkins's Q(λ) with replacing traces: earlier pairs share the error, back to the latest exploring action.

    The error fades by discount · λ for each step back. `other` holds the step at which a pair was last visited.
    """
    entry = table[x, u]
    if entry.q > least_q(table, x):
        scheme.length = 0
    before, entry.other = entry.q, scheme.steps
    target = q_learning(table, ahead, scheme, x, u, cost, y)
    error = target - before
    for then in range(scheme.steps - 1, scheme.steps - 1 - scheme.length, -1):
        error *= scheme.discount * scheme.trace
        earlier = table[scheme.trail[then % TRAIL, 0], scheme.trail[then % TRAIL, 1]]
        if earlier.other == then:
            earlier.q += step_size(scheme, earlier.visits) * error
    scheme.trail[scheme.steps % TRAIL, 0], scheme.trail[scheme.steps % TRAIL, 1] = x, u
    scheme.length = 0 if y == NOWHERE or v == NOWHERE else min(scheme.length + 1, TRAIL)
    return target


@lean
def update(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int, v: int) -> float:
    """Count the visit, and apply the scheme's rule."""
    table[x, u].visits += 1
    scheme.steps += 1
    if scheme.rule == entries.Q:
        return q_learning(table, ahead, scheme, x, u, cost, y)
    if scheme.rule == entries.DOUBLE:
        return double_q(table, ahead, scheme, x, u, cost, y)
    if scheme.rule == entries.SPEEDY:
        return speedy_q(table, ahead, scheme, x, u, cost, y)
    if scheme.rule == entries.WATKINS:
        return watkins(table, ahead, scheme, x, u, cost, y, v)
    return sarsa(table, ahead, scheme, x, u, cost, y, v if scheme.rule == entries.SARSA else NOWHERE)


@lean
def least_q(table: Records, x: int) -> float:
    """V(x), which is 0 once the task has ended."""
    return 0.0 if x == NOWHERE else float(table[x, greedy(table, x, 0.0)].q)


@lean
def greedy(table: Records, x: int, side: float) -> int:
    """The first allowed action with the least q + side · other."""
    best, least = 0, math.inf
    for u in range(table.shape[1]):
        value = table[x, u].q + side * table[x, u].other
        if table[x, u].allowed and value < least:
            best, least = u, value
    return best


@lean
def step_size(scheme: Record, n: float) -> float:
    """The step size of a pair's nth update."""
    parameter: float = scheme.step_parameter
    if scheme.step_size == entries.CONSTANT:
        return parameter
    return math.pow(n, -parameter) if scheme.step_size == entries.POLYNOMIAL else 1 / (1 + parameter * (n - 1))
