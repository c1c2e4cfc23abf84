"""From a twin to a Q function: a table for each goal and one for each limit, over shared filters."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.goal import Goal
from qloop.controller.learning.twin.process.limits import limit_table
from qloop.controller.learning.twin.process.state import Estimator
from qloop.controller.learning.twin.process.table import Tabulator
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of


def pair(twin: Twin, goals: list[Goal]) -> dict[str, list[int]]:
    """The actuators that pursue each goal, the strongest first. Each has a goal, and each goal has one."""
    effect = np.array([np.abs(twin.responses[goal.sensor].paths[:, model.GAIN]) for goal in goals]) + 1e-12
    effect /= effect.sum(axis=1, keepdims=True)
    paired = np.zeros(effect.shape, np.bool_)
    paired[linear_sum_assignment(-np.log(effect))] = True
    paired |= ~paired.any(axis=0) & (np.arange(len(goals))[:, None] == effect.argmax(axis=0))
    paired |= ~paired.any(axis=1, keepdims=True) & (effect == effect.max(axis=1, keepdims=True))
    return {
        goal.sensor: [int(j) for j in np.argsort(-effect[i], kind="stable") if paired[i, j]]
        for i, goal in enumerate(goals)
    }


def design(rig: Rig, twin: Twin, goals: list[Goal], owners: dict[str, list[int]]) -> tuple[QFunction, float]:
    """The Q function, and the longest discount in it."""
    estimators = {sensor: Estimator(twin, sensor, own[0]) for sensor, own in owners.items()}
    tabulators = [Tabulator(rig, twin, goal, owners[goal.sensor], estimators[goal.sensor]) for goal in goals]
    tables = [tabulator.table() for tabulator in tabulators]
    worth = 10 * sum(float(np.ptp(table.q, axis=1).max()) for table in tables)
    for bound in bounds_of(rig):
        if bound.name in twin.responses:
            if bound.name not in estimators:
                lead = np.argmax(np.abs(twin.responses[bound.name].paths[:, model.GAIN]))
                estimators[bound.name] = Estimator(twin, bound.name, int(lead))
            if table := limit_table(rig, twin, bound, estimators[bound.name], worth):
                tables.append(table)
    start = tuple(line for estimator in estimators.values() for line in estimator.start)
    update = tuple(line for estimator in estimators.values() for line in estimator.update)
    return QFunction(Filters(start, update), tuple(tables)), max(each.discount for each in tabulators)
