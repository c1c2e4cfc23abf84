"""Maps of a policy that looks ahead on a twin. It has no table to draw, so it is asked what it would do."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from qloop.controller.learning.twin.rest import rest_point
from qloop.controller.model.twin import Twin
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.riccati import begin
from qloop.controller.policy.setpoints import Setpoints
from qloop.controller.results.charts.figure import Figure, label, time_scale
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
MOMENTS = 24  # in a round of a schedule: the hours of a day
ROUNDS = 3  # of the regulator's iteration, which in control would carry on from the tick before
FINEST, WIDEST = 1 / 2000, 1 / 10  # of a sensor's range: the errors that are tried
BEYOND = 0.3  # of a band's width, that is shown on either side of it


class Plane(NamedTuple):
    x: Side
    y: Side
    situation: Callable[[int, int], tuple[Floats, Floats]]  # by column and row: a point, and each stage's setpoints
    caption: str


def twin_maps(rig: Rig, function: QFunction, log: Log | None) -> list[Figure]:
    """One for each actuator. `log` shows what part of a signal's range matters."""
    agent, everything, twin, regulator = Lookahead(rig, function), Actions(rig).all, function.twin, function.regulator
    assert twin and regulator
    plane = _mechanism(rig, twin, regulator) if twin.form == "mechanics" else _process(rig, twin, regulator, agent, log)

    def ask(point: Floats, setpoints: Floats) -> tuple[float, ...]:
        agent.foresee(lambda periods: setpoints)
        agent.riccati.origin[:] = point
        begin(agent.riccati)
        return [agent.best(everything) for _ in range(ROUNDS)][-1]

    columns, rows = range(len(plane.x.places)), range(len(plane.y.places))
    outputs = np.array([[ask(*plane.situation(column, row)) for column in columns] for row in rows])
    return [
        policy_map(rig, name, plane.caption, plane.x, plane.y, outputs[..., j])
        for j, name in enumerate(list(rig.actuators)[:MOST_ACTUATORS])
    ]


def _mechanism(rig: Rig, twin: Twin, regulator: Regulator) -> Plane:
    """The phase plane of one joint: one that turns, if any does."""
    joints, rest = joints_of(rig, twin), np.array(regulator.rest)
    joint = max(joints, key=lambda it: bool(it.turn))
    half, goal = joint.turn / 2, rest[joint.position]
    places = np.linspace(goal - half, goal + half, SIDE) if half else np.linspace(*joint.ends, SIDE)
    speeds = np.linspace(-1, 1, SIDE) * twin.states[joint.speed].scale  # in a period

    def situation(column: int, row: int) -> tuple[Floats, Floats]:
        point = rest.copy()
        point[[joint.position, joint.speed]] = places[column], speeds[row]
        return point, np.array(regulator.setpoints)

    unit, period = (f"{joint.unit} a step".strip(), 1.0) if rig.timeless else (f"{joint.unit or 1}/s", rig.period)
    x = even_side(f"{joint.name} ({joint.unit})" if joint.unit else joint.name, places)
    others = "".join(f", with {it.name} at rest at its goal" for it in joints if it != joint)
    caption = f"The output chosen at each position and speed{others}."
    return Plane(x, even_side(f"speed ({unit})", speeds / period), situation, caption)


