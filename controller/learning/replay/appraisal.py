"""What the counted transitions say of one state's actions: their Q, and what one more trial of each is worth."""

import math

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.binned import limit_charge
from qloop.controller.learning.entries import Record, Records, record_type

APPRAISAL = record_type(  # of one action
    q="f8",
    variance="f8",  # of the targets
    doubt="f8",  # the standard error of q
    stay="f8",  # the share of transitions that led straight back
    lure="f8",
    novelty="f8",
)

# Every amount of cost below is a multiple of the spread of the costs or of the targets, so that neither their
# scale nor their origin matters.
FORESIGHT = 0.97  # the discount on what later trials are worth
REACH = 0.99  # the discount on novelty
UNTRIED_NOVELTY = 4.0  # that of a pair tried n times is 1/n
UNTRIED_LURE = 10.0
SURPRISE = 0.02  # the worth of a trial for the outcome that has yet to be seen, times the trials so far
POOLING = 25.0  # trials' worth of its state's variance in that of a pair: a few alike outcomes prove little
CURIOSITY = 0.8
TAIL = 2.5  # squared standard errors behind at which a rival's chance is a quarter of the leader's
UPSTREAM = 0.5  # the leader's Q also settles contests in earlier states; it counts as this much of a rival
LEAST_FLOW = 0.02  # of the mean, for states that no good policy seems to visit


@kernel
def worst_value(totals: Record) -> float:
    """What a state is taken to cost while nothing has been tried there."""
    worst: float = totals.high / (1 - totals.discount)
    return worst


@kernel
def average(states: Records, pairs: Records, edges: Records, totals: Record, row: Records, x: int) -> int:
    """For each action tried in x, q ← the mean over its transitions of cost + discount · value of the next state.

    The lure and novelty of the next states are averaged alike. Returns the work done.
    """
    origin, work = states[x].value, 0
    charge = limit_charge(totals.high - totals.low, totals.discount)
    for u in range(len(row)):
        pair, it = pairs[x, u], row[u]
        mean = square = lure = novelty = stay = 0.0
        e = pair.outgoing
        while e:
            edge = edges[e]
            after = states[edge.target]
            target = edge.cost + totals.discount * after.value - origin
            mean += edge.weight * target
            square += edge.weight * target * target
            lure += edge.weight * after.lure
            if edge.target == x:
                stay = edge.weight
            else:
                novelty += edge.weight * after.novelty
            e, work = edge.next_out, work + 1
        share = 1 / max(pair.weight, 1.0)
        it.q = origin + mean * share + charge * pair.limited if pair.weight else math.inf
        it.variance = max(0.0, (square + pair.scatter) * share - (mean * share) ** 2)
        it.stay, it.lure = stay * share, FORESIGHT * lure * share
        it.novelty = max(share, REACH * novelty * share / (1 - REACH * it.stay))
    return work


@kernel
def weigh_trials(states: Records, pairs: Records, totals: Record, row: Records, x: int) -> None:
    """After `average`, add to each lure the worth of one more trial, and take off what it costs over the best.

    A trial is worth the error that it removes from a close contest, times the visits that will gain by it. So it
    is worth most where the policy goes often and two actions are hard to tell apart.
    """
    state, spread = states[x], totals.high - totals.low
    best, noise, trials = -1, 0.0, 0.0
    for u in range(len(row)):
        noise, trials = noise + row[u].variance * pairs[x, u].weight, trials + pairs[x, u].weight
        if pairs[x, u].allowed and pairs[x, u].weight and (best < 0 or row[u].q < row[best].q):
            best = u
    # An action that stays untried through many arrivals cannot be had: each may end an episode, say.
    fresh = 1 / max(1, state.arrivals - len(row))
    for u in range(len(row)):
        pair, it = pairs[x, u], row[u]
        pair.chance = it.doubt = 0.0
        if pair.weight:
            pooled = (it.variance * pair.weight + noise / trials * POOLING) / (pair.weight + POOLING)
            it.doubt = math.sqrt(pooled / pair.weight)
        elif x == totals.state and u == totals.action:  # it is being tried now
            it.lure, it.novelty = -math.inf, 0.0
        else:
            it.lure, it.novelty = UNTRIED_LURE * spread * fresh, UNTRIED_NOVELTY * fresh
    if best < 0:
        return
    flow = state.flow * totals.states * (1 - totals.discount + totals.starts / (totals.steps + 1))
    stake = CURIOSITY * totals.steps / totals.tried * (flow + LEAST_FLOW)
    leader, rivalry, chances = row[best], 0.0, 1.0
    for u in range(len(row)):
        pair, it = pairs[x, u], row[u]
        if not pair.weight:
            continue
        gap, error = it.q - leader.q, it.doubt**2 + leader.doubt**2
        it.lure += SURPRISE * spread / pair.weight - gap
        if totals.limited and gap > limit_charge(spread, totals.discount) / 4:
            it.novelty = 0.0  # novelty is no reason to cross a limit
        if u != best and error > 0:
            pair.chance = (error * TAIL / (error * TAIL + gap * gap)) ** 2
            rate = stake * pair.chance / math.sqrt(error)
            it.lure += rate * it.doubt**2 / pair.weight
            rivalry, chances = rivalry + rate, chances + pair.chance
    leader.lure += (rivalry * leader.doubt + UPSTREAM * stake) * leader.doubt / pairs[x, best].weight
    pairs[x, best].chance = 1.0
    for u in range(len(row)):
        pairs[x, u].chance /= chances
