"""What the gate's kernels know of a rig, and all that they remember of it, as arrays of records."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import Routine, compiled
from qloop.controller.kernels.program import Program
from qloop.controller.kernels.reference import by_reference
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Actuator, Rig, Sensor
from qloop.controller.safety.limits import Bound, bounds_of
from qloop.controller.store.rows import Floats

Records = Any  # an array of records, whose fields are those of a named tuple
Record = Any

FAR = 1 / 3  # of its range: a reading so far outside, and past any limit, is taken for a fault code
HOLD_FOR = 2  # false readings in a row for which a loop leaves the outputs as they are
RUNAWAY = 0.2  # of the range: how much further a crossing may grow with nothing pushing back

# Why an output is held back, and why the gate trips.
RATE_OR_DWELL, FALSE_READINGS, PAST_LIMIT, NEAR_LIMIT, RATIONED, TESTING = range(1, 7)
RUNNING_AWAY, STAYING_OUT, UNANSWERED = range(7, 10)


class SensorRecord(NamedTuple):
    low: float  # readings outside these two are false, unless they got there step by step
    high: float
    span: float
    turn: float  # its range if it wraps, or 0
    max_jump: float  # 0 if it is learned
    needed: bool  # control stops without it
    lenient: bool  # it may jump to a value and stay there
    last: float  # the last believed reading
    watched: bool = False  # the sensor check covers it
    failed: bool = False  # this tick's reading is false
    run: int = 0  # believed readings since the last gap, counted up to 2
    seen: int = 0  # believed steps, counted until they are enough
    largest: float = 0.0  # recent step
    suspect: float = math.nan  # the last reading, if it was an unbelievable jump
    jumps: float = 0.0  # a fading count of those


class LimitRecord(NamedTuple):
    sensor: int
    sign: float  # 1 for a maximum, -1 for a minimum
    value: float
    margin: float
    runaway: float
    patience: float  # in periods
    rationed: bool = False  # there is no twin yet, and first contact says what may be driven past it
    crossed: bool = False
    first: float = 0.0  # how far past it was when nothing pushed back any more; then at most; then a tick ago
    peak: float = 0.0
    previous: float = 0.0
    lasted: float = 0.0  # periods
    growing: int = 0  # ticks in a row, counted up to 3


class ActuatorRecord(NamedTuple):
    safe: float
    low: float
    high: float
    continuous: bool
    first: int  # where its levels begin among the guard's, and how many there are
    levels: int
    gap: float  # the least between two levels
    max_step: float
    min_on: float  # in periods
    min_off: float
    output: float  # in force
    least: float  # the next output lies between these two
    most: float
    why_least: int = 0
    why_most: int = 0
    # Periods for which it has been on, or off. Nobody knows how long it was off before the start, so that counts as 0.
    held: float = -1.0
    wanted: float = 0.0


class Status(NamedTuple):
    first_output: int  # where the outputs begin in `values`
    actions: int
    ruled: bool  # `rule` can be false
    hold_for: int
    bridges: bool  # a failed sensor that is not needed shows its last good reading, and not NaN
    manual: bool = False  # a person chooses the outputs, so test pulses only ever take drive away
    false: int = 0  # readings in a row
    trip: int = 0  # the reason, if this tick gave one
    culprit: int = 0  # the value that was false, the limit that tripped or the sensor that did not answer


@by_reference
class Guard(NamedTuple):
    sensors: Records
    limits: Records
    actuators: Records
    status: Records  # just one
    levels: Floats
    effects: Floats  # by sensor and actuator: 1 if more output raises the reading, -1 if it lowers it, else 0
    values: Floats  # readings, setpoints, outputs; for each actuator the periods it has been safe
    rule: Routine  # whether `allow` and `changeover` hold for those values
    verdict: Floats


def make_guard(rig: Rig, frozen: bool = False, exact: bool = False, bridges: bool = True) -> Guard:
    """`frozen` is for a policy with no loop around it. `exact` readings come from software, and are never false."""
    needed, conditions = needed_sensors(rig), [*_conditions(rig)]
    levels = [actuator.levels for actuator in rig.actuators.values()]
    firsts = np.cumsum([0, *map(len, levels)]).tolist()
    inputs = (*rig.names, *(f"_rested_{name}" for name in rig.actuators))
    steps = tuple((f"_condition{i}", text) for i, text in enumerate(conditions))
    verdict = tuple(("_verdict", f"_verdict and abs({name}) > 0") for name, _ in steps)  # NaN is not true
    status = Status(
        len(rig.names) - len(levels), math.prod(map(len, levels)), bool(steps), 0 if frozen else HOLD_FOR, bridges
    )
    return Guard(
        records(SensorRecord, (sensor_record(it, name in needed, frozen, exact) for name, it in rig.sensors.items())),
        records(LimitRecord, (_limit(rig, bound) for bound in bounds_of(rig))),
        records(ActuatorRecord, (_actuator(it, firsts[j], rig.period) for j, it in enumerate(rig.actuators.values()))),
        records(Status, [status]),
        np.concatenate(levels, dtype=np.float64),
        np.zeros((len(rig.sensors), len(levels))),
        np.zeros(len(inputs)),
        compiled(Program(inputs, (*steps, ("_verdict", "1"), *verdict), ("_verdict",))),
        np.zeros(1),
    )


def records(kind: Any, rows: Iterable[tuple[Any, ...]]) -> Records:
    types = {float: np.float64, int: np.int16, bool: np.bool_}
    fields = [(name, types[annotation]) for name, annotation in kind.__annotations__.items()]
    return np.array(list(rows), np.dtype((np.record, np.dtype(fields, align=True))))


def needed_sensors(rig: Rig) -> set[str]:
    """Those with a limit, and those that the cost, an episode or a rule is worked out from."""
    if rig.cost_expression is None:
        return set(rig.sensors)
    texts = [it.allow for it in rig.actuators.values()] + ([rig.episode.done, rig.episode.ready] if rig.episode else [])
    used = rig.cost_expression.names.union(*(Expression(text).names for text in texts if text))
    return {name for name, sensor in rig.sensors.items() if sensor.limit or name in used}


def sensor_record(sensor: Sensor, needed: bool = True, frozen: bool = False, exact: bool = False) -> SensorRecord:
    """A sensor that is not needed may well be a switch or a fan's speed, so its steps are believed."""
    marks = (
        [*sensor.ends, *(it for it in (sensor.limit.min, sensor.limit.max) if it is not None)] if sensor.limit else []
    )
    low, high = min(marks or sensor.ends), max(marks or sensor.ends)
    room = math.inf if exact or sensor.discrete or sensor.wrap else FAR * sensor.span
    usual = math.inf if not needed else sensor.span if frozen else 0.0
    jump = math.inf if exact or sensor.discrete else sensor.max_jump or usual
    turn, lenient = sensor.span if sensor.wrap else 0.0, frozen or not sensor.limit
    last = sensor.ends[0] if sensor.discrete else sum(sensor.ends) / 2
    return SensorRecord(low - room, high + room, sensor.span, turn, jump, needed, lenient, last)