def _process(rig: Rig, twin: Twin, regulator: Regulator, agent: Lookahead, log: Log | None) -> Plane:
    """The first sensor that is held, against whatever else most bears on the choice."""
    usual = dict(zip(rig.setpoints, regulator.setpoints, strict=True))
    aims = {it: usual[to] if isinstance(to, str) else to for it, to in rig.tracked.items() if it in twin.readings}
    name = next(it for it in (*rig.tracked, *rig.bands, *twin.readings) if it in twin.readings)
    goal, up = rig.tracked.get(name), _second(rig, twin, name)
    x, across = _across(rig, name)
    caption = f"The output chosen when the device has been steady{' and no setpoint is about to change' * bool(usual)}."
    table = rig.setpoints[up].timetable if up in rig.setpoints else None
    if (cycle := table and table.repeat) and table:
        heights, outlook = np.arange(MOMENTS) * cycle / MOMENTS, Setpoints(rig, 0).ahead
        size, title = time_scale(rig, cycle)
        y = even_side(title.replace("device time", "time of day" if table.kind == "daily" else "time"), heights / size)
        caption = f"The output chosen when the device has been steady, at each moment in a round of {up}."
    else:
        heights = _seen(rig, log, goal if up == name and isinstance(goal, str) else up)
        y = even_side(f"last {label(rig, up)}" if up in rig.actuators else label(rig, up), heights)

    @cache
    def steady(reading: float, measured: float | None) -> Floats:
        point = np.array(regulator.rest)
        if measured is not None:
            point[twin.point.index(up)] = measured
        wanted = {twin.sensors.index(it): aim for it, aim in (aims | {name: reading}).items()}
        return rest_point(rig, twin, agent.estimator, point, wanted)

    def situation(column: int, row: int) -> tuple[Floats, Floats]:
        told, height = np.tile(regulator.setpoints, (len(agent.periods), 1)), float(heights[row])
        if isinstance(goal, str):  # the device stays where it is, and the setpoint moves
            reading = height if up == name else aims[name]
            told[:, list(usual).index(goal)] = reading - across[column]
        else:
            reading = (goal or 0.0) + across[column]
        point = steady(reading, height if up in twin.inputs else None).copy()
        if up in usual:
            at = list(usual).index(up)
            told[:, at] = outlook(agent.periods + round(height / rig.period))[:, at] if cycle else height
        elif up in rig.actuators:
            point[twin.point.index(up)] = height
        return point, told

    return Plane(x, y, situation, caption)


def _across(rig: Rig, name: str) -> tuple[Side, Floats]:
    """A tracked sensor's errors, finest near zero, or else its readings."""
    sensor = rig.sensors[name]
    if (goal := rig.tracked.get(name)) is None:
        low, high = np.clip(rig.bands.get(name, sensor.ends), *sensor.ends)
        low, high = np.clip([low - BEYOND * (high - low), high + BEYOND * (high - low)], *sensor.ends)
        return even_side(label(rig, name), readings := np.linspace(low, high, SIDE)), readings
    side = np.geomspace(FINEST * sensor.span, WIDEST * sensor.span, SIDE // 2)
    errors, marks = np.r_[-side[::-1], 0, side], np.arange(SIDE, dtype=np.float64)
    title = feature_label(rig, f"{name} - {goal}" if isinstance(goal, str) else f"{name} - {goal:g}")
    return uneven_side(title, marks, marks, errors), errors


def _second(rig: Rig, twin: Twin, name: str) -> str:
    """A price or the like, a measured input that matters, the reading if its setpoint moves, or the last output."""
    texts = [*(text for _, text in twin.terms), *(state.next for state in twin.states)]
    felt = {it for text in texts for it in Expression(text).names}
    free = [it for it in rig.setpoints if not rig.follower(it) and np.ptp(rig.ends(it))]
    moving = [name] if isinstance(rig.tracked.get(name), str) else []
    return next(iter([*free, *(it for it in twin.inputs if it in felt), *moving, *twin.actuators]))


def _seen(rig: Rig, log: Log | None, name: str) -> Floats:
    """Values of a signal to try: all that it has, or some over the part of its range that the log has been in."""
    listed = rig.sensors[name].values if name in rig.sensors else None
    if name in rig.actuators and not rig.actuators[name].range:
        listed = rig.actuators[name].levels
    if listed and len(listed) <= SIDE:
        return np.array(listed)
    known = np.empty(0) if log is None or name in rig.actuators else log.column(name)[~log.marked(FALSE_READING)]
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if len(known) and np.ptp(known) else rig.ends(name)
    return np.unique(np.linspace(low, high, SIDE // 2))
