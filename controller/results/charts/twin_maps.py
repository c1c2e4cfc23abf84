"""Maps of a policy that looks ahead on a twin. It has no table to draw, so it is asked what it would do."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.program import Program
from qloop.controller.learning.twin.rest import rest_point
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.riccati import begin
from qloop.controller.results.charts.figure import Figure, label
from qloop.controller.results.charts.heatmap import (
    MOST_ACTUATORS,
    Side,
    even_side,
    feature_label,
    policy_map,
    uneven_side,
)
from qloop.controller.results.charts.mechanism import joints_of
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, Floats, Log

SIDE = 21  # cells along a map: odd, so that one is in the middle
ROUNDS = 3  # of the regulator's iteration, which in control would carry on from the tick before
FINEST, WIDEST = 1 / 2000, 1 / 10  # of a sensor's range: the errors that are tried


class Plane(NamedTuple):
    x: Side
    y: Side
    situation: Callable[[int, int], tuple[Floats, Floats]]  # the twin's point and the setpoints, by column and row
    caption: str


def twin_maps(rig: Rig, function: QFunction, log: Log | None) -> list[Figure]:
    """One for each actuator. The ends of `log` bound the sides, where it has moved along them."""
    agent, everything = Lookahead(rig, function), Actions(rig).all
    assert function.twin
    log = None if log is None else Log(rig, log.data[~log.marked(FALSE_READING)])
    plane = _mechanism(rig, agent) if function.twin.form == "mechanics" else _process(rig, agent, log)

    def ask(point: Floats, setpoints: Floats) -> tuple[float, ...]:
        agent.foresee(lambda periods: np.tile(setpoints, (len(periods), 1)))
        agent.riccati.origin[:] = point
        begin(agent.riccati)
        return [agent.best(everything) for _ in range(ROUNDS)][-1]

    columns, rows = range(len(plane.x.places)), range(len(plane.y.places))
    outputs = np.array([[ask(*plane.situation(column, row)) for column in columns] for row in rows])
    return [
        policy_map(rig, name, plane.caption, plane.x, plane.y, outputs[..., j])
        for j, name in enumerate(list(rig.actuators)[:MOST_ACTUATORS])
    ]


def _mechanism(rig: Rig, agent: Lookahead) -> Plane:
    """The phase plane of one joint: one that turns, if any does."""
    twin, regulator = agent.function.twin, agent.function.regulator
    assert twin and regulator
    joints, rest = joints_of(rig, twin), np.array(regulator.rest)
    joint = max(joints, key=lambda it: bool(it.turn))
    half = joint.turn / 2
    places = np.linspace(*((rest[joint.position] - half, rest[joint.position] + half) if half else joint.ends), SIDE)
    speeds = np.linspace(-1, 1, SIDE) * twin.states[joint.speed].scale  # of a period

    def situation(column: int, row: int) -> tuple[Floats, Floats]:
        point = rest.copy()
        point[[joint.position, joint.speed]] = places[column], speeds[row]
        return point, np.array(regulator.setpoints)

    unit, period = (f"{joint.unit} a step", 1.0) if rig.timeless else (f"{joint.unit or 1}/s", rig.period)
    x = even_side(f"{joint.name} ({joint.unit})" if joint.unit else joint.name, places)
    y = even_side(f"speed of {joint.name} ({unit.strip()})", speeds / period)
    others = "".join(f", with {it.name} at rest at its goal" for it in joints if it != joint)
    return Plane(x, y, situation, f"The output chosen at each position and speed{others}.")


def _process(rig: Rig, agent: Lookahead, log: Log | None) -> Plane:
    """Along, the error or else the reading. Up, a price, a measured input, or else the reading or the last output."""
    twin, regulator = agent.function.twin, agent.function.regulator
    assert twin and regulator
    rest, usual, n = np.array(regulator.rest), np.array(regulator.setpoints), len(twin.states)
    name = next(it for it in (*rig.tracked, *rig.bands, *twin.readings) if it in twin.readings)
    sensor, goal, setpoints = rig.sensors[name], rig.tracked.get(name), list(rig.setpoints)
    free = [it for it in setpoints if not rig.follower(it) and np.ptp(rig.ends(it))]
    used = _named(twin.step)
    up = next(iter([*free, *(it for it in twin.inputs if it in used)]), name if isinstance(goal, str) else None)
    up = up or twin.actuators[0]
    heights = _seen(rig, log, goal if up == name and isinstance(goal, str) else up)
    if goal is None:
        low, high = np.clip(rig.bands.get(name, sensor.ends), *sensor.ends)
        across = np.clip(np.linspace(1.3 * low - 0.3 * high, 1.3 * high - 0.3 * low, SIDE), *sensor.ends)
        x = even_side(label(rig, name), across := np.unique(across))
    else:
        side = np.geomspace(FINEST * sensor.span, WIDEST * sensor.span, SIDE // 2)
        across, marks = np.r_[-side[::-1], 0, side], np.arange(SIDE, dtype=np.float64)
        x = uneven_side(
            feature_label(rig, f"{name} - {goal if isinstance(goal, str) else f'{goal:g}'}"), marks, marks, across
        )
    aims = {
        twin.sensors.index(it): usual[setpoints.index(to)] if isinstance(to, str) else to
        for it, to in rig.tracked.items()
        if it in twin.readings
    }
    column_of = twin.sensors.index(name)

    @cache
    def steady(reading: float, measured: float | None) -> Floats:
        point = rest.copy()
        if measured is not None:
            point[n + twin.sensors.index(up)] = measured
        return rest_point(rig, twin, agent.estimator, point, aims | {column_of: reading})

    def situation(column: int, row: int) -> tuple[Floats, Floats]:
        told, height = usual.copy(), float(heights[row])
        if isinstance(goal, str):  # the device stays where it is, and the setpoint moves
            reading = height if up == name else aims[column_of]
            told[setpoints.index(goal)] = reading - across[column]
        else:
            reading = (goal or 0.0) + across[column]
        point = steady(reading, height if up in twin.inputs else None).copy()
        if up in rig.setpoints:
            told[setpoints.index(up)] = height
        elif up in rig.actuators:
            point[twin.point.index(up)] = height
        return point, told

    y = even_side(f"last {label(rig, up)}" if up in rig.actuators else label(rig, up), heights)
    held = " and the setpoints are not about to change" if setpoints else ""
    return Plane(x, y, situation, f"The output chosen when the device has been steady{held}.")


def _named(program: Program) -> set[str]:
    texts = [*(text for _, text in program.steps), *program.outputs]
    return {name for text in texts for name in Expression(text).names}


def _seen(rig: Rig, log: Log | None, name: str) -> Floats:
    """Values of a signal to try: all that it has, or some over the part of its range that the log has been in."""
    listed = rig.sensors[name].values if name in rig.sensors else None
    if name in rig.actuators and not rig.actuators[name].range:
        listed = rig.actuators[name].levels
    if listed and len(listed) <= SIDE:
        return np.array(listed)
    known = np.empty(0) if log is None or name in rig.actuators else log.column(name)
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if len(known) and np.ptp(known) else rig.ends(name)
    return np.unique(np.linspace(low, high, SIDE // 2))
