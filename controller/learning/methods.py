"""Which learner a rig gets."""

import pkgutil

from qloop.controller.learning.learner import Learner
from qloop.controller.rig.schema import Rig

_LEARNERS = {
    "online": "qloop.controller.learning.online:OnlineLearner",
    "replay": "qloop.controller.learning.replay:ReplayLearner",
    "twin": "qloop.controller.learning.twin.learner:TwinLearner",
}


def method_of(rig: Rig) -> str:
    """The rig's method, with `auto` resolved. Whoever chooses the bins gets a method that uses them."""
    if rig.learning.method != "auto":
        return rig.learning.method
    return "replay" if rig.finite or rig.state else "twin"


def make_learner(rig: Rig, seed: int = 0) -> Learner:
    learner: Learner = pkgutil.resolve_name(_LEARNERS[method_of(rig)])(rig, seed)
    return learner
