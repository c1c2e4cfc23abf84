"""A period of a twin and its cost, as one program: the step of every rollout onto a table."""

from qloop.controller.kernels.program import Program
from qloop.controller.model.twin import Twin
from qloop.controller.policy.stages import cost_program
from qloop.controller.policy.value_table import ValueTable
from qloop.controller.rig.expression import CHANGE
from qloop.controller.rig.schema import Rig

CLEARANCE = 0.04  # of a sensor's range: the charge for a limit begins this far inside it, and is whole at it


def trip_names(rig: Rig, twin: Twin) -> tuple[str, ...]:
    """A *trip* is a point of the twin, the outputs before, the setpoints, the cost so far and the discount so far."""
    return (*twin.point, *(f"_before_{name}" for name in rig.actuators), *rig.setpoints, "_total", "_weight")


def trip_program(rig: Rig, twin: Twin, table: ValueTable) -> Program:
    """A trip, a period later. Its discount becomes 0 when the task ends."""
    priced = cost_program(rig, twin, table.cost)
    steps = [*twin.terms, *((f"_next{state.name}", state.next) for state in twin.states)]
    steps += [(state.name, f"_next{state.name}") for state in twin.states]
    steps += [(name, reading.expression) for name, reading in twin.readings.items()]
    steps += [*priced.steps, *((CHANGE + name, f"{name} - _before_{name}") for name in rig.actuators)]
    steps.append(("_cost", table.cost))
    for name in twin.readings:
        limit, room = rig.sensors[name].limit, CLEARANCE * rig.sensors[name].span
        for side, at in ((-1, limit.min), (1, limit.max)) if limit else ():
            if at is not None:
                steps.append(("_cost", f"_cost + _stake * max(0, 1 + {side / room!r} * ({name} - {at!r}))"))
    steps.append(("_going", "1"))
    steps += [("_going", f"_going and not ({it})") for it in (twin.done, rig.episode and rig.episode.done) if it]
    outputs = (*twin.point, *rig.actuators, *rig.setpoints, "_total + _weight * _cost", "_weight * _discount * _going")
    parameters = {**twin.parameters, "_stake": table.stake, "_discount": table.discount}
    return Program(trip_names(rig, twin), tuple(steps), outputs, parameters)
