"""Fitting a mechanism to a log."""

from qloop.controller.learning.twin.mechanics.equations import Noises, make_twin
from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.joints import MOST_JOINTS, Joint, find_joints
from qloop.controller.learning.twin.mechanics.motion import Motion
from qloop.controller.learning.twin.mechanics.refine import refine, reweighed
from qloop.controller.learning.twin.mechanics.regression import FEWEST_ROWS, regress
from qloop.controller.model.twin import Twin
from qloop.controller.rig.periods import QUICK
from qloop.controller.store.rows import Log


def fit(log: Log, incumbent: Twin | None = None, prior: Twin | None = None) -> Twin | None:
    """None if the log is not a mechanism's. The fit starts afresh each time, so that no early mistake lasts."""
    if len(log.transitions) < FEWEST_ROWS or not (joints := _joints(log)):
        return None
    motion = Motion(log, joints)
    if (found := regress(motion)) is None:
        return None
    form, noises = refine(found.form, motion, Noises.guess(motion, found.errors))
    return make_twin(form, motion, noises)


def refit(log: Log, twin: Twin, prior: Twin | None = None) -> Twin | None:
    """The same terms, with their weights fitted to this log."""
    if len(log.transitions) < FEWEST_ROWS:
        return None
    form, noises = Form.of(log.rig, twin), Noises.of(twin)
    motion = Motion(log, form.joints)
    return make_twin(reweighed(form, motion, noises), motion, noises)


def _joints(log: Log) -> list[Joint]:
    rig = log.rig
    if rig.period >= QUICK and not rig.environment and not any(it.wrap for it in rig.sensors.values()):
        return []
    joints = find_joints(log)
    if len(joints) > MOST_JOINTS and rig.cost_expression:  # the others may be along for the ride, as a thermometer is
        joints = [joint for joint in joints if joint.turn or rig.cost_expression.names.intersection(joint.sensors)]
    return joints if len(joints) <= MOST_JOINTS else []
