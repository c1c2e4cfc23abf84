"""Q-learning on what the twin gets wrong.

Q is the twin's Q plus a correction for each pair of a coarse state and an action. The twin's Q is the cost and V of
the state that it predicts, so update (16.2) of the whole Q moves the correction towards

    (cost + V) where the device went − (cost + V) where the twin said it would + discount · the next correction.

Lags spread an output's effect over several periods, so the difference is summed over those: n-step Q-learning.
"""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from qloop.controller.learning.bellman import sample_target
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import Axis, QFunction, Table
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import Step

CELLS = 16  # coarse states: few enough that each is soon well visited
STEPS = 3  # periods, after the dead time, in which a wrong effect shows through the lags
DISCOUNT = 0.5  # over those: feedback soon undoes an error, and with it all trace of the action
FEWEST = 8  # visits to a pair, below which its standard error says little
DOUBT = 3.0  # standard errors that a difference must exceed to be believed
TRIAL = 60  # periods in a state over which its costs with and without a correction are compared


@dataclass
class Visit:
    cell: int
    action: int
    errors: float = 0.0  # the temporal differences since its outputs began to act


class Correction:
    """Learns the table of an agent that is in control.

    Coarse states can mislead, so a state's correction stays only if the measured costs there then fall.
    """

    def __init__(self, rig: Rig, agent: Lookahead) -> None:
        self._agent, self._actions = agent, Actions(rig)
        names = [name for name, blur in zip(rig.sensors, agent.riccati.blur, strict=False) if blur][:2]
        bins = round(CELLS ** (1 / len(names))) if names else 1
        axes = [Axis(name, name, np.linspace(*rig.ends(name), bins + 1)[1:-1]) for name in names or rig.names[:1]]
        cells = bins ** len(names)
        self._table = Table(tuple(axes), tuple(rig.actuators), np.zeros((cells, self._actions.count)))
        self._visits, self._q, self._squares = np.zeros((3, *self._table.q.shape))
        self._verdicts = np.zeros(cells)  # 1 if a state's correction has lowered its costs, −1 if it has failed to
        self._costs = [(deque[float](maxlen=TRIAL), deque[float]()) for _ in range(cells)]  # without it, and with
        agent.table = self._lookup = Greedy(rig, replace(agent.function, tables=(self._table,)))
        self._trail: deque[Visit] = deque()
        self._predicted = agent.riccati.origin.copy()

    def learn(self, step: Step, outputs: Values) -> None:
        agent, trail = self._agent, self._trail
        here = Visit(int(self._lookup.corners[0][0][0]), self._actions.nearest(outputs))
        if agent.flat_out or not step.linked or step.doubted:
            trail.clear()  # flat out, the errors dwarf those near rest, where the choice is close
        elif trail:
            self._judge(trail[-1].cell, step.cost)
            error = agent.temporal_difference(self._predicted)
            acting = list(trail)[: max(0, len(trail) - len(agent.estimator.flight))]
            for visit in acting:
                visit.errors += error
            if len(acting) == STEPS:
                self._update(trail.popleft(), self._table.q[here.cell, here.action])
        if not agent.flat_out:
            trail.append(here)
            self._predicted = agent.successor(outputs)

    def corrected(self) -> QFunction:
        """The policy, with the corrections that have proved themselves."""
        q = self._table.q * (self._verdicts[:, None] > 0)
        return replace(self._agent.function, tables=(replace(self._table, q=q),) if q.any() else ())

    def snapshot(self) -> Arrays:
        return {name: array.copy() for name, array in self._arrays().items()}

    def restore(self, arrays: Arrays) -> None:
        for name, array in self._arrays().items():
            array[:] = arrays[name]

    def _arrays(self) -> Arrays:
        learned = {"visits": self._visits, "q": self._q, "squares": self._squares}
        return learned | {"verdicts": self._verdicts, "table": self._table.q}

    def _update(self, visit: Visit, following: float) -> None:
        """(16.2), with a step size of 1/n for each pair."""
        pair, target = (visit.cell, visit.action), sample_target(visit.errors, DISCOUNT, following)
        if math.isfinite(target):
            self._visits[pair] += 1
            error = target - self._q[pair]
            self._q[pair] += error / self._visits[pair]
            self._squares[pair] += error * (target - self._q[pair])
            self._apply(visit.cell)

    def _apply(self, cell: int) -> None:
        """Only differences between actions matter, and only as far as they stand out from the noise."""
        known = self._visits[cell] >= FEWEST
        if known.sum() > 1 and self._verdicts[cell] >= 0 and len(self._costs[cell][0]) == TRIAL:
            q, errors = self._q[cell, known], np.sqrt(self._squares[cell, known]) / self._visits[cell, known]
            best = np.argmin(q + errors)
            self._table.q[cell, known] = np.maximum(q - q[best] - DOUBT * np.hypot(errors, errors[best]), 0.0)

    def _judge(self, cell: int, cost: float) -> None:
        before, since = self._costs[cell]
        (since if self._table.q[cell].any() else before).append(cost)
        if len(since) == TRIAL and len(before) == TRIAL:
            # Clipped, so that the tail of a move to a new setpoint cannot decide.
            costs = np.minimum([before, since], np.quantile([before, since], 0.9))
            saved, error = -np.diff(costs.mean(axis=1))[0], math.sqrt(costs.var(axis=1).sum() / TRIAL)
            if saved < 0:
                self._verdicts[cell], self._table.q[cell] = -1, 0.0
            elif saved > DOUBT * error:
                self._verdicts[cell] = 1
        if len(since) == TRIAL:
            since.clear()
