"""Asynchronous Q-learning: each transition updates one entry, once, as it happens."""

import random
from typing import Any

import numpy as np

from qloop.controller.kernels.jit import bound, lean
from qloop.controller.learning.binned import BinnedLearner, Rows, limit_charge
from qloop.controller.learning.entries import ENTRY, NOWHERE, Record, Records, make_scheme
from qloop.controller.learning.online.explore import explore
from qloop.controller.learning.update import greedy, update
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import BRAKED, LIMITED, LINKED, TERMINAL, TRUNCATED, Step

_KEPT = ("rule", "steps", "low", "high")  # of the scheme, in a snapshot
_NOTHING = (NOWHERE, 0, 0.0, 0)  # as a tick's state, action, cost and flags


@lean
def _initialise(table: Records, scheme: Record, x: int, cost: float) -> None:
    """Take the untried actions of x to go on costing this for ever.

    In a task without an end, a first guess of zero would make doing nothing look best wherever visits are few.
    """
    for u in range(table.shape[1]):
        if not table[x, u].visits:
            table[x, u].q = cost / (1 - scheme.discount)


@lean
def _learn(table: Records, scheme: Record, y: int, v: int, cost: float, flags: int) -> None:
    """The pair in `scheme` has led to y at this cost. v has been applied there, and (y, v) takes its place."""
    x, u = scheme.state, scheme.action
    scheme.state, scheme.action = NOWHERE if flags & TERMINAL else y, v
    if not flags & TERMINAL:
        for w in range(table.shape[1]):
            table[y, w].seen |= table[y, w].allowed
    if not flags & LINKED or x == NOWHERE:
        scheme.length = 0
        return
    if scheme.endless and not scheme.steps:
        scheme.low = scheme.high = cost
    scheme.low, scheme.high = min(scheme.low, cost), max(scheme.high, cost)
    if scheme.endless:
        _initialise(table, scheme, x, cost)
        if not table[y, greedy(table, y, 0.0)].visits:
            _initialise(table, scheme, y, cost)
    if flags & (LIMITED | BRAKED):
        cost += limit_charge(scheme.high - scheme.low, scheme.discount)
    entry, favourite = table[x, u], greedy(table, x, 0.0)
    target = update(table, table, scheme, x, u, cost, scheme.state, NOWHERE if flags & TRUNCATED else v)
    entry.target += (target - entry.target) * 2 / (entry.visits + 1)
    if greedy(table, x, 0.0) != favourite:
        entry.changed = scheme.steps


@lean
def _step(table: Records, schemes: Records, y: int, v: int, cost: float, flags: int, x: int, uniform: float) -> int:
    """Learn from the last tick and choose for this one, since a call costs more than either."""
    if y != NOWHERE:
        _learn(table, schemes[0], y, v, cost, flags)
    return NOWHERE if x == NOWHERE else explore(table, schemes[0], x, uniform)


class OnlineLearner(BinnedLearner):
    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._table = np.zeros((self.cells, self.actions.count), ENTRY)
        self._schemes = make_scheme(rig.learning, self.discount)
        self._scheme = self._schemes[0]
        may_end = rig.environment or rig.cost_expression is None or (rig.episode and rig.episode.done)
        self._scheme["endless"] = not may_end
        self._random = random.Random(seed).random
        self._masks: dict[int, int] = {}  # what each visited row of the table now allows
        self._outputs = self.actions.values
        self._x, self._chosen, self._pending = 0, 0, _NOTHING
        self._step = bound(_step, self._table, self._schemes, *_NOTHING, NOWHERE, 0.0)

    def choose(self, values: Values, allowed: int) -> Values:
        self._x = x = self._encode(values)
        if self._masks.get(x) != allowed:
            self._catch_up()
            self._masks[x], self._table["allowed"][x] = allowed, self.actions.mask(allowed)
        (y, v, cost, flags), self._pending = self._pending, _NOTHING
        self._chosen = self._step(self._table, self._schemes, y, v, cost, flags, x, self._random())
        return self._outputs[self._chosen]

    def learn(self, step: Step, outputs: Values) -> None:
        action = self._chosen if outputs is self._outputs[self._chosen] else self.actions.nearest(outputs)
        self._pending = (self._x, action, step.cost, step.flags)

    def freeze(self) -> QFunction:
        return self._function(self._rows(*self._visited()), self._scheme["high"] / (1 - self.discount))

    def snapshot(self) -> Arrays:
        cells, entries = self._visited()
        return {"cells": cells, "entries": entries} | {key: np.array(self._scheme[key]) for key in _KEPT}

    def restore(self, arrays: Arrays) -> None:
        cells = arrays["cells"]
        self._table[cells], self._masks = arrays["entries"], dict.fromkeys(cells.tolist(), 0)
        if arrays["rule"] != self._scheme["rule"]:
            self._table["other"][cells] = 0.0
        for key in _KEPT[1:]:
            self._scheme[key] = arrays[key]

    def describe(self) -> dict[str, Any]:
        cells, entries = self._visited()
        residual = np.abs(entries["target"] - entries["q"]).max(initial=0.0, where=entries["visits"] > 0)
        facts = self._convergence(self._rows(cells, entries), int(self._scheme["steps"]), float(residual), True)
        options = self.rig.learning
        if not options.step_converges(self.discount):
            facts["notes"].append(options.step_note(self.discount))
        return facts | {"rule": options.rule, "step_size_converges": options.step_converges(self.discount)}

    def _catch_up(self) -> None:
        pending, self._pending = self._pending, _NOTHING
        self._step(self._table, self._schemes, *pending, NOWHERE, 0.0)

    def _visited(self) -> tuple[Records, Records]:
        self._catch_up()
        cells = np.sort(np.fromiter(self._masks, np.intp, len(self._masks)))
        return cells, self._table.take(cells, axis=0)

    def _rows(self, cells: Records, entries: Records) -> Rows:
        return Rows(cells, entries["q"], entries["visits"], entries["seen"], entries["changed"].max(axis=1))
