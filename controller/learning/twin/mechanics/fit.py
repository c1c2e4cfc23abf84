"""Fitting a mechanism to a log."""

from dataclasses import replace

from qloop.controller.learning.twin.mechanics.equations import Noises, make_twin
from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.joints import BRISK, MOST_JOINTS, PATIENCE, modelled_joints, motorised
from qloop.controller.learning.twin.mechanics.motion import Motion
from qloop.controller.learning.twin.mechanics.refine import refine, reweighed
from qloop.controller.learning.twin.mechanics.regression import FEWEST_ROWS, regress
from qloop.controller.model.twin import Twin
from qloop.controller.store.rows import Log

CONCLUSIVE = 0.1  # of the accelerations: a twin that leaves less, of what is plainly a mechanism, has no rival


def fit(log: Log, incumbent: Twin | None = None, prior: Twin | None = None) -> Twin | None:
    """None if the log is not a mechanism's. The fit starts afresh each time, so that no early mistake lasts."""
    if len(log.transitions) < FEWEST_ROWS or not 0 < len(joints := modelled_joints(log)) <= MOST_JOINTS:
        return None
    motion = Motion(log, joints)
    if (found := regress(motion)) is None:
        return None
    form, noises = refine(found.form, motion, Noises.guess(motion, found.errors))
    twin = make_twin(form, motion, noises)
    telling = form.swings or any(joint.speed for joint in joints) or (len(joints) > 1 and motorised(log.rig))
    return replace(twin, facts={**twin.facts, "conclusive": found.unexplained < CONCLUSIVE and telling})


def has_no_rival(log: Log, twin: Twin | None) -> bool:
    """Whether no other form should be tried, given what `fit` found.

    The first small moves of a mechanism suit a linear model, which would then mislead the sensor check.
    """
    rig = log.rig
    expected = rig.environment or (
        rig.period <= BRISK and (motorised(rig) or any(it.wrap for it in rig.sensors.values()))
    )
    return bool((twin and twin.facts["conclusive"]) or (expected and len(log) < PATIENCE))


def refit(log: Log, twin: Twin, prior: Twin | None = None) -> Twin | None:
    """The same terms, with their weights fitted to this log."""
    if len(log.transitions) < FEWEST_ROWS:
        return None
    form, noises = Form.of(log.rig, twin), Noises.of(twin)
    motion = Motion(log, form.joints)
    return make_twin(reweighed(form, motion, noises), motion, noises)
