"""One round of planning: find the twin, work out Q on it, and keep the policy in force unless that is beaten."""

from dataclasses import replace

import numpy as np

from qloop.controller.learning.twin.identify import identify
from qloop.controller.learning.twin.mechanics.joints import too_many_joints
from qloop.controller.learning.twin.mechanics.journey import Journeys, Played
from qloop.controller.learning.twin.mechanics.reach import with_table
from qloop.controller.learning.twin.mechanics.task import with_task
from qloop.controller.learning.twin.planned import Plan
from qloop.controller.learning.twin.regulator import design
from qloop.controller.learning.twin.rehearsal import Outcome, Rehearsal
from qloop.controller.model.estimator import in_mid_range, make_estimator
from qloop.controller.model.prediction import track
from qloop.controller.model.record import Record
from qloop.controller.model.twin import Twin
from qloop.controller.policy.agent import Constant
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats, Log

RECENT = 500  # rows, which is enough for the estimate to forget how it began
WORSE = 1.1  # times the cost of the policy in force, in rehearsal: beyond what noise explains
RELAY_SECONDS = 60  # between switches: a relay has no other way to hold a target, and at this pace lasts for years
CHATTER = 0.25  # of an output's range, moved in the average period


def plan(log: Log, course: Floats, incumbent: Twin | None, in_force: QFunction | None, prior: Twin | None) -> Plan:
    """`course` is the setpoints of the coming periods. The same arguments give the same plan."""
    rig, found = log.rig, identify(log, incumbent, prior)
    twin, facts = found.twin, {"error": found.error, "notes": found.notes + too_many_joints(log)}
    if twin:
        twin = with_task(twin, log, incumbent)
    if twin is None or (twin is incumbent and in_force is not None and in_force.twin is not None):
        return Plan(twin, None, facts)
    cost = rig.cost_expression.text if rig.cost_expression else twin.cost
    if cost is None:  # only the device knows the task, and it has not yet shown any of it
        return Plan(twin, None, facts)
    # A setpoint drawn at random for practice is as likely to be anywhere in its range.
    random = [it.value is None and not it.schedule for it in rig.setpoints.values()]
    course = np.where(random, [sum(rig.ends(name)) / 2 for name in rig.setpoints], course)
    regulator = design(rig, twin, str(cost), _latest_point(log, twin), course)
    challenger = QFunction(Filters(), (), twin, regulator)
    rehearsal: Rehearsal | Journeys = Rehearsal(rig, twin, regulator, course)
    if twin.form == "mechanics":
        journeys = Journeys(log, challenger)
        challenger = with_table(journeys, in_force)
        rehearsal = journeys if challenger.value or (in_force and in_force.value) else rehearsal
    function: QFunction | None = challenger
    outcome = rehearsal.play(agent_of(rig, challenger))
    # Journeys are too few to favour a policy whose own twin has just been beaten.
    if in_force is not None and not (isinstance(rehearsal, Journeys) and in_force.regulator):
        theirs = rehearsal.play(agent_of(rig, in_force))
        if outcome.cost - theirs.cost > (WORSE - 1) * abs(theirs.cost) + regulator.grain:
            function, outcome = None if in_force.regulator else replace(in_force, twin=twin), theirs
    idle = rehearsal.play(Constant(tuple(rig.spec.safe.values())))
    return Plan(twin, function, facts | {"verdict": _verdict(rig, twin, outcome, idle)}, found.drifted)


def _latest_point(log: Log, twin: Twin) -> Floats:
    """The estimate at the end of the log; or, if that is empty, in the middle of every sensor's range."""
    if len(log):
        return np.asarray(track(make_estimator(log.rig, twin), Record.of(log[-RECENT:])).points[-1])
    return in_mid_range(log.rig, twin).point


def _verdict(rig: Rig, twin: Twin, outcome: Outcome | Played, idle: Outcome | Played) -> list[str]:
    """What is wrong with a policy, and the likely cause."""
    if outcome.cost >= idle.cost:
        unmoved = [name for name in twin.inputs if rig.cost_expression and name in rig.cost_expression.names]
        cause = (
            f"no output has been seen to move {' or '.join(unmoved)}"
            if unmoved
            else "the outputs are too weak for the task, or the cost is least with them safe"
        )
        return [f"On the twin the policy does no better than doing nothing. The likely cause: {cause}."]
    relays = all(len(it.levels) <= 2 for it in rig.actuators.values())
    if outcome.movement <= CHATTER or (relays and rig.period / outcome.movement > RELAY_SECONDS):
        return []
    cause = "the readings are noisy, or the period is too long for the device"
    if any(it.listed for it in rig.actuators.values()):
        cause = (
            f"no level holds the target; {'set min_on and min_off' if relays else 'add levels'} or charge for change()"
        )
    return [f"The policy chatters, by {outcome.movement:.0%} of an output's range a period. The likely cause: {cause}."]
