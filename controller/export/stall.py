"""For a board with no host: telling that a sensor has come off or stuck, which would leave its actuator on for good.

A sensor has stalled if it is far from its setpoint and driven hard, and comes no nearer. That latches.
"""

from collections.abc import Mapping

from qloop.controller.export.program import OPEN, STALLED, Program, When
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.response import MOVED, watches_of
from qloop.controller.safety.symptoms import Habits

FAR = 0.1  # of the sensor's range
HARD = 0.4  # of full effort
SLOWER = 8  # times as long as the device took to answer from rest, since it slows as it goes


def add_stall_watches(program: Program, rig: Rig, habits: Mapping[str, Habits]) -> None:
    actions = Actions(rig)
    for watch in watches_of(rig, actions, dict(habits)):
        hard = [outputs for outputs, effort in zip(actions.outputs, watch.efforts, strict=True) if effort > HARD]
        if (name := watch.name) not in rig.tracked or not hard:
            continue
        ends = {it: sorted(outputs[it] for outputs in hard) for it in rig.actuators}
        driven = " and ".join(f"{levels[0]!r} <= {it} <= {levels[-1]!r}" for it, levels in ends.items())
        sensor, goal = rig.sensors[name], rig.tracked[name]
        learned = SLOWER * habits[name].delay if name in habits and sensor.answer_within is None else 0
        strain, mark = names = [f"_gate_strain_{name}", f"_gate_mark_{name}"]
        nearer = f"({name} - {mark} if {goal} > {name} else {mark} - {name}) > {MOVED * sensor.span!r}"
        program.memory += [*names, *{STALLED}.difference(program.memory)]
        program.follow += [
            When(
                f"not {strain} or {nearer} or abs({name} - {goal}) < {FAR * sensor.span!r}",
                [(strain, "0"), (mark, name)],
            ),
            (strain, f"{strain} + 1 if {driven} else max({strain} - 1, 0)"),
            When(f"{strain} > {max(watch.first, learned)}", [(STALLED, "1")]),
            When(STALLED, [(OPEN, "0")]),
        ]
