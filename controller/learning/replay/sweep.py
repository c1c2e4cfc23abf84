"""One step of `replay`: choosing an action, and prioritized sweeping over the counted transitions."""

import math

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.binned import Bools
from qloop.controller.learning.entries import Record, Records
from qloop.controller.learning.replay.appraisal import average, weigh_trials, worst_value
from qloop.controller.learning.replay.priority_queue import pop, promote
from qloop.controller.learning.replay.tally import count, watch_for_drift
from qloop.controller.store.rows import LIMITED, LINKED, TERMINAL, TRUNCATED

NEGLIGIBLE = 1e-3  # a change of value, relative to the spread of the costs
OPTIMISM = 0.7  # standard errors in an action's favour
QUOTA = 1.5  # roaming seeks any pair with fewer trials than this times the root of the mean
EARLY_QUOTA = 1 / 6  # or, while that is less, this times the mean
OUTING = 100.0  # steps of roaming at a time, to begin with
FIND = 20.0  # more steps for each pair that it tries for the first time


@kernel
def choose(
    states: Records, pairs: Records, edges: Records, boxed: Records, row: Records, x: int, allowed: Bools, die: float
) -> int:
    """An untried action if there is one; else that with the greatest lure or, while roaming, the greatest novelty.

    The lure rests on the costs seen so far. Roaming pays them no heed, so it finds a prize of any size however
    far off. Its share of the steps dwindles, but never to nothing.
    """
    totals = boxed[0]
    spread, root = totals.high - totals.low, math.sqrt((totals.steps + 1) / (totals.tried + 1))
    outing = OUTING + math.sqrt(totals.steps)
    totals.leave = min(totals.leave + min(0.5, math.sqrt((totals.tried + OUTING) / (totals.steps + 1))), outing)
    totals.roaming = totals.leave >= (0 if totals.roaming else outing)
    roam = totals.roaming and states[x].novelty * root * min(QUOTA, EARLY_QUOTA * root) > 1
    totals.leave -= roam
    roam = roam or spread == 0
    average(states, pairs, edges, totals, row, x)
    weigh_trials(states, pairs, totals, row, x)
    chosen, most, ties, close = 0, -math.inf, 0, 1e-9 if roam else 1e-7 * spread
    for u in range(len(row)):
        if not allowed[u]:
            continue
        score = row[u].novelty if roam else row[u].lure + OPTIMISM * row[u].doubt
        if (not pairs[x, u].weight or pairs[x, u].improving) and row[u].novelty:
            score = math.inf
        if not ties or score > most + close:
            chosen, most, ties = u, score, 1
        elif score >= most - close:  # one die serves to pick evenly among all that tie
            ties += 1
            die *= ties
            chosen, die = (u, die) if die < 1 else (chosen, (die - 1) / (ties - 1))
    if roam and not pairs[x, chosen].weight:
        totals.leave += FIND
    return chosen


@kernel
def learn(
    states: Records,
    pairs: Records,
    edges: Records,
    boxed: Records,
    row: Records,
    y: int,
    action: int,
    cost: float,
    flags: int,
    income: float,
    burst: float,
) -> int:
    """Count the transition to y, await that of `action`, and sweep. Returns the number of edges.

    Sweeping earns `income` at each step and may save up to `burst`.
    """
    totals = boxed[0]
    x, u = totals.state, totals.action
    linked = flags & LINKED != 0 and x != 0
    if linked:
        if not totals.steps:
            totals.low = totals.high = cost
            for z in range(1, totals.states):
                states[z].value = worst_value(totals)
        ending = 0.0 if flags & TERMINAL else cost  # once the task has ended, every step is free
        totals.low, totals.high = min(totals.low, cost, ending), max(totals.high, cost, ending)
        count(states, pairs, edges, totals, cost, y, flags & LIMITED != 0)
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
            states[0].lure += (states[y].lure - states[0].lure) / 2  # exploring goes on after a reset
    if x:
        target = cost + totals.discount * states[y].value
        back_up(states, pairs, edges, totals, row, x)
        pairs[x, u].improving = False
        deviation = math.sqrt(row[u].variance)
        if linked and not pairs[x, u].limited and deviation > 1e-6 * (totals.high - totals.low):
            watch_for_drift(pairs[x, u], edges, totals, (target - row[u].q) / deviation)
    if totals.states > 1:  # one state in turn, to take up what is too slight or too slow to make any urgent
        totals.turn = totals.turn % (totals.states - 1) + 1
        back_up(states, pairs, edges, totals, row, totals.turn)
    while totals.queued and totals.credit > 0:
        back_up(states, pairs, edges, totals, row, pop(states, totals))
    size: int = totals.edges
    return size


@kernel
def back_up(states: Records, pairs: Records, edges: Records, totals: Record, row: Records, x: int) -> None:
    """Bring state x up to date, and make those that lead to it as urgent as its change warrants."""
    state, discount, spread = states[x], totals.discount, totals.high - totals.low
    work = 8 + 4 * len(row) + average(states, pairs, edges, totals, row, x)
    weigh_trials(states, pairs, totals, row, x)
    value, lure, novelty = math.inf, 0.0, 0.0
    for u in range(len(row)):
        it = row[u]
        if pairs[x, u].allowed:
            # A transition from x to x would need the same backup again and again. This is where that would end.
            again = (it.q - state.value) * discount * it.stay / (1 - discount * it.stay) if it.stay else 0.0
            value, lure, novelty = min(value, it.q + again), max(lure, it.lure), max(novelty, it.novelty)
            if it.q < row[state.best].q - NEGLIGIBLE * spread:
                state.best, state.changed = u, totals.steps
    if value == math.inf:
        value = worst_value(totals)
    moved = 0.1 * abs(novelty - state.novelty) / (novelty + state.novelty + 1e-9)
    if spread > 0:
        moved += abs(value - state.value) / spread + abs(lure - state.lure) / (spread + 10 * lure)
    state.value, state.lure, state.novelty = value, lure, novelty
    e, flow, stay = state.incoming, 0.0, 0.0
    while e:
        edge = edges[e]
        source, u = divmod(edge.pair, len(row))
        pair, before = pairs[source, u], states[source]
        probability = edge.weight / pair.weight
        if source == x:
            stay += pair.chance * probability
        else:
            flow += before.flow * pair.chance * probability
            before.urgency += moved * probability
            if before.urgency > NEGLIGIBLE:
                promote(states, totals, source)
        e, work = edge.next_in, work + 1
    state.flow = (state.starts / max(1, totals.starts) + discount * flow) / (1 - discount * min(stay, 1.0))
    totals.credit -= work
