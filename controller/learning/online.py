"""Asynchronous Q-learning: each transition updates one entry, once, as it happens."""

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.learning.bins import binned_state
from qloop.controller.learning.encoder import Encoder
from qloop.controller.learning.jit import kernel
from qloop.controller.learning.learner import Learner, Values
from qloop.controller.learning.qfunction import Arrays, QFunction, Table
from qloop.controller.log import LIMITED, LINKED, TERMINAL, Floats
from qloop.controller.rig.schema import Rig

Bools = NDArray[np.bool_]


@kernel
def update(q: Floats, visits: Floats, x: int, u: int, cost: float, discount: float, y: int, allowed: Bools) -> None:
    """Q(x, u) ← (1 − γ) Q(x, u) + γ (cost + discount · min over allowed v of Q(y, v))."""
    best = np.inf
    for v in range(len(allowed)):
        if allowed[v]:
            best = min(best, q[y, v])
    q[x, u] += (cost + discount * best - q[x, u]) / (1 + 0.05 * visits[x, u])
    visits[x, u] += 1


@kernel
def explore(q: Floats, visits: Floats, seen: Bools, x: int, allowed: Bools, coin: float, die: float) -> int:
    seen[x] |= allowed
    wander = coin < max(0.02, 1 / np.sqrt(1 + visits[x].sum() / 10))
    candidates = np.flatnonzero(allowed if wander else allowed & (q[x] == q[x][allowed].min()))
    return int(candidates[int(die * len(candidates))])


class OnlineLearner(Learner):
    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._filters, self._axes = binned_state(rig)
        self._encoder = Encoder(rig.names, self._filters, self._axes, to_cell=True)
        shape = (int(np.prod([axis.size for axis in self._axes])), self.actions.count)
        self.q, self.visits, self.seen = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.bool_)
        self.discount = rig.learning.discount or (0.99 if rig.finite else 0.97)
        self._random = random.Random(seed).random
        self._state = self._last_state = self._last_action = 0
        self._allowed = self.actions.mask(self.actions.all)
        self._worst = 0.0
        update(self.q[:1].copy(), self.visits[:1].copy(), 0, 0, 0.0, 0.0, 0, self._allowed)
        explore(self.q, self.visits, self.seen[:1].copy(), 0, self._allowed, 0.0, 0.0)

    def restart(self) -> None:
        self._encoder.restart()

    def choose(self, values: Values, allowed: int) -> int:
        self._state = self._encoder.encode(values)
        self._allowed = self.actions.mask(allowed)
        return explore(self.q, self.visits, self.seen, self._state, self._allowed, self._random(), self._random())

    def learn(self, cost: float, action: int, flags: int) -> None:
        if flags & LINKED:
            self._worst = max(self._worst, abs(cost))
            cost += 2 * self._worst if flags & LIMITED else 0.0
            discount = 0.0 if flags & TERMINAL else self.discount
            update(
                self.q,
                self.visits,
                self._last_state,
                self._last_action,
                cost,
                discount,
                self._state,
                self._allowed,
            )
        self._last_state, self._last_action = self._state, action

    def freeze(self) -> QFunction:
        table = Table(self._axes, tuple(self.rig.actuators), self.q.copy(), self.seen.copy(), self.visits.sum(1))
        return QFunction(self._filters, (table,))

    def snapshot(self) -> Arrays:
        return {"q": self.q.copy(), "visits": self.visits.copy(), "seen": self.seen.copy()}

    def restore(self, arrays: Arrays) -> None:
        self.q, self.visits, self.seen = arrays["q"], arrays["visits"], arrays["seen"]

    def describe(self) -> dict[str, Any]:
        return {"notes": []}
