"""From the log of another rig, or from bare readings and outputs, to this rig's rows."""

import numpy as np

from qloop.controller.policy.setpoints import Setpoints
from qloop.controller.policy.track import values_along
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of
from qloop.controller.sources.resample import Signal, parted, resample
from qloop.controller.store.rows import FALSE_READING, FIRST, HEAD, LIMITED, LINKED, TERMINAL, Log
from qloop.drivers.errors import InputError


def from_run(rig: Rig, source: str, log: Log) -> Log:
    """Another run's rows under this rig's names, period and cost."""
    for name in (*rig.sensors, *rig.actuators):
        if name not in log.rig.names:
            raise InputError(f"{source}: that run did not record {name}; it has {', '.join(log.rig.names)}")
    names = [name for name in rig.names if name in log.rig.names]
    if rig.period != log.rig.period:
        believed = ~log.marked(FALSE_READING)
        samples = {name: np.where(believed | (name not in rig.sensors), log.column(name), np.nan) for name in names}
        time = parted(rig, log.time, log.marked(FIRST))
        return complete(resample(rig, source, {name: Signal(time, it) for name, it in samples.items()}))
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
    if not len(log):
        return log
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
