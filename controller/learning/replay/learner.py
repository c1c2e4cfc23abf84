"""Q-learning from the sample mean of every transition seen, kept current by prioritized sweeping."""

import random
from typing import Any

import numpy as np

from qloop.controller.kernels.jit import bound
from qloop.controller.learning.bellman import value_iteration
from qloop.controller.learning.binned import BinnedLearner, Rows, limit_charge
from qloop.controller.learning.entries import Records
from qloop.controller.learning.replay import sweep
from qloop.controller.learning.replay.bonus import ESTIMATE, worst_value
from qloop.controller.learning.replay.tally import EDGE, PAIR, STATE, TOTALS, observed_model
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import Log, Step

# Work is counted in edges visited, so that a seed repeats exactly.
WORK_PER_SECOND = 2e7  # on a slow machine
SHARE_OF_PERIOD = 0.1  # that one call may take in real time
STEP_WORK = 300.0  # of a simulated step, on average
HEAD_START = 5e6  # more for the first steps, when every one may change the whole plan
BURST_WORK = 1e5  # the most of any step
FREEZE_WORK = 1e8
ABSORB_WORK = 3e9
PRECISION = 1e-7  # of a frozen Q, relative to the spread of the costs

_PARTS = {"states": STATE, "pairs": PAIR, "edges": EDGE, "totals": TOTALS}


class ReplayLearner(BinnedLearner):
    _states: Records
    _pairs: Records
    _edges: Records
    _box: Records
    _masks: list[int]  # by state, the allowed actions that are known to be marked in `_pairs`
    _age: int
    _solved: tuple[Rows, float] | None

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._random = random.Random(seed).random
        self._row = np.zeros(self.actions.count, ESTIMATE)
        self._x = self._allowed = 0
        self.prepare(realtime=False)
        self._clear()
        memory = self._states, self._pairs, self._edges, self._box, self._row
        self._choose = bound(sweep.choose, *memory, 0, self.actions.mask(1), 0.0)
        self._learn = bound(sweep.learn, *memory, 0, 0, 0.0, 0, 0.0, 0.0)
        self._solve(1)  # so that its kernels are compiled before the first tick

    def prepare(self, realtime: bool) -> None:
        spare = SHARE_OF_PERIOD * self.rig.period * WORK_PER_SECOND if realtime else np.inf
        self._burst, self._freeze_work = min(BURST_WORK, spare), min(FREEZE_WORK, spare)
        self._income = self._burst if realtime else STEP_WORK

    def choose(self, values: Values, allowed: int) -> Values:
        cell = self._encode(values)
        self._x, self._allowed = self._numbers.get(cell) or self._add_state(cell), allowed
        mask, uniform = self.actions.mask(allowed), self._random()
        action = self._choose(self._states, self._pairs, self._edges, self._box, self._row, self._x, mask, uniform)
        return self.actions.values[action]

    def learn(self, step: Step, outputs: Values) -> None:
        x, action = 0 if step.terminal else self._x, self.actions.nearest(outputs)
        if x and self._allowed & ~self._masks[x]:
            self._masks[x] |= self._allowed
            self._pairs["allowed"][x] |= self.actions.mask(self._allowed)
        self._solved, self._age = None, self._age + 1
        memory = self._states, self._pairs, self._edges, self._box, self._row
        income = self._income + HEAD_START / (self._age + 2000)
        if self._learn(*memory, x, action, float(step.cost), step.flags, income, self._burst) == len(self._edges):
            self._edges = _grown(self._edges)

    def absorb(self, log: Log) -> None:
        """Afterwards the values are those of the observed model, however little sweeping has kept up."""
        super().absorb(log)
        values = self._solve(ABSORB_WORK)[0].q.min(axis=1)
        np.copyto(self._states["value"][1 : len(values) + 1], values, where=np.isfinite(values))

    def freeze(self) -> QFunction:
        return self._function(self._solution()[0], worst_value(self._totals))

    def describe(self) -> dict[str, Any]:
        rows, residual = self._solution()
        facts = self._convergence(rows, int(self._totals["steps"]), residual, estimated=False)
        facts["drift_alarms"] = alarms = int(self._totals["alarms"])
        if alarms:
            facts["notes"].append(f"Drift: old transitions were discounted {alarms:,} time(s), as fresh ones differed.")
        return facts

    def snapshot(self) -> Arrays:
        """One array for each field, so that storing them takes little memory at a time."""
        parts = dict(zip(_PARTS, (*self._used(), self._box), strict=True))
        return {f"{name}.{field}": part[field].copy() for name, part in parts.items() for field in _fields(name)}

    def restore(self, arrays: Arrays) -> None:
        parts = [np.zeros(arrays[f"{name}.{_fields(name)[0]}"].shape, kind) for name, kind in _PARTS.items()]
        for name, part in zip(_PARTS, parts, strict=True):
            for field in _fields(name):
                part[field] = arrays[f"{name}.{field}"]
        self._take(*parts)

    def _clear(self) -> None:
        box = np.zeros(1, TOTALS)
        box["discount"], box["states"], box["edges"] = self.discount, 1, 1
        self._take(np.zeros(1, STATE), np.zeros((1, self.actions.count), PAIR), np.zeros(1, EDGE), box)

    def _take(self, states: Records, pairs: Records, edges: Records, box: Records) -> None:
        self._states, self._pairs, self._edges = _grown(states), _grown(pairs), _grown(edges)
        self._box, self._totals = box, box[0]  # an array of one record is passed to a kernel faster than the record
        self._numbers = {cell: x for x, cell in enumerate(states["cell"].tolist()) if x}
        self._masks = [0] * len(states)
        self._age, self._solved = int(self._totals["steps"]), None

    def _used(self) -> tuple[Records, Records, Records]:
        states, edges = self._totals["states"], self._totals["edges"]
        return self._states[:states], self._pairs[:states], self._edges[:edges]

    def _add_state(self, cell: int) -> int:
        self._numbers[cell] = x = len(self._masks)
        self._masks.append(0)
        if x == len(self._states):
            self._states, self._pairs = _grown(self._states), _grown(self._pairs)
        self._states["cell"][x], self._totals["states"] = cell, x + 1
        return x

    def _solution(self) -> tuple[Rows, float]:
        self._solved = self._solved or self._solve(self._freeze_work)
        return self._solved

    def _solve(self, work: float) -> tuple[Rows, float]:
        """Q on the observed model, finished from where sweeping has got to, and its Bellman residual."""
        totals, spread = self._totals, self._totals["high"] - self._totals["low"]
        states, pairs, edges = self._used()
        model = observed_model(pairs, edges, self.discount, limit_charge(spread, self.discount))
        visits = pairs["weight"] * pairs["allowed"]
        values, q = np.where(visits.any(axis=1), states["value"], worst_value(totals)), np.empty(visits.shape)
        values[0] = 0.0
        sweeps = int(work / (len(edges) + 2 * visits.size))
        residual, _ = value_iteration(model, values, q, self.discount, PRECISION * (spread or 1.0), sweeps)
        rows = (states["cell"], q, visits, pairs["allowed"], states["changed"])
        return Rows(*(part[1:] for part in rows)), residual


def _fields(part: str) -> tuple[str, ...]:
    return _PARTS[part].names or ()


def _grown(records: Records) -> Records:
    """A copy with room for half as many again. The system gives memory only to the part that gets used."""
    larger = np.zeros((len(records) * 3 // 2 + 64, *records.shape[1:]), records.dtype)
    larger[: len(records)] = records
    return larger
