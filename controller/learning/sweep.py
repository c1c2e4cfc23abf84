"""Planning and choosing on the observed model."""

import math

from qloop.controller.learning.binned import limit_charge
from qloop.controller.learning.jit import kernel
from qloop.controller.learning.tally import Record, Records, count, watch_for_drift
from qloop.controller.learning.urgency import pop, promote

REACH = 0.99
UNTRIED = 4.0


@kernel
def worst_value(totals: Record) -> float:
    worst: float = totals.high / (1 - totals.discount)
    return worst


@kernel
def targets(states: Records, edges: Records, pair: Record, x: int, discount: float):
    origin = states[x].value
    mean = square = hope = novelty = stay = 0.0
    e, work = pair.outgoing, 0
    while e:
        edge = edges[e]
        after = states[edge.target]
        target = edge.cost + discount * after.value - origin
        mean += edge.weight * target
        square += edge.weight * target * target
        hope += edge.weight * (edge.cost + discount * after.hope)
        if edge.target == x:
            stay = edge.weight
        else:
            novelty += edge.weight * after.novelty
        e, work = edge.next_out, work + 1
    share = 1 / pair.weight
    mean *= share
    variance = max(0.0, (square + pair.scatter) * share - mean * mean)
    return origin + mean, variance, hope * share, novelty * share, stay * share, work


@kernel
def appraise(states: Records, pairs: Records, edges: Records, totals: Record, x: int, u: int):
    pair, state, discount, spread = pairs[x, u], states[x], totals.discount, totals.high - totals.low
    if pair.weight == 0:
        if x == totals.state and u == totals.action:
            return math.inf, math.inf, 0.0, 1
        fade = 1 / max(1, state.arrivals - pairs.shape[1])
        worst = worst_value(totals)
        return math.inf, worst + fade * (totals.least - totals.p[2] * spread - worst), UNTRIED * fade, 1
    q, variance, hope, novelty, stay, work = targets(states, edges, pair, x, discount)
    charge = limit_charge(spread, discount) if totals.limited else 0.0
    share = 1 / pair.weight
    q += charge * pair.limited * share
    hope += charge * pair.limited * share
    hope -= totals.p[0] * math.sqrt(variance * share) + totals.p[1] * spread * share
    novelty = max(share, REACH * novelty / (1 - REACH * stay))
    if charge and q > state.value + charge / 4:
        novelty = 0.0
    if stay:
        again = discount * stay / (1 - discount * stay)
        q += again * (q - state.value)
        hope += again * (hope - state.hope)
    return q, hope, novelty, work + 2


@kernel
def back_up(states: Records, pairs: Records, edges: Records, totals: Record, x: int) -> None:
    state, spread = states[x], totals.high - totals.low
    value = hope = held = math.inf
    novelty, best, work = 0.0, 0, 8
    for u in range(pairs.shape[1]):
        if pairs[x, u].allowed:
            q, hoped, novel, effort = appraise(states, pairs, edges, totals, x, u)
            if q < value:
                value, best = q, u
            if u == state.best:
                held = q
            hope, novelty, work = min(hope, hoped), max(novelty, novel), work + effort
    if held > value + totals.p[3] * spread:
        state.best, state.changed = best, totals.steps
    if value == math.inf:
        value = worst_value(totals)
    hope = min(hope, value)
    moved = abs(novelty - state.novelty) / (novelty + state.novelty + 1e-9) * totals.p[7]
    if spread > 0:
        moved += max(abs(value - state.value), abs(hope - state.hope)) / spread
    state.value, state.hope, state.novelty = value, hope, novelty
    e = state.incoming if moved else 0
    while e:
        edge = edges[e]
        if edge.source != x:
            before = states[edge.source]
            before.urgency += moved * edge.weight / pairs[edge.source, edge.action].weight
            if before.urgency > totals.p[3]:
                promote(states, totals, edge.source)
        e, work = edge.next_in, work + 1
    totals.credit -= work


@kernel
def learn(
    states: Records,
    pairs: Records,
    edges: Records,
    totals: Record,
    linked: bool,
    cost: float,
    limited: bool,
    y: int,
    action: int,
    income: float,
    burst: float,
) -> int:
    x, u = totals.state, totals.action
    if linked and x:
        if not totals.steps:
            totals.low = totals.high = cost
            totals.least = totals.least_so_far = cost / (1 - totals.discount)
            for z in range(1, totals.states):
                states[z].value = states[z].hope = totals.least
        totals.low, totals.high = min(totals.low, cost), max(totals.high, cost)
        if not y:
            totals.low, totals.high = min(totals.low, 0.0), max(totals.high, 0.0)
        count(states, pairs, edges, totals, cost, y, limited)
    totals.state, totals.action = (y, action) if action >= 0 else (0, 0)
    totals.credit = min(totals.credit + income, burst)
    if y:
        states[y].arrivals += 1
        back_up(states, pairs, edges, totals, y)
    if linked and x:
        mean, variance, _, _, _, _ = targets(states, edges, pairs[x, u], x, totals.discount)
        if variance > (1e-6 * (totals.high - totals.low)) ** 2:
            z = (cost + totals.discount * states[y].value - mean) / math.sqrt(variance)
            watch_for_drift(pairs[x, u], edges, totals, z)
    if x:
        back_up(states, pairs, edges, totals, x)
    if totals.states > 1:
        totals.turn += 1
        if totals.turn >= totals.states:
            totals.turn, totals.least, totals.least_so_far = 1, totals.least_so_far, math.inf
        back_up(states, pairs, edges, totals, totals.turn)
        totals.least_so_far = min(totals.least_so_far, states[totals.turn].value)
    while totals.queued and totals.credit > 0:
        back_up(states, pairs, edges, totals, pop(states, totals))
    return totals.edges


@kernel
def choose(states: Records, pairs: Records, edges: Records, totals: Record, x: int, allowed, die: float) -> int:
    spread = totals.high - totals.low
    visits = (totals.steps + 1) / (totals.tried + 1)
    totals.roaming = min(totals.roaming + min(0.5, totals.p[5] / math.sqrt(visits)), totals.p[6])
    if totals.roaming >= totals.p[6]:
        totals.roams = True
    elif totals.roaming < 0:
        totals.roams = False
    roam = totals.roams and states[x].novelty * totals.p[4] * math.sqrt(visits) > 1
    totals.roaming -= roam
    roam = roam or spread == 0
    best, least, ties = 0, math.inf, 0
    close = 1e-9 if roam else 1e-7 * spread
    for u in range(len(allowed)):
        if allowed[u]:
            _, hope, novelty, _ = appraise(states, pairs, edges, totals, x, u)
            score = -novelty if roam else min(hope, 1e300)
            if pairs[x, u].weight == 0 and novelty:
                score = -1e300
            if score < least - close:
                best, least, ties = u, score, 1
            elif score <= least + close:
                ties += 1
                die *= ties
                if die < 1:
                    best = u
                else:
                    die = (die - 1) / (ties - 1)
    return best
