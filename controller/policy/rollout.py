"""Q(x, u) = the cost along a short rollout of the twin + discounted V, from a table, where it ends.

The table is interpolated on simplices (Kuhn's triangulation), which takes d + 1 nodes in d dimensions, and not 2^d.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import Routine, compiled, run
from qloop.controller.kernels.reference import by_reference
from qloop.controller.model.twin import Twin
from qloop.controller.policy.decide import Choice
from qloop.controller.policy.grid import Ints
from qloop.controller.policy.trip import trip_names, trip_program
from qloop.controller.policy.value_table import ValueTable
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

FEW = 9  # actions: with more, trying every pair of them would take too long
HALVINGS = 3  # of the gap between levels, for an actuator with a range; the regulator does what is finer


@by_reference
class Rollout(NamedTuple):
    """A table as kernels take it."""

    period: Routine  # `trip_program`
    values: NDArray[np.float32]
    hold: int
    stake: float
    handover: float
    places: Ints  # by ruler: where it is in a trip
    low: Floats
    spacing: Floats
    nodes: Ints
    wraps: Ints
    actions: Floats  # the outputs of each
    slack: Floats  # by actuator: how far from a level its output may lie
    first_output: int  # where the outputs are in a trip
    origin: Floats  # the trip at which a rollout begins
    middle: Floats  # the rest is room to work in
    end: Floats
    shares: Floats  # by ruler
    strides: Ints
    corners: Ints  # of a simplex
    weights: Floats


def make_rollout(rig: Rig, twin: Twin, table: ValueTable) -> Rollout:
    names, rulers = trip_names(rig, twin), table.rulers
    origin = np.zeros(len(names))
    origin[-1] = 1.0
    return Rollout(
        compiled(trip_program(rig, twin, table)),
        np.require(table.values, np.float32, ["C", "W"]),
        table.hold,
        float(table.stake),
        float(table.handover),
        np.array([names.index(it.name) for it in rulers], np.int64),
        np.array([it.low for it in rulers], np.float64),
        np.array([it.spacing for it in rulers], np.float64),
        np.array([it.nodes for it in rulers], np.int64),
        np.array([it.wraps for it in rulers], np.int64),
        np.array(Actions(rig).values, np.float64),
        np.array([np.diff(it.levels).max() / 2 if it.range else 0.0 for it in rig.actuators.values()]),
        len(twin.point) - len(twin.actuators),
        origin,
        origin.copy(),
        origin.copy(),
        np.zeros(len(rulers)),
        np.zeros(len(rulers), np.int64),
        np.zeros(len(rulers) + 1, np.int64),
        np.zeros(len(rulers) + 1),
    )


@portable
def set_out(t: Rollout, point: Floats, setpoints: Floats) -> float:
    """Begin rollouts at this point of the twin. Returns V there."""
    _copy(point, t.origin)
    for j in range(len(t.slack)):
        t.origin[len(point) + j] = point[t.first_output + j]
    for s in range(len(setpoints)):
        t.origin[len(point) + len(t.slack) + s] = setpoints[s]
    return worth(t, t.origin)


@portable
def least_q(t: Rollout, c: Choice, allowed: NDArray[np.bool_]) -> int:
    """As `decide` does for the regulator: set the outputs, and return their action, or −1 if no Q is finite."""
    best, least, outputs = -1, math.inf, c.outputs
    for action in range(len(t.actions)):
        if allowed[action]:
            for j in range(len(outputs)):
                outputs[j] = t.actions[action, j]
            c.q[action] = q_factor(t, outputs) + c.correction[action]
            if c.q[action] < least:
                best, least = action, c.q[action]
    if best < 0:
        return best
    c.value[0] = least - c.correction[best]
    least = c.value[0]
    for action in range(len(t.actions)):
        c.q[action] -= least
    for j in range(len(outputs)):
        outputs[j] = t.actions[best, j]
    for j in range(len(outputs)):
        reach = t.slack[j]
        for _ in range(HALVINGS if reach > 0 else 0):
            reach /= 2
            centre = kept = outputs[j]
            for side in range(-1, 2, 2):
                outputs[j] = centre + side * reach
                if t.actions[0, j] < outputs[j] < t.actions[len(t.actions) - 1, j]:
                    q = q_factor(t, outputs)
                    if q < least:
                        kept, least = outputs[j], q
            outputs[j] = kept
    return best


@portable
def q_factor(t: Rollout, outputs: Floats) -> float:
    """These outputs for half a hold, and then the best action for a whole one, which is long enough to tell in V."""
    two = len(t.actions) <= FEW
    _copy(t.origin, t.middle)
    for j in range(len(outputs)):
        t.middle[t.first_output + j] = outputs[j]
    for _ in range((t.hold + 1) // 2 if two else t.hold):
        run(t.period, t.middle, t.middle)
    least = math.inf if two else worth(t, t.middle)
    for action in range(len(t.actions) if two else 0):
        follow(t, t.middle, action)
        least = min(least, worth(t, t.end))
    return least


@portable
def follow(t: Rollout, trip: Floats, action: int) -> None:
    """Leave in `end` where a trip gets to, with an action held."""
    _copy(trip, t.end)
    for j in range(len(t.slack)):
        t.end[t.first_output + j] = t.actions[action, j]
    for _ in range(t.hold):
        run(t.period, t.end, t.end)


@portable
def worth(t: Rollout, trip: Floats) -> float:
    """A trip's cost so far, and discounted V where it is."""
    value = t.stake * locate(t, trip)
    for k in range(len(t.corners)):
        value += t.weights[k] * t.values[t.corners[k]]
    return float(trip[len(trip) - 2] + trip[len(trip) - 1] * value)


@portable
def locate(t: Rollout, trip: Floats) -> float:
    """Set `corners` and `weights` to the simplex around a trip. Returns how many spacings it lies off the table."""
    outside, corner, stride = 0.0, 0, 1
    for d in range(len(t.nodes) - 1, -1, -1):
        nodes, place = t.nodes[d], (trip[t.places[d]] - t.low[d]) / t.spacing[d]
        if t.wraps[d]:
            place -= nodes * math.floor(place / nodes)
        within = min(place, nodes - 1 + t.wraps[d]) if place > 0 else 0.0  # NaN comes to 0, and so reads no stray node
        below = min(int(within), nodes - 2 + t.wraps[d])
        outside += abs(place - within)
        corner += below * stride
        t.shares[d], t.strides[d] = within - below, stride if below + 1 < nodes else -below * stride
        stride *= nodes
    left = 1.0
    for k in range(len(t.nodes)):  # walk to the opposite corner, along the largest shares first
        furthest = 0
        for d in range(len(t.nodes)):
            if t.shares[d] > t.shares[furthest]:
                furthest = d
        t.corners[k], t.weights[k] = corner, left - t.shares[furthest]
        corner += t.strides[furthest]
        left = t.shares[furthest]
        t.shares[furthest] = -1.0
    t.corners[len(t.nodes)], t.weights[len(t.nodes)] = corner, left
    return outside


@portable
def _copy(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] = source[i]
