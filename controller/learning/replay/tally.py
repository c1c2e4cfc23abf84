"""What `replay` remembers: a count of every distinct transition, in linked lists over flat arrays.

States are numbered as they are first met, so memory follows what has been seen. State 0 stands for the end of the
task and has no actions; edge 0 ends a list.
"""

import math

import numpy as np

from qloop.controller.kernels.jit import kernel, lean
from qloop.controller.learning.bellman import Model
from qloop.controller.learning.entries import Record, Records, record_type

STATE = record_type(
    value="f8",  # the least cost to go on the observed model
    bonus="f8",  # the exploration bonus: the most that exploring from here is worth, less what it would cost
    novelty="f8",  # 1 / the trials of the least tried pair within reach, discounted by the way there
    occupancy="f8",  # discounted visits under the policies that may be best
    priority="f8",  # how far value, bonus and novelty may have moved since the last backup
    place="i4",  # in the queue, from 1; 0 if it is not there
    queue="i4",  # the state at this place in the queue
    incoming="i4",  # the first edge that ends here
    best="i4",  # the greedy action
    changed="i8",  # the step at which that last changed
    arrivals="i8",
    starts="i8",  # arrivals after a reset or a gap
    cell="i8",  # of the binned table
)
PAIR = record_type(
    weight="f8",  # the transitions counted, less what has been forgotten
    scatter="f8",  # the sum of squares of their costs about their edges' means
    limited="f4",  # the share of them that ended past a limit
    chance="f4",  # roughly, that this is the best action of its state
    rise="f4",  # evidence that the targets have risen of late, as a log likelihood ratio
    fall="f4",
    outgoing="i4",  # its first edge
    allowed="?",
    improving="?",  # its latest outcomes were surprisingly good, so it is tried again at once
)
EDGE = record_type(
    weight="f8",
    cost="f8",  # the mean
    pair="i4",  # state × actions + action
    target="i4",
    next_out="i4",
    next_in="i4",
)
TOTALS = record_type(
    discount="f8",
    low="f8",  # the least and greatest cost seen
    high="f8",
    credit="f8",  # work that sweeping may still do
    allowance="f8",  # steps that may still be spent roaming: seeking novelty, whatever the cost
    steps="i8",
    starts="i8",
    tried="i8",  # pairs
    limited="i8",  # transitions
    alarms="i8",  # times that a pair's old transitions were discounted
    states="i8",
    edges="i8",
    queued="i8",
    turn="i8",  # the state last backed up in rotation
    state="i8",  # the pair last applied, whose outcome is still to be seen
    action="i8",
    roaming="?",
)

SHIFT = 0.4  # standard deviations: the drift that the test is tuned to. It finds any of more than half this
HINT = 1.4  # the log likelihood ratio, about 4 to 1, at which a fall is followed up
ALARM = 13.0  # a steady pair raises one false alarm in about exp(ALARM) transitions
KEPT = 0.125  # of a pair's weight at each alarm


@lean
def count(states: Records, pairs: Records, edges: Records, totals: Record, cost: float, y: int, limited: bool) -> None:
    """Add a transition from the pair last applied to y. There must be room for one more edge."""
    pair = pairs[totals.state, totals.action]
    e = pair.outgoing
    while e and edges[e].target != y:
        e = edges[e].next_out
    if not e:
        e, totals.edges = totals.edges, totals.edges + 1
        edge = edges[e]
        edge.pair, edge.target, edge.cost = totals.state * pairs.shape[1] + totals.action, y, cost
        edge.next_out, edge.next_in = pair.outgoing, states[y].incoming
        pair.outgoing = states[y].incoming = e
    edge = edges[e]
    totals.steps += 1
    totals.tried += pair.weight == 0
    totals.limited += limited
    pair.weight += 1
    pair.limited += (limited - pair.limited) / pair.weight
    edge.weight += 1
    innovation = cost - edge.cost
    edge.cost += innovation / edge.weight
    pair.scatter += innovation * (cost - edge.cost)


@kernel
def observed_model(pairs: Records, edges: Records, discount: float, charge: float) -> Model:
    """The MDP that the counts describe. An action that is untried, or was never allowed, is ruled out."""
    flat, edges = pairs.reshape(-1), edges[1:]
    cost, weight = np.empty(len(flat)), np.empty(len(edges))
    first, target = np.zeros(len(flat) + 1, np.int64), np.empty(len(edges), np.int32)
    for i, pair in enumerate(flat):
        cost[i] = charge * pair.limited if pair.allowed and pair.weight else np.inf
    for edge in edges:  # a counting sort by pair
        first[edge.pair + 1] += 1
    first = np.cumsum(first)
    place = first.copy()
    for edge in edges:
        probability, e = edge.weight / flat[edge.pair].weight, place[edge.pair]
        target[e], weight[e], place[edge.pair] = edge.target, discount * probability, e + 1
        cost[edge.pair] += probability * edge.cost
    return Model(cost.reshape(pairs.shape), first, target, weight)


@lean
def watch_for_drift(pair: Record, edges: Records, totals: Record, z: float) -> None:
    """Discount a pair's transitions once fresh ones contradict them. z is the latest target, standardised.

    This is a CUSUM test each way. Whatever the distribution of a z with mean 0 and variance 1, each factor below
    has mean 1, so rare outcomes of a steady device do not pass for drift.
    """
    square, fair = (SHIFT * z) ** 2 / 2, 1 + SHIFT**2 / 2
    pair.rise = max(0.0, pair.rise + math.log((1 + SHIFT * z + square) / fair))
    pair.fall = max(0.0, pair.fall + math.log((1 - SHIFT * z + square) / fair))
    pair.improving = z < -1 and pair.fall > HINT
    if max(pair.rise, pair.fall) < ALARM:
        return
    totals.alarms += 1
    # Half the evidence stands, so that a true change is soon discounted again.
    pair.rise /= 2
    pair.fall /= 2
    kept = max(KEPT, 1 / pair.weight)
    pair.weight *= kept
    pair.scatter *= kept
    e = pair.outgoing
    while e:
        edges[e].weight *= kept
        e = edges[e].next_out
