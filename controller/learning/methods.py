"""Which learner a rig gets."""

import pkgutil

from qloop.controller.learning.learner import Learner
from qloop.controller.rig.schema import Rig

_LEARNERS = {
    "online": "qloop.controller.learning.online.learner:OnlineLearner",
    "replay": "qloop.controller.learning.replay.learner:ReplayLearner",
    "twin": "qloop.controller.learning.twin.learner:TwinLearner",
}


def make_learner(rig: Rig, seed: int = 0) -> Learner:
    learner: Learner = pkgutil.resolve_name(_LEARNERS[rig.method])(rig, seed)
    return learner
