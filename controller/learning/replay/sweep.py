"""One step of `replay`: choosing an action, and prioritized sweeping over the counted transitions."""

import math

from qloop.controller.kernels.jit import lean
from qloop.controller.learning.binned import Bools
from qloop.controller.learning.entries import Record, Records
from qloop.controller.learning.replay.bonus import average, weigh_trials, worst_value
from qloop.controller.learning.replay.priority_queue import pop, promote
from qloop.controller.learning.replay.tally import count, watch_for_drift
from qloop.controller.store.rows import BRAKED, LIMITED, LINKED, TERMINAL, TRUNCATED

NEGLIGIBLE = 1e-3  # a change of value, relative to the spread of the costs
OPTIMISM = 0.7  # standard errors in an action's favour
# With a mean of n trials a pair, roaming seeks any pair that has had fewer than min(QUOTA · √n, EARLY_QUOTA · n).
QUOTA, EARLY_QUOTA = 1.5, 1 / 6
OUTING = 100.0  # steps of roaming at a time, to begin with
FIND = 20.0  # more steps for each pair that it tries for the first time


@lean
def choose(
    states: Records, pairs: Records, edges: Records, box: Records, row: Records, x: int, allowed: Bools, uniform: float
) -> int:
    """An untried action if there is one; else that with the greatest bonus or, while roaming, the greatest novelty.

    The bonus rests on the costs seen so far. Roaming pays them no heed, so it finds a prize of any size however
    far off. Its share of the steps dwindles, but never to nothing.
    """
    totals = box[0]
    spread, root = totals.high - totals.low, math.sqrt((totals.steps + 1) / (totals.tried + 1))
    outing = OUTING + math.sqrt(totals.steps)
    totals.allowance = min(totals.allowance + min(0.5, math.sqrt((totals.tried + OUTING) / (totals.steps + 1))), outing)
    totals.roaming = totals.allowance >= (0 if totals.roaming else outing)
    roam = totals.roaming and states[x].novelty * root * min(QUOTA, EARLY_QUOTA * root) > 1
    totals.allowance -= roam
    roam = roam or spread == 0
    average(states, pairs, edges, totals, row, x)
    weigh_trials(states, pairs, totals, row, x)
    chosen, most, ties, close = 0, -math.inf, 0, 1e-9 if roam else 1e-7 * spread
    for u in range(len(row)):
        if not allowed[u]:
            continue
        score = row[u].novelty if roam else row[u].bonus + OPTIMISM * row[u].error
        if (not pairs[x, u].weight or pairs[x, u].improving) and row[u].novelty:
            score = math.inf
        if not ties or score > most + close:
            chosen, most, ties = u, score, 1
        elif score >= most - close:  # reservoir sampling among ties, reusing the one random number
            ties += 1
            uniform *= ties
            chosen, uniform = (u, uniform) if uniform < 1 else (chosen, (uniform - 1) / (ties - 1))
    if roam and not pairs[x, chosen].weight:
        totals.allowance += FIND
    return chosen


@lean
def learn(
    states: Records,
    pairs: Records,
    edges: Records,
    box: Records,
    row: Records,
    y: int,
    action: int,
    cost: float,
    flags: int,
    income: float,
    burst: float,
) -> int:
    """Count the transition to y, note that `action` has been applied there, and sweep. Returns the number of edges.

    Sweeping earns `income` at each step and may save up to `burst`.
    """
    totals = box[0]
    x, u = totals.state, totals.action
    linked = flags & LINKED != 0 and x != 0
    if linked:
        if not totals.steps:
            totals.low = totals.high = cost
            for z in range(1, totals.states):
                states[z].value = worst_value(totals)
        ending = 0.0 if flags & TERMINAL else cost  # once the task has ended, every step is free
        totals.low, totals.high = min(totals.low, cost, ending), max(totals.high, cost, ending)
        count(states, pairs, edges, totals, cost, y, flags & (LIMITED | BRAKED) != 0)
    totals.state, totals.action = 0 if flags & (TERMINAL | TRUNCATED) else y, action
    totals.credit = min(totals.credit + income, burst)
    if y:
        if not states[y].arrivals:
            states[y].value = worst_value(totals)
        states[y].arrivals += 1
        back_up(states, pairs, edges, totals, row, y)
        if not linked:
            states[y].starts += 1
            totals.starts += 1
            states[0].bonus += (states[y].bonus - states[0].bonus) / 2  # exploring goes on after a reset
    if x:
        target = cost + totals.discount * states[y].value
        back_up(states, pairs, edges, totals, row, x)
        pairs[x, u].improving = False
        deviation = math.sqrt(row[u].variance)
        if linked and not pairs[x, u].limited and deviation > 1e-6 * (totals.high - totals.low):
            watch_for_drift(pairs[x, u], edges, totals, (target - row[u].q) / deviation)
    if totals.states > 1:  # one state in turn, so that changes too slight for the queue still spread
        totals.turn = totals.turn % (totals.states - 1) + 1
        back_up(states, pairs, edges, totals, row, totals.turn)
    while totals.queued and totals.credit > 0:
        back_up(states, pairs, edges, totals, row, pop(states, totals))
    size: int = totals.edges
    return size


@lean
def back_up(states: Records, pairs: Records, edges: Records, totals: Record, row: Records, x: int) -> None:
    """Bring state x up to date, and raise the priority of those that lead to it by how much it has changed."""
    state, discount, spread = states[x], totals.discount, totals.high - totals.low
    work = 8 + 4 * len(row) + average(states, pairs, edges, totals, row, x)
    weigh_trials(states, pairs, totals, row, x)
    value, bonus, novelty = math.inf, 0.0, 0.0
    for u in range(len(row)):
        it = row[u]
        if pairs[x, u].allowed:
            # A transition from x to x would need this backup again and again: add the sum of that geometric series.
            again = (it.q - state.value) * discount * it.stay / (1 - discount * it.stay) if it.stay else 0.0
            value, bonus, novelty = min(value, it.q + again), max(bonus, it.bonus), max(novelty, it.novelty)
            if it.q < row[state.best].q - NEGLIGIBLE * spread:
                state.best, state.changed = u, totals.steps
    if value == math.inf:
        value = worst_value(totals)
    # Changes are measured relative to their own scales. Novelty and a large bonus only guide, so they count a tenth.
    moved = 0.1 * abs(novelty - state.novelty) / (novelty + state.novelty + 1e-9)
    if spread > 0:
        moved += abs(value - state.value) / spread + abs(bonus - state.bonus) / (spread + 10 * bonus)
    state.value, state.bonus, state.novelty = value, bonus, novelty
    e, occupancy, stay = state.incoming, 0.0, 0.0
    while e:
        edge = edges[e]
        source, u = divmod(edge.pair, len(row))
        pair, before = pairs[source, u], states[source]
        probability = edge.weight / pair.weight
        if source == x:
            stay += pair.chance * probability
        else:
            occupancy += before.occupancy * pair.chance * probability
            before.priority += moved * probability
            if before.priority > NEGLIGIBLE:
                promote(states, totals, source)
        e, work = edge.next_in, work + 1
    state.occupancy = (state.starts / max(1, totals.starts) + discount * occupancy) / (1 - discount * min(stay, 1.0))
    totals.credit -= work
