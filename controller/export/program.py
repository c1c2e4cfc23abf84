"""What `Policy` does around its table lookup, as assignments in the expression language.

The frozen gate is written out here once, for one rig, and each language of export only renders it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from qloop.controller.kernels.program import Assignment
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Actuator, Rig, Sensor
from qloop.controller.safety.limits import Bound, bounds_of
from qloop.controller.safety.readings import CONVINCED


class When(NamedTuple):
    condition: str
    then: Sequence["Step"]
    otherwise: Sequence["Step"] = ()


Step = Assignment | When

BELIEVED = "_gate_believed"  # the inputs are to be trusted
OPEN = "_gate_open"  # no limit is crossed
STALLED = "_gate_stalled"  # a sensor does not answer; only a board with no host watches for that
RUNNING = "_gate_running"  # the filters have started


@dataclass
class Program:
    """At each tick `judge` runs. If BELIEVED, `follow` sets the `features`; if OPEN too, the best action is sought
    among those for which all `permits` hold. Failing that the safe action is taken. Then `commit` runs.

    In `permits` and `commit` an actuator's name stands for its output in the action at hand. `memory` lists the
    variables that last from tick to tick, which all begin at 0.
    """

    judge: list[Step] = field(default_factory=list)
    follow: list[Step] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    permits: list[str] = field(default_factory=list)
    commit: list[Step] = field(default_factory=list)
    memory: list[str] = field(default_factory=list)

    @property
    def steps(self) -> list[Step]:
        return [*self.judge, *self.follow, *self.commit]

    @property
    def assigned(self) -> list[str]:
        return list(dict.fromkeys(step[0] for step in flatten(self.steps) if not isinstance(step, When)))

    @property
    def expressions(self) -> list[Expression]:
        texts = [step.condition if isinstance(step, When) else step[1] for step in flatten(self.steps)]
        return [Expression(text) for text in (*texts, *self.permits)]


def flatten(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, When):
            yield from flatten([*step.then, *step.otherwise])


def lower(rig: Rig, function: QFunction) -> Program:
    program = Program(memory=["_gate_awake", RUNNING])
    in_force = {name: f"_gate_output_{name}" for name in rig.actuators}
    program.memory += in_force.values()
    waking = [(in_force[name], repr(it.safe)) for name, it in rig.actuators.items()]
    program.judge += [When("not _gate_awake", [("_gate_awake", "1"), *waking]), (BELIEVED, "1")]
    program.judge += [When(_not_finite(name), [(BELIEVED, "0")]) for name in rig.setpoints]
    checks = [_check(program, name, it) for name, it in rig.sensors.items()]
    program.judge += [When(BELIEVED, checks)] if rig.setpoints else checks

    program.follow.append((OPEN, "1"))
    for bound in bounds_of(rig):
        program.follow += _limit(program, bound)
    program.follow += [*in_force.items(), When(f"not {RUNNING}", [(RUNNING, "1"), *function.filters.start])]
    program.follow += function.filters.update
    program.memory += _remembered(function.filters)
    for axis in (axis for table in function.tables for axis in table.axes):
        program.features.append(f"_feature{len(program.features)}")
        program.follow.append((program.features[-1], axis.expression))

    for name, actuator in rig.actuators.items():
        _pace(program, name, actuator, in_force[name], rig.period)
        program.commit.append((in_force[name], name))
    program.permits += [it.allow for it in rig.actuators.values() if it.allow]
    return program


def _not_finite(name: str) -> str:
    return f"{name} - {name} != 0"


def _check(program: Program, name: str, sensor: Sensor) -> Step:
    """`ReadingCheck.believe`."""
    false = [(BELIEVED, "0")]
    if sensor.discrete:
        return When(_not_finite(name), false)
    seen, last, doubt = names = [f"_gate_{part}_{name}" for part in ("seen", "last", "doubt")]
    program.memory += names
    jump = f"abs({name} - {last})"
    if sensor.wrap:
        jump = f"min({jump} % {sensor.span!r}, {sensor.span!r} - {jump} % {sensor.span!r})"
    low, high = sensor.ends
    suspect = When(
        f"{seen} and {jump} > {sensor.max_jump or sensor.span!r}",
        [(doubt, f"{doubt} + 1 if {low!r} <= {name} <= {high!r} else 0")],
        [(doubt, repr(CONVINCED))],
    )
    verdict = When(f"{doubt} < {CONVINCED!r}", false, [(seen, "1"), (last, name), (doubt, "0")])
    return When(_not_finite(name), false, [suspect, verdict])


def _limit(program: Program, bound: Bound) -> list[Step]:
    """`Bound.check`. A trip stops nothing here, but it leaves the limit crossed."""
    parts = ("begun", "met", "crossed", "first", "peak", "previous", "ticks", "growing")
    names = [f"_gate_{part}_{'max' if bound.sign > 0 else 'min'}_{bound.name}" for part in parts]
    program.memory += names[2:]
    _, _, crossed, first, peak, previous, lasted, growing = names
    excess, inside = "_gate_excess", f"_gate_excess <= {-bound.margin!r}"
    crossing = [(crossed, "1"), (first, excess), (peak, excess), (previous, excess), (lasted, "0"), (growing, "0")]
    runaway = f"{growing} >= 3 and {excess} - {first} > {10 * bound.margin!r}"
    receding = f"{excess} <= {peak} - {bound.margin / 2!r}" if bound.margin else "0"
    lasting: list[Step] = [
        (growing, f"{growing} + 1 if {excess} > {previous} else 0"),
        (lasted, f"{lasted} + 1"),
        (peak, f"max({peak}, {excess})"),
        (previous, excess),
        When(
            f"{lasted} >= {bound.patience} and not ({runaway}) and ({excess} <= 0 or {receding})",
            [(crossed, f"{excess} > 0"), (lasted, "0"), (peak, excess)],
        ),
    ]
    return [
        (excess, f"{bound.name} - {bound.value!r}" if bound.sign > 0 else f"{bound.value!r} - {bound.name}"),
        When(
            crossed,
            [When(inside, [(crossed, "0")], lasting)],
            [When(f"{excess} > 0", crossing)],
        ),
        When(crossed, [(OPEN, "0")]),
    ]


def _pace(program: Program, name: str, actuator: Actuator, before: str, period: float) -> None:
    """`Pace`."""
    if actuator.max_step:
        # The gate's slack is too fine for 32-bit floats, so the line is drawn midway between the steps that matter.
        steps = {abs(a - b) for a in actuator.levels for b in actuator.levels}
        if barred := {step for step in steps if step > actuator.max_step * (1 + 1e-9)}:
            program.permits.append(f"abs({name} - {before}) < {(max(steps - barred) + min(barred)) / 2!r}")
    if actuator.min_on or actuator.min_off:
        held, was_on = f"_gate_held_{name}", f"({before} != {actuator.safe!r})"
        alike = f"({name} != {actuator.safe!r}) == {was_on}"
        wait = f"{ticks(actuator.min_on, period)} if {was_on} else {ticks(actuator.min_off, period)}"
        program.memory.append(held)
        program.permits.append(f"{alike} or {held} >= ({wait})")
        program.commit.append((held, f"{held} + 1 if {alike} else 1"))


def _remembered(filters: Filters) -> list[str]:
    """The variables that are started, or that an update reads before it has set them."""
    memory = [name for name, _ in filters.start]
    fresh: set[str] = set()
    for name, text in filters.update:
        memory += sorted(each for each in Expression(text).names - fresh if each.startswith("_"))
        fresh.add(name)
    return list(dict.fromkeys(memory))
