"""A learner as the arrays of a snapshot."""

from contextlib import closing

from qloop.controller.learning.learner import Learner
from qloop.controller.learning.methods import make_learner
from qloop.controller.store.arrays import Arrays, nest
from qloop.controller.store.rows import Log


def snapshot_of(learner: Learner) -> Arrays:
    return nest("learner", learner.snapshot()) | nest("policy", learner.freeze().to_arrays())


def relearn(log: Log) -> Arrays:
    """A snapshot from the rows alone, in place of one that is damaged."""
    with closing(make_learner(log.rig, 0)) as learner:
        learner.absorb(log)
        learner.consolidate()
        return snapshot_of(learner)
