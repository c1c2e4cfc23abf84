"""A policy as the kernels of `step` take it, and its translation."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from qloop.controller.export.packing import Packed
from qloop.controller.export.step import Followed, Lookup, Machine, Memory, Planner, Sheet, step
from qloop.controller.export.translator.languages import Language
from qloop.controller.export.translator.places import Kind
from qloop.controller.export.translator.translation import Translation
from qloop.controller.kernels.native import Routine, compiled
from qloop.controller.kernels.program import Assignment, Program
from qloop.controller.policy import grid
from qloop.controller.policy.greedy import columns
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.track import track_of
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.guard import records
from qloop.controller.safety.recall import Testimony
from qloop.controller.safety.witness import Witness
from qloop.controller.store.rows import Floats
from qloop.drivers.errors import InputError

LONGEST_SCHEDULE = 2**24  # periods: a 32-bit float counts no further


def assemble(rig: Rig, packed: Packed, exact: bool = False, frugal: bool = False) -> Machine:
    """`exact` readings come from software. A `frugal` policy makes do with the sensor check's estimator."""
    function, actions = packed.function, Actions(rig)
    gate = Gate(rig, actions, frozen=True, bridges=bool(function.tables))
    if exact:
        gate.take_as_exact()
    witness = None
    if function.twin:
        gate.trust(testimony := Testimony(rig, function.twin))
        witness = testimony.witness if gate.guard.sensors["watched"].any() else None
    planner = _planner(rig, packed, witness if frugal else None) if function.regulator else None
    q = planner.choice.correction if planner else np.zeros(actions.count)
    return Machine(
        gate.guard,
        witness,
        tuple(_schedules(rig)),
        _lookup(rig, packed, q) if function.tables else None,
        planner,
        actions.safe,
        np.zeros(len(rig.sensors) + len(rig.setpoints)),
        np.array(actions.values[actions.safe], np.float64),
        np.zeros(actions.count, np.bool_),
        records(Memory, [Memory()]),
    )


def translate(machine: Machine, language: Language) -> Translation:
    ports = [machine.inputs, machine.outputs, *(machine.memory[name] for name in Memory._fields)]
    ports += [part for it in machine.schedules for part in (it.due, it.track.place)]
    return Translation(language, step, machine, [Kind.BOOL], ports, _rooms(machine))


def _rooms(machine: Machine) -> dict[str, list[Any]]:
    """The arrays that hold nothing from one use to the next. No kernel uses those of two groups."""
    witness, planner = machine.witness, machine.planner
    owners: dict[str, list[tuple[Any, str]]] = {
        "estimating": [(it and it.estimator, "jacobian here there") for it in (witness, planner)],
        "regulating": [(planner and planner.riccati, "q product jacobian variables deviation point values nominal")],
    }
    owners["estimating"].append((witness, "ahead"))
    return {
        room: [getattr(owner, name) for owner, names in groups if owner for name in names.split()]
        for room, groups in owners.items()
    }


def _schedules(rig: Rig) -> Iterator[Followed]:
    for column, (name, setpoint) in enumerate(rig.setpoints.items()):
        if schedule := setpoint.timetable:
            track, sensor = track_of(schedule, rig.period, rig.within(name, setpoint)), rig.follower(name)
            if (length := max(track.times[-1], track.repeat)) > LONGEST_SCHEDULE:
                raise InputError(
                    f"the schedule of {name} lasts {length:,.0f} periods, and a board counts to {LONGEST_SCHEDULE:,}; "
                    "shorten it, or give the setpoint from your own program"
                )
            due = np.array([0.0 if schedule.kind == "elapsed" else math.nan])
            index = list(rig.sensors).index(sensor) if sensor else -1
            yield Followed(track, column, index, due, np.array([math.nan]), np.zeros(2), np.zeros(1, np.bool_))


def _planner(rig: Rig, packed: Packed, witness: Witness | None) -> Planner:
    agent = Lookahead(rig, replace(packed.function, tables=()))
    riccati, rollout = agent.riccati, agent.rollout
    for array in (riccati.path, riccati.gains, riccati.origin, riccati.ahead):  # the first tick sets them
        array[:] = 0.0
    values: Any = packed.values
    return Planner(
        witness.estimator if witness else agent.estimator,
        riccati._replace(smooth=witness.estimator.step)
        if witness and riccati.smooth is agent.estimator.step
        else riccati,
        rollout._replace(values=values) if rollout else None,
        packed.law,
        agent.choice,
        agent.periods,
        np.zeros(len(rig.sensors)),
        np.zeros(len(rig.setpoints)),
    )


def _lookup(rig: Rig, packed: Packed, q: Floats) -> Lookup:
    filters, actions = packed.function.filters, Actions(rig)
    remembered = tuple(dict.fromkeys(name for name, _ in (*filters.start, *filters.update)))

    def routine(steps: tuple[Assignment, ...], outputs: tuple[str, ...]) -> Routine:
        return compiled(Program((*remembered, *rig.names), steps, outputs))

    sheets = []
    for table, (entries, allowed) in zip(packed.function.tables, packed.tables, strict=True):
        features, corners = routine((), tuple(axis.expression for axis in table.axes)), grid.corner_count(table.axes)
        place = np.zeros(len(table.axes)), *grid.pack(table.axes), np.zeros(corners, np.int64), np.ones(corners)
        sheets.append(Sheet(features, *place, entries, columns(rig, actions, table), allowed))
    # A variable that `start` does not set is taken to be 0, whatever it held before the filters failed.
    start = routine((*((name, "0") for name in remembered), *filters.start), remembered)
    variables, preferred = np.zeros(len(remembered) + len(rig.names)), np.ones(len(q), np.bool_)
    return Lookup(start, routine(filters.update, remembered), len(remembered), variables, tuple(sheets), q, preferred)
