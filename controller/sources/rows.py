"""From samples at any times, or the log of another rig, to this rig's rows."""

from collections.abc import Mapping

import numpy as np

from qloop.controller.policy.setpoints import Setpoints
from qloop.controller.policy.track import values_along
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.guard import needed_sensors
from qloop.controller.safety.limits import bounds_of
from qloop.controller.safety.readings import believable
from qloop.controller.store.rows import FALSE_READING, FIRST, HEAD, LIMITED, LINKED, LONG_GAP, TERMINAL, Floats, Log
from qloop.drivers.errors import InputError

MAX_ROWS = 20_000_000
COARSEST = 2.5  # periods between samples, beyond which what happened between them is unknown


def resample(rig: Rig, source: str, time: Floats, samples: Mapping[str, Floats]) -> Log:
    """Readings at each tick and the mean outputs until the next. A long gap starts a new stretch."""
    usual = float(np.median(np.diff(np.unique(time)))) if time[-1] > time[0] else 0.0
    if usual > COARSEST * rig.period or time[-1] - time[0] < rig.period:
        raise InputError(
            f"{source}: its rows are {usual:g} s apart and span {time[-1] - time[0]:g} s, which does not suit a period "
            f"of {rig.period:g} s; if the time is not in seconds, say so, as in --unit time=ms, min or day"
        )
    bridge = max(COARSEST * usual, 1.01 * rig.period)  # the widest gap that is interpolated
    breaks = np.flatnonzero(np.diff(time) > max(bridge, LONG_GAP * rig.period)) + 1
    pieces = [
        _stretch(rig, time[a:b], {name: values[a:b] for name, values in samples.items()}, bridge)
        for a, b in zip([0, *breaks], [*breaks, len(time)], strict=True)
    ]
    return complete(Log(rig, np.vstack(pieces)))


def parted(rig: Rig, time: Floats, starts: np.typing.NDArray[np.bool_]) -> Floats:
    """Times with a long gap put in before each row that starts afresh."""
    return np.asarray(time + (np.cumsum(starts) - starts[0]) * (LONG_GAP + 1) * rig.period)


def from_run(rig: Rig, source: str, log: Log) -> Log:
    """Another run's rows under this rig's names, period and cost."""
    for name in (*rig.sensors, *rig.actuators):
        if name not in log.rig.names:
            raise InputError(f"{source}: that run did not record {name}; it has {', '.join(log.rig.names)}")
    names = [name for name in rig.names if name in log.rig.names]
    if rig.period != log.rig.period:
        believed = ~log.marked(FALSE_READING)
        samples = {name: np.where(believed | (name not in rig.sensors), log.column(name), np.nan) for name in names}
        return resample(rig, source, parted(rig, log.time, log.marked(FIRST)), samples)
    data = np.full((len(log), len(HEAD) + len(rig.names)), np.nan)
    data[:, : len(HEAD)] = log.data[:, : len(HEAD)]
    alike = [it.levels for it in rig.actuators.values()] == [it.levels for it in log.rig.actuators.values()]
    ours = Log(rig, data, log.masks if alike and list(rig.actuators) == list(log.rig.actuators) else {})
    for name in names:
        ours.column(name)[:] = log.column(name)
    return complete(ours, log.rig.cost_expression is None)


def complete(log: Log, has_reward: bool = False) -> Log:
    """Fill in, in place, what the rig decides: setpoints that are missing or out of range, costs and flags."""
    rig = log.rig
    for k, name in enumerate(rig.setpoints):
        low, high = rig.permitted(name)
        if ((log.column(name) >= low) & (log.column(name) <= high)).all():
            continue
        if schedule := rig.setpoints[name].timetable:
            log.column(name)[:] = values_along(schedule, rig.period, log.time - log.time[:1])
        else:
            practice, tick = Setpoints(rig, 0), 0
            while tick < len(log):
                log.column(name)[tick : practice.next_move] = practice.values[k]
                practice.move(tick := practice.next_move)
    flags = log.data[:, 1].astype(np.int64) & ~LIMITED
    flags[0] = flags[0] & ~LINKED | FIRST
    log.data[:, 1] = flags
    ends = log.transitions
    during = [*log.readings[ends].T, *log.setpoints[ends - 1].T, *log.outputs[ends - 1].T]
    changes = [log.column(name)[ends - 1] - log.values[ends - 1, rig.names.index(name)] for name in rig.changed]
    with np.errstate(all="ignore"):
        if rig.cost_expression:
            log.cost[:] = 0.0
            log.cost[ends] = rig.cost_expression.vectorised(rig.cost_names)(during + changes)
        elif not has_reward:
            raise InputError(f'{rig.name}: reward = "device" can be learned only from a run that recorded it')
        if rig.episode and rig.episode.done:
            done = np.broadcast_to(Expression(rig.episode.done).vectorised(rig.names)(during), ends.shape)
            flags[ends] = np.where(done != 0, flags[ends] | TERMINAL, flags[ends] & ~TERMINAL)
    if not np.isfinite(log.cost).all():
        raise InputError(f"{rig.name}: the cost is not finite at {log.time[~np.isfinite(log.cost)][0]:g} s in the log")
    for bound in bounds_of(rig):
        excess = bound.sign * (log.readings[:, bound.index] - bound.value)
        flags[excess > 0] |= LIMITED
    log.data[:, 1] = flags
    return log


def _stretch(rig: Rig, time: Floats, samples: Mapping[str, Floats], bridge: float) -> Floats:
    count = int((time[-1] - time[0]) / rig.period + 1.01)
    if count > MAX_ROWS:
        raise InputError(f"the log spans {count:,} periods; the limit is {MAX_ROWS:,}")
    ticks = time[0] + rig.period * np.arange(count)
    log = Log(rig, np.full((count, len(HEAD) + len(rig.names)), np.nan))
    known = np.ones(count, np.bool_)
    for name, values in samples.items():
        good, sensor = np.isfinite(values), rig.sensors.get(name)
        if sensor and not sensor.discrete:
            good = believable(sensor, values, name in needed_sensors(rig))
        if not good.any():
            known &= name in rig.setpoints
            continue
        at, values = time[good], values[good]
        before = np.maximum(np.searchsorted(at, ticks + 1e-3 * rig.period) - 1, 0)
        after = np.minimum(before + 1, len(at) - 1)
        if name not in rig.setpoints:
            close = np.abs(ticks - at[before]) <= 0.1 * rig.period
            known &= close | ((at[after] - at[before] <= bridge) & (at[before] <= ticks) & (ticks <= at[after]))
        if name in rig.actuators:  # a logged output holds until the next row
            edges = np.append(at, ticks[-1] + 2 * rig.period + bridge)
            area = np.append(0.0, np.cumsum(np.clip(values, *rig.ends(name)) * np.diff(edges)))
            mean = np.diff(np.interp(np.append(ticks, ticks[-1] + rig.period), edges, area)) / rig.period
            log.column(name)[:] = np.clip(mean.round(6), *rig.ends(name))
        elif sensor and not (sensor.discrete or sensor.wrap):
            log.column(name)[:] = np.interp(ticks, at, values)
        else:
            log.column(name)[:] = values[np.where(at[after] - ticks < ticks - at[before], after, before)]
    flags = np.where(known, np.append(False, known[:-1]) * LINKED, FALSE_READING)
    flags[: np.argmax(known) + 1] |= FIRST
    log.data[:, : len(HEAD)] = np.column_stack([ticks, flags, np.full(count, -1), np.zeros(count)])
    log.readings[~known] = np.nan
    return log.data[np.argmax(known) :] if known.any() else log.data[:0]
