"""One call of an exported policy: the kernels of `Policy`, in the order in which it runs them.

These are only ever translated, so a part that a policy lacks may be None, and a loop may run over a tuple.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.export.feedback import steer
from qloop.controller.kernels.jit import portable
from qloop.controller.kernels.native import Routine, run
from qloop.controller.model.estimator import Estimator
from qloop.controller.policy.decide import Choice, decide, observe, set_off
from qloop.controller.policy.grid import Ints, add_row, least
from qloop.controller.policy.riccati import Riccati
from qloop.controller.policy.rollout import Rollout, least_q, set_out
from qloop.controller.policy.track import Track, advance, echoed, fill_ahead
from qloop.controller.safety.guard import RATE_OR_DWELL, UNANSWERED, Guard, Records, make_safe
from qloop.controller.safety.rules import admit, propose
from qloop.controller.safety.tick import FALSE, LIMITED, examine, inspect
from qloop.controller.safety.witness import Witness
from qloop.controller.store.rows import Floats

Mask = NDArray[np.bool_]

SCHEDULED = -(2.0**127)  # given in place of a setpoint, to follow its schedule; a 32-bit float holds it exactly
FALSE_READING, PAST_LIMIT, NO_ANSWER, NO_TIME, UNDEFINED = range(1, 6)
FAULTS = {
    "FALSE_READING": "a false reading",
    "PAST_LIMIT": "past a limit",
    "NO_ANSWER": "a sensor does not answer test pulses; check that it is in place and that the actuator works",
    "NO_TIME": "the schedule goes by the clock, and the time has not been set",
    "UNDEFINED": "the policy has no finite Q for these readings",
}


class Followed(NamedTuple):
    """A setpoint's schedule."""

    track: Track
    setpoint: int
    sensor: int  # whose reading ends a wait, or -1
    due: Floats  # one number: the periods that will have passed at the next call, or NaN until the time is set
    reading: Floats  # one number: that sensor's at the last call, if it was believed
    heard: Floats
    foreseen: Mask  # one: whether the setpoint will go on as scheduled


class Sheet(NamedTuple):
    """A table of Q, as `add_row` takes it."""

    features: Routine
    x: Floats
    points: Floats
    layout: Ints
    cells: Ints
    weights: Floats
    q: Any
    columns: Ints
    allowed: Any


class Lookup(NamedTuple):
    start: Routine
    update: Routine
    remembered: int
    variables: Floats  # so many of the filters', and then the tick's values
    sheets: tuple[Sheet, ...]
    q: Floats
    preferred: Mask


class Planner(NamedTuple):
    estimator: Estimator
    riccati: Riccati
    rollout: Rollout | None
    law: Floats | None
    choice: Choice
    periods: Ints  # whose setpoints the stages take
    readings: Floats
    setpoints: Floats


class Memory(NamedTuple):
    running: bool = False  # the filters or the estimator have been started
    fault: int = 0
    limited: bool = False  # a reading is past a limit
    driving: bool = False  # an output is not the safe one


class Machine(NamedTuple):
    guard: Guard
    witness: Witness | None
    schedules: tuple[Followed, ...]
    lookup: Lookup | None
    planner: Planner | None
    safe: int  # the action
    inputs: Floats
    outputs: Floats  # those in force
    allowed: Mask
    memory: Records  # just one


@portable
def step(m: Machine, enabled: bool) -> None:
    """From `inputs` to `outputs`, which are the safe ones unless `enabled`."""
    g, memory, first = m.guard, m.memory[0], len(m.inputs)
    for i in range(first):
        g.values[i] = m.inputs[i]
    for followed in m.schedules:
        _follow(g, followed)
    for j in range(len(m.outputs)):
        g.values[first + j] = m.outputs[j]
    found = inspect(g)
    if m.witness is not None:
        found |= examine(g, m.witness)
    believed = not found & FALSE
    for followed in m.schedules:
        followed.reading[0] = g.values[followed.sensor] if believed and followed.sensor >= 0 else math.nan
    barred = _list_allowed(m)
    if not enabled:
        make_safe(g, RATE_OR_DWELL)
        if m.witness is not None:
            m.witness.test[0].clock = -1  # no pulse gets through, so a test must begin again
    undefined = not _choose(m, believed)
    if undefined:
        make_safe(g, RATE_OR_DWELL)
    admit(g)
    memory.limited, memory.driving = found & LIMITED != 0, False
    for j in range(len(m.outputs)):
        m.outputs[j] = g.values[first + j]
        memory.driving = memory.driving or m.outputs[j] != g.actuators[j].safe
    memory.fault = 0 if memory.driving else _fault(m, believed, barred, undefined)


