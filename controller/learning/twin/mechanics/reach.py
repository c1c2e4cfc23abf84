"""Giving a policy a table of V, where its regulator alone will not do."""

import math
from dataclasses import replace

import numpy as np

from qloop.controller.learning.twin.mechanics.joints import MOST_JOINTS
from qloop.controller.learning.twin.mechanics.journey import Journeys
from qloop.controller.learning.twin.mechanics.table import solve, still_fits
from qloop.controller.policy.qfunction import QFunction

HANDOVERS = (0.5, 0.25, 0.05)  # shares of the way from the least V to the median
WORSE = 0.1  # of the cost: a table that is nearly as good is kept, since it knows the way from every state
TIE = 0.01  # of the cost: within it the regulator is preferred, for its smooth outputs and its lack of steady error


def with_table(journeys: Journeys, in_force: QFunction | None) -> QFunction:
    """The journeys' policy, with a table if that makes it cheaper on the twin.

    A joint that swings may have a better way to the goal than the regulator's, which sees only what is near.
    """
    if len(journeys.moving) > MOST_JOINTS:  # each would take a ruler of its own
        return journeys.function
    alone = journeys.play_with(None)
    if alone.arrived and not journeys.swings:
        return journeys.function
    kept = in_force.value if in_force and still_fits(journeys, in_force) else None
    table = kept or solve(journeys)
    least, usual = float(table.values.min()), float(np.median(table.values))
    tables = [replace(table, handover=it) for it in (*(least + it * (usual - least) for it in HANDOVERS), -math.inf)]
    costs = np.array([journeys.play_with(it).cost for it in tables])
    best = float(costs.min())
    # A table knows no loads, so it would miss a setpoint by a steady error. There it must be clearly the better.
    if best > alone.cost + (-WORSE if journeys.moving else WORSE) * abs(alone.cost):
        return journeys.function
    return replace(journeys.function, value=tables[int(np.argmax(costs <= best + TIE * abs(best)))])
