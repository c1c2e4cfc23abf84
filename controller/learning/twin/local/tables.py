"""Q on a grid over the local twin's coordinates: one table to control with, one to explore with."""

from typing import Any

import numpy as np

from qloop.controller.learning.twin.local.model import LocalModel
from qloop.controller.learning.twin.solve import Transitions
from qloop.controller.policy.grid import locate
from qloop.controller.policy.qfunction import Axis, Table
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of
from qloop.controller.store.rows import Floats

DISCOUNT = 0.99
MOST_POINTS = 121  # on one axis
MOST_CELLS = 60_000
MOST_CORNERS = 4_000_000  # cells × actions × corners, which sets the time and memory of planning
SETPOINT_POINTS = 9
PATCHES = 150  # a state is known if a measured one lies in the same one of about this many patches


def grid_axes(rig: Rig, model: LocalModel) -> tuple[Axis, ...] | None:
    """Axes that are finest where the device has been. None if there are too many for a useful grid."""
    chart = model.chart
    moving = [name for name in rig.setpoints if len(set(rig.ends(name))) > 1]
    axes = [Axis(name, name, np.linspace(*rig.ends(name), SETPOINT_POINTS), True) for name in moving]
    dimensions = len(chart.span)
    cells = min(MOST_CELLS, MOST_CORNERS / Actions(rig).count / 2 ** (dimensions + len(axes)))
    points = min(MOST_POINTS, int((cells / SETPOINT_POINTS ** len(axes)) ** (1 / dimensions)))
    if points < 4:
        return None
    own = []
    for k, (name, expression) in enumerate(chart.expressions):
        sensor, seen = chart.sensors[k], np.concatenate([model.before[:, k], model.after[:, k]])
        low, high = chart.low[k], chart.high[k]
        if sensor and sensor.discrete and (sensor.states or len(sensor.values or ())) <= points:
            own.append(Axis(name, expression, np.array(sensor.values or np.arange(high + 1)), True))
            continue
        if not chart.wraps[k]:
            pad = chart.scale[k] / 4
            low, high = max(low, min(seen.min(), high) - pad), min(high, max(seen.max(), low) + pad)
        marks = np.linspace(low, high, 257)
        share = np.searchsorted(np.sort(seen), marks) / len(seen)
        density = (1.0 if points < 30 else 0.3) * (share - share[0]) + np.linspace(0, 1, len(marks))
        own.append(Axis(name, expression, np.interp(np.linspace(0, density[-1], points), density, marks), True))
    return (*own, *axes)


def solve_tables(rig: Rig, model: LocalModel, axes: tuple[Axis, ...]) -> tuple[Table, Floats]:
    """The greedy table, and Q for exploring, in which a state far from any measured one is as good as can be."""
    actions, dimensions = np.array(Actions(rig).values), len(model.chart.span)
    states = _product(axes[:dimensions])
    successors, cost, distance = model.step(states, actions[None])
    ends = model.ends_at(successors.reshape(-1, dimensions)).reshape(cost.shape)
    setpoints = _product(axes[dimensions:])
    per_state = len(setpoints)
    states, successors, cost, distance = (it.repeat(per_state, axis=0) for it in (states, successors, cost, distance))
    ends = ends.repeat(per_state, axis=0)
    setpoints = np.tile(setpoints, (len(states) // per_state, 1))
    given = {axis.name: setpoints[:, [k]] for k, axis in enumerate(axes[dimensions:])}
    rest = [*(given.get(name, rig.ends(name)[0]) for name in rig.setpoints), *actions.T]
    before: list[Any] = [*model.chart.readings(states).T[..., None], *rest]
    after: list[Any] = [*np.moveaxis(model.chart.readings(successors), 2, 0), *rest]

    def evaluate(expression: Expression, values: list[Any]) -> Floats:
        with np.errstate(all="ignore"):
            return np.broadcast_to(expression.vectorised(rig.names)(values), cost.shape).astype(np.float64)

    measured = model.targets[:, -1]
    if rig.cost_expression:
        cost = evaluate(rig.cost_expression, after)
        cost = np.where(np.isfinite(cost), cost, measured.max())
    if rig.episode and rig.episode.done:
        ends = ends | (evaluate(Expression(rig.episode.done), after) != 0)
    discount = DISCOUNT if rig.learning.discount is None else rig.learning.discount
    stake = (np.ptp(cost) + (np.abs(cost).max() if ends.any() or not np.ptp(cost) else 0.0)) or 1.0
    barred = np.zeros(cost.shape, np.bool_)
    for bound in bounds_of(rig):
        excess: Any = bound.excess(after[bound.index]) + bound.margin
        barred |= (excess > 0) & ((excess > bound.excess(before[bound.index]) + bound.margin) | (not bound.waits))
    for actuator in rig.actuators.values():
        if actuator.allow:
            barred |= evaluate(Expression(actuator.allow), before) == 0
    charged = cost + barred * stake / (1 - discount) ** 0.5
    onward = np.where(ends, 0.0, discount)

    features = np.concatenate([successors, np.repeat(setpoints[:, None], len(actions), axis=1)], axis=2)
    transitions = Transitions(axes, features)
    q = transitions.solve(charged, onward, 1e-5)
    may_end = rig.cost_expression is None or ends.any()
    hope = min(q.min(), 0.0) if may_end else q.min()
    unknown = (distance > 0.5 * PATCHES ** (-1 / dimensions))[:, None] & ~barred
    if np.ptp(q) <= 1e-3 * stake:  # nothing has made any difference yet, so anything new is worth finding
        hope -= stake / (1 - discount)
    curious = transitions.solve(np.where(unknown, hope, charged), np.where(unknown, 0.0, onward), 1e-5)
    curious = np.where(unknown.any(axis=1, keepdims=True), q, curious)  # once there, do what looks best
    _, _, visited = locate(axes[:dimensions], model.before)
    visits = np.repeat(np.bincount(visited, minlength=len(states) // per_state), per_state).astype(np.float64)
    return Table(axes, tuple(rig.actuators), q, None, visits), curious


def _product(axes: tuple[Axis, ...]) -> Floats:
    """Every cell's features, last axis fastest. No axes make one cell."""
    if not axes:
        return np.zeros((1, 0))
    return np.stack(np.meshgrid(*(axis.points for axis in axes), indexing="ij"), axis=-1).reshape(-1, len(axes))