def _limit(rig: Rig, bound: Bound) -> LimitRecord:
    runaway = RUNAWAY * rig.sensors[bound.name].span
    return LimitRecord(bound.index, bound.sign, bound.value, bound.margin, runaway, bound.patience)


def _actuator(actuator: Actuator, first: int, period: float) -> ActuatorRecord:
    levels, safe = actuator.levels, actuator.safe
    slack = 1.0 if actuator.range else 1 + 1e-6  # so that rounding, in 32 bits too, does not bar the next level
    # With a window it is the device that switches, and that keeps to the least times.
    on, off = (0 if actuator.window else ticks(seconds, period) for seconds in (actuator.min_on, actuator.min_off))
    gap, step = min(np.diff(levels), default=0.0), (actuator.max_step or math.inf) * slack
    return ActuatorRecord(
        safe, levels[0], levels[-1], bool(actuator.range), first, len(levels), gap, step, on, off, safe, safe, safe
    )


def _conditions(rig: Rig) -> Iterator[str]:
    for name, actuator in rig.actuators.items():
        if actuator.allow:
            yield actuator.allow
        for other, seconds in actuator.changeover.items():
            rested = f"{other} == {rig.actuators[other].safe!r} and _rested_{other} >= {ticks(seconds, rig.period)}"
            yield f"{name} == {actuator.safe!r} or ({rested})"


@portable
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@portable
def confine(a: Record, low: float, high: float, why: int) -> None:
    """Keep the next output between `low` and `high`. This overrules whatever confined it before."""
    least, most = clip(a.least, low, high), clip(a.most, low, high)
    if least != a.least:
        a.least, a.why_least = least, why
    if most != a.most:
        a.most, a.why_most = most, why


@portable
def make_safe(g: Guard, why: int) -> None:
    for j in range(len(g.actuators)):
        a = g.actuators[j]
        confine(a, a.safe, a.safe, why)
