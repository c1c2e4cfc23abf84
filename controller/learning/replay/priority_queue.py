"""The queue of prioritized sweeping: a binary heap of states, the highest priority first."""

from qloop.controller.kernels.jit import lean
from qloop.controller.learning.entries import Record, Records


@lean
def promote(states: Records, totals: Record, x: int) -> None:
    """Put x in the queue, or move it up now that its priority has grown."""
    place = states[x].place
    if not place:
        totals.queued += 1
        place = totals.queued
    while place > 1 and states[states[place // 2].queue].priority < states[x].priority:
        above = states[place // 2].queue
        states[place].queue, states[above].place = above, place
        place //= 2
    states[place].queue, states[x].place = x, place


@lean
def pop(states: Records, totals: Record) -> int:
    first: int = states[1].queue
    x, place = states[totals.queued].queue, 1
    totals.queued -= 1
    while 2 * place <= totals.queued:
        child = 2 * place
        if child < totals.queued and states[states[child + 1].queue].priority > states[states[child].queue].priority:
            child += 1
        below = states[child].queue
        if states[below].priority <= states[x].priority:
            break
        states[place].queue, states[below].place = below, place
        place = child
    states[place].queue, states[x].place = x, place
    states[first].place, states[first].priority = 0, 0.0
    return first
