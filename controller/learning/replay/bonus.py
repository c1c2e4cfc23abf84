"""What the counted transitions say of one state's actions: their Q, and their exploration bonus.

The bonus is the value of information: what one more trial of an action is worth, less what it costs over the best.
"""

import math

from qloop.controller.kernels.jit import lean
from qloop.controller.learning.bellman import sample_target
from qloop.controller.learning.binned import limit_charge
from qloop.controller.learning.entries import Record, Records, record_type

ESTIMATE = record_type(  # of one action
    q="f8",
    variance="f8",  # of the targets
    error="f8",  # the standard error of q
    stay="f8",  # the share of transitions that led straight back
    bonus="f8",
    novelty="f8",
)

# Every amount of cost below is a multiple of the spread of the costs or of the targets, so that neither their
# scale nor their origin matters.
BONUS_DISCOUNT = 0.97
NOVELTY_DISCOUNT = 0.99
UNTRIED_NOVELTY = 4.0  # that of a pair tried n times is 1/n
UNTRIED_BONUS = 10.0  # enough to draw the agent from far off
UNSEEN = 0.02  # a pair tried n times has this / n added, for a rare outcome that it may not have shown yet
POOLING = 25.0  # a pair's variance is shrunk towards its state's with the weight of so many trials
FUTURE = 0.8  # the steps that will gain by what is learned, as a share of those so far
TAIL = 2.5  # an action whose Q is √TAIL standard errors above the best has a quarter of its chance to be the best
UPSTREAM = 0.5  # added worth of trying the best action, since its Q also decides choices in earlier states
LEAST_OCCUPANCY = 0.02  # as a share of the mean: even a state that no good policy seems to visit counts for this


@lean
def worst_value(totals: Record) -> float:
    """What a state is taken to cost while nothing has been tried there."""
    worst: float = totals.high / (1 - totals.discount)
    return worst


@lean
def average(states: Records, pairs: Records, edges: Records, totals: Record, row: Records, x: int) -> int:
    """For each action tried in x, q ← the mean over its transitions of cost + discount · value of the next state.

    The bonus and novelty of the next states are averaged alike. Returns the work done.
    """
    origin, work = states[x].value, 0  # targets are taken from an origin near them, or their variance is all rounding
    charge = limit_charge(totals.high - totals.low, totals.discount)
    for u in range(len(row)):
        pair, it = pairs[x, u], row[u]
        mean = square = bonus = novelty = stay = 0.0
        e = pair.outgoing
        while e:
            edge = edges[e]
            after = states[edge.target]
            target = sample_target(edge.cost, totals.discount, after.value) - origin
            mean += edge.weight * target
            square += edge.weight * target * target
            bonus += edge.weight * after.bonus
            if edge.target == x:
                stay = edge.weight
            else:
                novelty += edge.weight * after.novelty
            e, work = edge.next_out, work + 1
        share = 1 / max(pair.weight, 1.0)
        it.q = origin + mean * share + charge * pair.limited if pair.weight else math.inf
        it.variance = max(0.0, (square + pair.scatter) * share - (mean * share) ** 2)
        it.stay, it.bonus = stay * share, BONUS_DISCOUNT * bonus * share
        it.novelty = max(share, NOVELTY_DISCOUNT * novelty * share / (1 - NOVELTY_DISCOUNT * it.stay))
    return work


@lean
def weigh_trials(states: Records, pairs: Records, totals: Record, row: Records, x: int) -> None:
    """After `average`, add to each bonus the worth of one more trial, and take off what it costs over the best.

    A trial is worth the standard error that it removes from a close choice, times the visits that will gain by it.
    So it is worth most where the policy goes often and two actions are hard to tell apart.
    """
    state, spread = states[x], totals.high - totals.low
    best, noise, trials = -1, 0.0, 0.0
    for u in range(len(row)):
        noise, trials = noise + row[u].variance * pairs[x, u].weight, trials + pairs[x, u].weight
        if pairs[x, u].allowed and pairs[x, u].weight and (best < 0 or row[u].q < row[best].q):
            best = u
    # An action that is still untried after many arrivals may be impossible, as when each ends an episode, so its
    # bonus fades.
    fading = 1 / max(1, state.arrivals - len(row))
    for u in range(len(row)):
        pair, it = pairs[x, u], row[u]
        pair.chance = it.error = 0.0
        if pair.weight:
            pooled = (it.variance * pair.weight + noise / trials * POOLING) / (pair.weight + POOLING)
            it.error = math.sqrt(pooled / pair.weight)
        elif x == totals.state and u == totals.action:  # it is being tried now
            it.bonus, it.novelty = -math.inf, 0.0
        else:
            it.bonus, it.novelty = UNTRIED_BONUS * spread * fading, UNTRIED_NOVELTY * fading
    if best < 0:
        return
    occupancy = state.occupancy * totals.states * (1 - totals.discount + totals.starts / (totals.steps + 1))
    visits_ahead = FUTURE * totals.steps / totals.tried * (occupancy + LEAST_OCCUPANCY)
    leader, rates, chances = row[best], 0.0, 1.0
    for u in range(len(row)):
        pair, it = pairs[x, u], row[u]
        if not pair.weight:
            continue
        gap, variance = it.q - leader.q, it.error**2 + leader.error**2
        it.bonus += UNSEEN * spread / pair.weight - gap
        if totals.limited and gap > limit_charge(spread, totals.discount) / 4:
            it.novelty = 0.0  # novelty is no reason to cross a limit
        if u != best and variance > 0:
            pair.chance = (variance * TAIL / (variance * TAIL + gap * gap)) ** 2
            rate = visits_ahead * pair.chance / math.sqrt(variance)
            it.bonus += rate * it.error**2 / pair.weight
            rates, chances = rates + rate, chances + pair.chance
    leader.bonus += (rates * leader.error + UPSTREAM * visits_ahead) * leader.error / pairs[x, best].weight
    pairs[x, best].chance = 1.0
    for u in range(len(row)):
        pairs[x, u].chance /= chances
