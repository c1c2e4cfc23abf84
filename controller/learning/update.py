"""The Q update. The loop and the simulated solvers both run this one."""

import math

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning import entries
from qloop.controller.learning.entries import NOWHERE, TRAIL, Record, Records
from qloop.controller.learning.online.explore import weigh


@kernel
def update(table: Records, ahead: Records, scheme: Record, x: int, u: int, cost: float, y: int, v: int) -> float:
    """Q(x, u) ← Q(x, u) + step · (cost + discount · min over allowed w of Q(y, w) − Q(x, u)), and its variants.

    Q(y, ·) is read from `ahead`, which is `table` itself except in a synchronous sweep. v is the action taken in
    y. Returns the target.
    """
    entry, rule = table[x, u], scheme.rule
    entry.visits += 1
    scheme.steps += 1
    # Double Q keeps two tables, q + other and q − other. They take turns: one picks w and the other values it.
    side = 0.0 if rule != entries.DOUBLE else 1.0 if int(entry.visits) & 1 else -1.0
    step = step_size(scheme, math.ceil(entry.visits / 2) if side else entry.visits)
    following = momentum = 0.0
    if y == NOWHERE:
        pass
    elif rule == entries.SARSA and v != NOWHERE:
        following = ahead[y, v].q
    elif rule >= entries.SARSA:
        weigh(ahead, scheme, y)
        for w in range(ahead.shape[1]):
            following += ahead[y, w].chance * ahead[y, w].q
    else:
        best = ahead[y, greedy(ahead, y, side)]
        following = best.q - side * best.other
        if rule == entries.SPEEDY:
            momentum = (1 - 2 * step) * scheme.discount * _recent_change(ahead, y, entry.visits)
    target: float = cost + scheme.discount * following
    error = target - (entry.q + side * entry.other)
    change = step * error + momentum
    if side:
        change /= 2
        entry.other += side * change
    elif rule == entries.SPEEDY:
        entry.other = change
    elif rule == entries.WATKINS:
        _pass_back(table, scheme, x, u, error, v == NOWHERE or y == NOWHERE)
    entry.q += change
    return target


@kernel
def greedy(table: Records, x: int, side: float) -> int:
    """The first allowed action with the least q + side · other."""
    best, least = 0, math.inf
    for u in range(table.shape[1]):
        value = table[x, u].q + side * table[x, u].other
        if table[x, u].allowed and value < least:
            best, least = u, value
    return best


@kernel
def step_size(scheme: Record, n: float) -> float:
    """Of a pair's nth update."""
    parameter: float = scheme.step_parameter
    if scheme.step_size == entries.CONSTANT:
        return parameter
    return math.pow(n, -parameter) if scheme.step_size == entries.POLYNOMIAL else 1 / (1 + parameter * (n - 1))


@kernel
def _recent_change(table: Records, y: int, n: float) -> float:
    """For speedy Q: how far the value of y has moved since the update before a pair's nth.

    Only its last change is kept, so that is multiplied by how much more often y is updated. In synchronous sweeps
    the factor is 1.
    """
    now, was = table[y, greedy(table, y, 0.0)], table[y, greedy(table, y, -1.0)]
    change: float = (now.q - (was.q - was.other)) * (now.visits / (n - 1) if n > 1 else 1.0)
    return change


@kernel
def _pass_back(table: Records, scheme: Record, x: int, u: int, error: float, last: bool) -> None:
    """Watkins's Q(λ) with replacing traces: earlier pairs share the error, back to the latest exploring action."""
    if table[x, u].q > table[x, greedy(table, x, 0.0)].q:
        scheme.length = 0
    table[x, u].other = scheme.steps
    for then in range(scheme.steps - 1, scheme.steps - 1 - scheme.length, -1):
        error *= scheme.discount * scheme.trace
        earlier = table[scheme.trail[then % TRAIL, 0], scheme.trail[then % TRAIL, 1]]
        if earlier.other == then:
            earlier.q += step_size(scheme, earlier.visits) * error
    scheme.trail[scheme.steps % TRAIL, 0], scheme.trail[scheme.steps % TRAIL, 1] = x, u
    scheme.length = 0 if last else min(scheme.length + 1, TRAIL)