@portable
def _follow(g: Guard, f: Followed) -> None:
    place, value = len(g.sensors) + f.setpoint, math.nan
    if math.isfinite(f.due[0]):
        value = advance(f.track, f.due[0], f.reading[0])
        f.due[0] = 1.0
    f.foreseen[0] = g.values[place] == SCHEDULED or echoed(f.heard, g.values[place], value)
    if g.values[place] == SCHEDULED:
        g.values[place] = value


@portable
def _list_allowed(m: Machine) -> bool:
    """Returns whether the safe action is the only one."""
    barred = True
    for action in range(len(m.allowed)):
        m.allowed[action] = propose(m.guard, action)
        barred = barred and (action == m.safe or not m.allowed[action])
    m.allowed[m.safe] = m.allowed[m.safe] or barred
    return barred


@portable
def _choose(m: Machine, believed: bool) -> bool:
    """Put the outputs wanted in the guard's values. Returns whether the policy is defined for these readings."""
    g, memory = m.guard, m.memory[0]
    if m.planner is not None and (believed or memory.running):
        _observe(m, m.planner, believed)
    if not believed:
        propose(g, m.safe)
        return True
    defined = m.lookup is None or _look_up(m, m.lookup)
    if m.planner is not None:
        defined = defined and _plan(m, m.planner)
    elif m.lookup is not None and defined:
        propose(g, least(m.lookup.q, m.allowed, m.lookup.preferred))
    memory.running = defined
    return defined


@portable
def _observe(m: Machine, p: Planner, believed: bool) -> None:
    first = not m.memory[0].running
    if m.witness is not None and m.witness.estimator is p.estimator:  # the sensor check has just brought it up to date
        set_off(p.estimator, p.riccati, first)
        return
    for s in range(len(p.readings)):
        p.readings[s] = m.guard.values[s] if believed else math.nan
    observe(p.estimator, p.riccati, p.readings, m.outputs, first)


@portable
def _look_up(m: Machine, t: Lookup) -> bool:
    for i in range(len(m.inputs)):
        t.variables[t.remembered + i] = m.guard.values[i]
    for j in range(len(m.outputs)):
        t.variables[t.remembered + len(m.inputs) + j] = m.outputs[j]
    if t.remembered:
        if not m.memory[0].running:
            run(t.start, t.variables, t.variables)
        run(t.update, t.variables, t.variables)
    defined = _finite(t.variables, t.remembered)
    for action in range(len(t.q)):
        t.q[action], t.preferred[action] = 0.0, True
    for sheet in t.sheets:
        run(sheet.features, t.variables, sheet.x)
        defined = defined and _finite(sheet.x, len(sheet.x))
        cell = add_row(sheet.points, sheet.layout, sheet.x, sheet.cells, sheet.weights, sheet.q, sheet.columns, t.q)
        if sheet.allowed is not None:
            for action in range(len(t.q)):
                t.preferred[action] = t.preferred[action] and sheet.allowed[cell, sheet.columns[action]]
    return defined


@portable
def _finite(values: Floats, count: int) -> bool:
    finite = True
    for i in range(count):
        finite = finite and math.isfinite(values[i])
    return finite


@portable
def _plan(m: Machine, p: Planner) -> bool:
    g, r = m.guard, p.riccati
    for k in range(len(p.periods)):
        for s in range(len(p.setpoints)):
            r.ahead[k, s] = g.values[len(g.sensors) + s]
    for followed in m.schedules:
        if followed.foreseen[0]:
            fill_ahead(followed.track, p.periods, r.ahead, followed.setpoint)
    for s in range(len(p.setpoints)):
        p.setpoints[s] = r.ahead[0, s]
    if p.rollout is not None and set_out(p.rollout, r.origin, p.setpoints) > p.rollout.handover:
        action = least_q(p.rollout, p.choice, m.allowed)
    elif p.law is not None:
        action = steer(p.law, r.origin, p.setpoints, p.choice.outputs)
    else:
        action = decide(p.estimator, r, p.choice, m.allowed)
    for j in range(len(m.outputs)):
        g.values[len(m.inputs) + j] = p.choice.outputs[j]
    return action >= 0


@portable
def _fault(m: Machine, believed: bool, barred: bool, undefined: bool) -> int:
    trip = m.guard.status[0].trip
    if trip == UNANSWERED:
        return NO_ANSWER
    for followed in m.schedules:
        if followed.foreseen[0] and not math.isfinite(followed.due[0]):
            return NO_TIME
    if not believed:
        return FALSE_READING
    if trip or (barred and m.memory[0].limited):
        return PAST_LIMIT
    return UNDEFINED if undefined else 0
