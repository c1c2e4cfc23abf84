"""A mechanism as a diagram, from its twin and its readings: what slides is a carriage, and what turns is a rod."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.native import compiled
from qloop.controller.learning.twin.rest import evaluated
from qloop.controller.model.twin import Twin
from qloop.controller.policy.stages import smoothed
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, Floats, Log

TRACK, ROD, GAP = 60.0, 40.0, 22.0  # in the diagram: half a track's length, a rod's, and from one track to the next
ANGLES = 72  # at which gravity is felt for


class Joint(NamedTuple):
    name: str
    unit: str
    ends: tuple[float, float]
    turn: float  # 0 if it slides
    position: int  # its states in the twin
    speed: int


class Diagram(NamedTuple):
    """A point for each row: x to the right, and y down. The rods turn about the first carriage, or else about 0."""

    seconds: Floats
    carriages: dict[str, Floats]
    rods: dict[str, Floats]  # their tips


def joints_of(rig: Rig, twin: Twin) -> list[Joint]:
    joints: list[Joint] = []
    while f"_q{len(joints)}" in twin.point:
        position, speed = (twin.point.index(f"_{it}{len(joints)}") for it in "qv")
        state = twin.states[position]
        names = [it for it in rig.sensors if it in Expression(state.start).names]
        name, unit = (names[0], rig.unit(names[0])) if len(names) == 1 else (f"angle of {' and '.join(names)}", "rad")
        joints.append(Joint(name, unit, rig.ends(names[0]), state.turn, position, speed))
    return joints


def diagram(twin: Twin, log: Log) -> Diagram:
    """The poses of a log, which must have a believed reading."""
    log = Log(log.rig, log.data[~log.marked(FALSE_READING) & np.isfinite(log.readings).all(axis=1)])
    joints, n, start = joints_of(log.rig, twin), len(twin.states), compiled(twin.start)
    points = np.hstack([np.zeros((len(log), n)), log.readings, np.tile([*log.rig.spec.safe.values()], (len(log), 1))])
    points[:, :n] = [evaluated(start, point, n) for point in points]
    slides, carriages, rods = [it for it in joints if not it.turn], {}, {}
    for k, joint in enumerate(slides):
        x = np.interp(points[:, joint.position], joint.ends, (-TRACK, TRACK))
        carriages[joint.name] = np.column_stack([x, np.full(len(x), k * GAP)])
    pivot = next(iter(carriages.values()), np.zeros(2))
    for k, joint in enumerate(it for it in joints if it.turn):
        down, sense = _hanging(log.rig, twin, points[0], joint, slides[:1])
        angle = sense * math.tau * (points[:, joint.position] - down) / joint.turn
        rods[joint.name] = pivot + ROD / (1 + k / 2) * np.column_stack([np.sin(angle), np.cos(angle)])
    return Diagram(log.time - log.time[0], carriages, rods)


def _hanging(rig: Rig, twin: Twin, point: Floats, joint: Joint, carriage: list[Joint]) -> tuple[float, float]:
    """The angle with the least potential energy, and the way round in which a hanging rod trails its carriage."""
    step, n, point = compiled(smoothed(twin).step), len(twin.states), point.copy()
    point[[it.speed for it in joints_of(rig, twin)]] = 0.0

    def falling(angle: float) -> Floats:
        point[joint.position] = angle
        return evaluated(step, point, n)

    angles = np.linspace(0, joint.turn, ANGLES, endpoint=False)
    pull = np.array([falling(angle)[joint.speed] for angle in angles])
    pull -= pull.mean()
    down = float(angles[np.argmax(np.cumsum(pull) - pull / 2)])
    pushed = []
    for end in rig.ends(twin.actuators[0]):
        point[n + len(twin.sensors)] = end
        pushed.append(falling(down))
    change = pushed[1] - pushed[0]
    return down, -1.0 if any(change[joint.speed] * change[it.speed] > 0 for it in carriage) else 1.0
