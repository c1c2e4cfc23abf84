"""Which sensors show a joint's position, and which its speed, as the log tells it."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from qloop.controller.rig.periods import QUICK
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats, Log
from qloop.drivers.errors import InputError

MOST_JOINTS = 2  # the table of V has two axes for each, and six are too many
BRISK = 0.1  # seconds: only a mechanism needs so short a period, and a few of them at full drive harm nothing else
PATIENCE = 240  # steps, after which a device that has shown no mechanics is taken to be a process
TURNS = (math.tau, 360.0)  # radians and degrees
OFF_CIRCLE = 0.05  # how far noise may take a cosine and a sine from the unit circle
UNLIKE_SPEED = 0.3  # the share of a position's steps that a sensor may leave unexplained, and still be its speed


@dataclass(frozen=True)
class Joint:
    """A position is in its sensor's unit, or in radians. A speed is in that unit per period."""

    sensors: tuple[str, ...]  # the one that shows its position, or the two that show its cosine and sine
    low: float
    high: float
    turn: float = 0.0  # of an angle; 0 for a joint that does not come round
    wraps: bool = False  # whether the position, as read, jumps by a turn
    speed: str | None = None  # the sensor that shows its speed, if one does
    tick: float = 1.0  # the speed for each unit of that sensor
    late: float = 0.5  # the share of a period's change in speed that moves it within that period

    @property
    def name(self) -> str:
        return self.sensors[0] if len(self.sensors) == 1 else "the angle of {} and {}".format(*self.sensors)

    @property
    def span(self) -> float:
        return self.turn or self.high - self.low

    def positions(self, log: Log) -> Floats:
        """By row, with no jumps."""
        shown = [log.column(name) for name in self.sensors]
        position = shown[0] if len(shown) == 1 else np.arctan2(shown[1], shown[0])
        position = np.nan_to_num(position)  # a false reading is in no transition
        return np.unwrap(position, period=self.turn) if self.wraps else position


def motorised(rig: Rig) -> bool:
    """Whether every actuator drives both ways."""
    return all(it.levels[0] < it.safe < it.levels[-1] for it in rig.actuators.values())


def find_joints(log: Log) -> list[Joint]:
    """Every continuous sensor belongs to one. There may be more than a twin can hold."""
    rig, ends = log.rig, log.transitions
    free = [name for name, sensor in rig.sensors.items() if not sensor.discrete and np.ptp(log.column(name)[ends])]
    joints = []
    for pair in itertools.combinations(tuple(free), 2):
        radius = np.hypot(*(log.column(name)[ends] for name in pair))
        if set(pair) <= set(free) and np.abs(radius - 1).max() < OFF_CIRCLE:
            joints.append(Joint(pair, -math.pi, math.pi, math.tau, wraps=True))
            free = [name for name in free if name not in pair]
    joints += [_joint(log, name) for name in free]
    pairs = [_paired(log, joint, name) for joint in joints for name in free if name not in joint.sensors]
    for misfit, paired in sorted(pairs, key=lambda it: it[0]):
        alone = {joint.sensors for joint in joints if not joint.speed}
        if misfit < UNLIKE_SPEED and {paired.sensors, (paired.speed,)} <= alone:
            joints = [paired if it.sensors == paired.sensors else it for it in joints if it.sensors != (paired.speed,)]
    return joints


def modelled_joints(log: Log) -> list[Joint]:
    """Those that a twin would need, however many. There are none on a rig that is too slow to be a mechanism."""
    rig = log.rig
    if rig.period >= QUICK and not rig.environment and not any(it.wrap for it in rig.sensors.values()):
        return []
    joints = find_joints(log) if len(log.transitions) else []
    if len(joints) > MOST_JOINTS and rig.cost_expression:  # the others may be along for the ride, as a thermometer is
        return [joint for joint in joints if joint.turn or rig.cost_expression.names.intersection(joint.sensors)]
    return joints


def require_few_joints(rig: Rig) -> None:
    """Refuse at once a rig whose sensors say that it has too many joints."""
    positions = [
        name for name, it in rig.sensors.items() if it.wrap or (it.signal == "encoder" and it.measures != "speed")
    ]
    if len(positions) > MOST_JOINTS:
        raise InputError(f"{rig.name}: {_too_many(positions)}")


def too_many_joints(log: Log) -> list[str]:
    """The same as a note, where only the log shows it."""
    joints = modelled_joints(log)
    mechanical = log.rig.period <= BRISK or any(joint.speed or joint.turn for joint in joints)
    if mechanical and len(joints) > MOST_JOINTS:
        return [f"This is beyond the twin of a mechanism: {_too_many([joint.name for joint in joints])}."]
    return []


def _too_many(names: list[str]) -> str:
    return (
        f"it has {len(names)} joints ({', '.join(names)}), and a mechanism may have {MOST_JOINTS}, since the table "
        "that plans its moves has two axes for each. If they move independently, give each a rig of its own; "
        "otherwise choose a few features in [state]"
    )


def _joint(log: Log, name: str) -> Joint:
    """An angle is a sensor that is marked `wrap`, that is seen to wrap, or whose turns are all alike to the cost."""
    sensor, ends, shown = log.rig.sensors[name], log.transitions, log.column(name)
    joint = Joint((name,), *sensor.ends)
    if sensor.wrap:
        return replace(joint, turn=sensor.span, wraps=True)
    seen, jump = np.ptp(shown[ends]), np.abs(shown[ends] - shown[ends - 1]).max()
    for turn in sorted((*TURNS, sensor.span)):
        if 0.75 * turn < jump and seen < 1.001 * turn:
            return replace(joint, turn=turn, wraps=True)
    return next((replace(joint, turn=turn) for turn in TURNS if _repeats(log.rig, name, turn)), joint)


def _repeats(rig: Rig, name: str, turn: float) -> bool:
    cost = rig.cost_expression
    if cost is None or name not in cost.names or rig.sensors[name].span < turn:
        return False
    values = {each: np.linspace(*rig.ends(each.removeprefix("_change_")), 7) for each in rig.cost_names}
    turned = values | {name: values[name] + turn}
    with np.errstate(all="ignore"):
        return bool(np.allclose(*(cost.vectorised(rig.cost_names)(list(it.values())) for it in (values, turned))))


def _paired(log: Log, joint: Joint, name: str) -> tuple[float, Joint]:
    """The joint with this sensor as its speed, and how badly that fits."""
    ends, shown = log.transitions, log.column(name)
    steps = np.diff(joint.positions(log))[ends - 1]
    speeds = np.column_stack([shown[ends - 1], shown[ends]])
    weights = np.linalg.lstsq(speeds, steps)[0]
    tick = float(weights.sum())
    late = float(weights[1]) / tick if tick else math.inf
    # A speed explains a step by a mean of its two values. One joint's position may explain another's by a difference.
    misfit = np.abs(steps - speeds @ weights).sum() / np.abs(steps).sum() if -0.5 < late < 1.5 else math.inf
    return float(misfit), replace(joint, speed=name, tick=tick, late=min(1.0, max(0.0, late)))
