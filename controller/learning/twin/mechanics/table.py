"""V as a table, by Q-value iteration on a mechanism's twin."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.bellman import Model, value_iteration
from qloop.controller.learning.twin.mechanics.journey import SAMPLES, Journeys
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.rollout import Rollout, follow, locate, make_rollout
from qloop.controller.policy.value_table import Ruler, ValueTable
from qloop.controller.store.rows import Floats

PAIRS = 600_000  # of a node and an action, which set the time and the memory that a plan takes
SKETCH = 0.15  # of those, for a first table that only finds the ranges and where V bends
FEWEST_NODES, MOST_NODES = 5, 121  # on one ruler
SETPOINT_NODES = 9
STRAIGHTEST = 0.05  # of the sharpest bend: a sketch is too coarse to be believed about less
UNMOVED = 0.15  # spacings: a change in a transition that interpolation would blur anyway
STRIDE = 2.5  # spacings that a typical transition should cover on each ruler, or interpolation would blur what it does
FORESIGHT = 3  # periods: the least hold in a rollout onto a coarse table, whose errors hide what fewer would do
RUIN = 1000.0  # stakes: the most that one transition is charged
ROOM = 1.3  # times the fastest that the policy goes


def solve(journeys: Journeys) -> ValueTable:
    """Where there are too many rulers for all to be fine, a sketch shows which need to be."""
    rig, count = journeys.rig, 2 * journeys.joints
    ends = {name: rig.ends(name) for name in journeys.moving}
    given = [Ruler(it, low, (high - low) / (SETPOINT_NODES - 1), SETPOINT_NODES) for it, (low, high) in ends.items()]
    nodes = PAIRS / math.prod(len(it.levels) for it in rig.actuators.values()) / SETPOINT_NODES ** len(given)
    reach, bends = journeys.speeds, np.ones(count)
    if nodes >= MOST_NODES**count:
        return _iterate(journeys, (*_rulers(journeys, reach, bends, nodes), *given))
    sketch = _iterate(journeys, (*_rulers(journeys, reach, bends, SKETCH * nodes), *given))
    path = journeys.play_with(sketch).path
    reach = np.clip(ROOM * np.abs(path[:, count // 2 : count]).max(axis=0), reach / 2, 2 * reach)
    bends = _bends(sketch, make_rollout(rig, journeys.twin, sketch), path)[:count]
    bends[count // 2 :] *= (reach / journeys.speeds) ** 2
    table = _iterate(journeys, (*_rulers(journeys, reach, bends, nodes), *given))
    return replace(table, hold=max(table.hold, FORESIGHT))


def still_fits(journeys: Journeys, old: QFunction) -> bool:
    """Whether an earlier policy's table has the task of the new twin, and as good as the same transitions."""
    twin, table = journeys.twin, old.value
    if not table or not old.twin:
        return False
    if (old.twin.point, old.twin.done, table.cost) != (twin.point, twin.done, journeys.blank.cost):
        return False
    before, after = (_moves(journeys, make_rollout(journeys.rig, it, table)) for it in (old.twin, twin))
    return bool(np.quantile(np.abs(after - before).max(axis=1), 0.9) < UNMOVED)


def _rulers(journeys: Journeys, reach: Floats, bends: Floats, nodes: float) -> list[Ruler]:
    """Interpolation errs by V's bend times the spacing squared, so nodes go by the root of the bend.

    One node is at rest, at the goal, so that V can tell that staying there costs nothing.
    """
    shares = np.sqrt(np.maximum(bends, bends.max() * STRAIGHTEST) + 1e-300)
    counts = np.clip(shares * (nodes / shares.prod()) ** (1 / len(shares)), FEWEST_NODES, MOST_NODES).round()
    ends = [*journeys.ends, *((-it, it) for it in reach)]
    goal = [*journeys.goal[: len(reach)], *0 * reach]
    rulers = []
    for d, state in enumerate(journeys.twin.states[: len(ends)]):
        (low, high), count, at = ends[d], int(counts[d]), goal[d]
        if state.turn:
            rulers.append(Ruler(state.name, float(at), state.turn / count, count, wraps=True))
            continue
        spacing, at = float(high - low) / (count - count % 2), np.clip(at, low, high)
        below, above = (math.ceil(it / spacing - 1e-6) for it in (at - low, high - at))
        rulers.append(Ruler(state.name, float(at - below * spacing), spacing, below + above + 1))
    return rulers


def _bends(table: ValueTable, rollout: Rollout, path: Floats) -> Floats:
    """By ruler: V's mean second derivative along a path, with the ruler's length as the unit."""
    values, visited = table.values.reshape(rollout.nodes), []
    for trip in path:
        locate(rollout, trip)
        visited += rollout.corners.tolist()
    bends = []
    for d, ruler in enumerate(table.rulers):
        bend = correlate1d(values, [1, -2, 1], axis=d, mode="wrap" if ruler.wraps else "nearest")
        bends.append(np.abs(bend.ravel()[visited]).mean() * ruler.nodes**2)
    return np.array(bends, np.float64)


def _iterate(journeys: Journeys, rulers: tuple[Ruler, ...]) -> ValueTable:
    rig, twin, size = journeys.rig, journeys.twin, math.prod(it.nodes for it in rulers)
    table = replace(journeys.blank, rulers=rulers)
    table = replace(table, hold=_hold(journeys, make_rollout(rig, twin, table)))
    rollout = make_rollout(rig, twin, table)
    rollout.origin[:] = journeys.goal
    pairs, corners = size * len(rollout.actions), len(rulers) + 1
    first = np.arange(0, pairs * corners + 1, corners, dtype=np.int32)
    cost, target, weight = np.empty(pairs), np.empty(first[-1], np.int32), np.empty(first[-1], np.float32)
    _transitions(rollout, journeys.drives, cost, target, weight)
    model, values = Model(cost.reshape(size, -1), first, target, weight), np.zeros(size)
    sweeps = math.ceil(journeys.horizon / table.hold)
    value_iteration(model, values, np.empty_like(model.cost), table.discount**table.hold, 0.0, sweeps)
    return replace(table, values=values.astype(np.float32))


def _hold(journeys: Journeys, rollout: Rollout) -> int:
    moved = np.nanmedian(np.abs(_moves(journeys, rollout))[:, : 2 * journeys.joints], axis=0).mean()
    return int(np.clip(round(STRIDE / (np.nan_to_num(moved) + 1e-9)), 1, journeys.horizon / 10))


def _moves(journeys: Journeys, rollout: Rollout) -> Floats:
    """By ruler, the spacings covered in a hold. The states and actions are random, but the same each time."""
    random, moves = np.random.default_rng(0), []
    for _ in range(SAMPLES):
        trip = journeys.goal.copy()
        trip[rollout.places] = rollout.low + rollout.spacing * (rollout.nodes - 1) * random.random(len(rollout.low))
        action = int(random.integers(len(rollout.actions)))
        trip[journeys.drives] = rollout.actions[action, : len(journeys.drives)]
        follow(rollout, trip, action)
        moves.append((rollout.end - trip)[rollout.places] / rollout.spacing)
    return np.array(moves)


@kernel
def _transitions(
    t: Rollout, drives: NDArray[np.int64], cost: Floats, target: NDArray[np.int32], weight: NDArray[np.float32]
) -> None:
    """From every node, hold every action. Lagging actuators, whose states are `drives`, are taken to have caught up."""
    trip, actions, corners = t.origin, len(t.actions), len(t.corners)
    for pair in range(len(cost)):
        node, action = divmod(pair, actions)
        for d in range(len(t.nodes) - 1, -1, -1):
            node, index = divmod(node, t.nodes[d])
            trip[t.places[d]] = t.low[d] + index * t.spacing[d]
        for j in range(len(t.slack)):
            trip[t.first_output + len(t.slack) + j] = t.actions[action, j]  # a change is not charged for
        for j in range(len(drives)):
            trip[drives[j]] = t.actions[action, j]
        follow(t, trip, action)
        total = t.end[-2] + t.end[-1] * t.stake * locate(t, t.end)
        lost = not total < RUIN * t.stake  # the twin has run away
        cost[pair] = RUIN * t.stake if lost else total
        for k in range(corners):
            target[pair * corners + k] = t.corners[k]
            weight[pair * corners + k] = 0.0 if lost else t.end[-1] * t.weights[k]
