"""Q-learning from the sample mean of every transition seen, kept current by prioritized sweeping."""

import random
from typing import Any

import numpy as np

from qloop.controller.learning import sweep
from qloop.controller.learning.bellman import Model, settle
from qloop.controller.learning.binned import BinnedLearner, Rows, limit_charge
from qloop.controller.learning.learner import Values
from qloop.controller.learning.qfunction import Arrays, QFunction
from qloop.controller.learning.tally import EDGE, PAIR, STATE, TOTALS, Records
from qloop.controller.log import LIMITED, LINKED, TERMINAL, TRUNCATED, Log
from qloop.controller.rig.schema import Rig

# Work is counted in edges visited, so that a seed repeats exactly.
WORK_PER_SECOND = 2e7  # on a slow machine
SHARE_OF_PERIOD = 0.1  # that one call may take in real time
STEP_WORK = 1e5  # the most that one step may sweep
FREEZE_WORK = 6e7
ABSORB_WORK = 3e9
PRECISION = 1e-7  # of a frozen Q, relative to the spread of the costs


class ReplayLearner(BinnedLearner):
    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._random = random.Random(seed).random
        self.prepare(realtime=False)
        self._clear()
        sweep.choose(self._states, self._pairs, self._edges, self._totals, 0, self.actions.mask(1), 0.0)
        self._allowed = self._x = 0
        self.learn(0.0, 0, TERMINAL)
        self._solve(1)
        self._clear()

    def prepare(self, realtime: bool) -> None:
        spare = SHARE_OF_PERIOD * self.rig.period * WORK_PER_SECOND if realtime else np.inf
        self._burst, self._freeze_work = min(STEP_WORK, spare), min(FREEZE_WORK, spare)
        self._income = self._burst if realtime else 1000.0

    def choose(self, values: Values, allowed: int) -> int:
        cell = self._encode(values)
        self._x, self._allowed = self._numbers.get(cell) or self._meet(cell), allowed
        mask = self.actions.mask(allowed)
        return sweep.choose(self._states, self._pairs, self._edges, self._totals, self._x, mask, self._random())

    def learn(self, cost: float, action: int, flags: int) -> None:
        x = 0 if flags & TERMINAL else self._x
        if x and self._allowed & ~self._masks[x]:
            self._masks[x] |= self._allowed
            self._pairs["allowed"][x] |= self.actions.mask(self._allowed)
        self._solved = None
        edges = sweep.learn(
            self._states,
            self._pairs,
            self._edges,
            self._totals,
            flags & LINKED != 0,
            float(cost),
            flags & LIMITED != 0,
            x,
            -1 if flags & (TERMINAL | TRUNCATED) else action,
            self._income,
            self._burst,
        )
        if edges == len(self._edges):
            self._edges = _grown(self._edges)

    def absorb(self, log: Log) -> None:
        super().absorb(log)
        rows, _ = self._solve(ABSORB_WORK)
        values = np.where(rows.allowed & (rows.visits > 0), rows.q, np.inf).min(axis=1)
        states = self._states[1 : len(values) + 1]
        moved = np.where(np.isfinite(values), values - states["value"], 0.0)
        states["value"] += moved
        states["hope"] += moved

    def freeze(self) -> QFunction:
        return self._function(self._solution()[0], sweep.worst_value(self._totals))

    def describe(self) -> dict[str, Any]:
        rows, residual = self._solution()
        facts = self._convergence(rows, int(self._totals["steps"]), residual, estimated=False)
        facts["drift_alarms"] = alarms = int(self._totals["forgotten"])
        if alarms:
            facts["notes"].append(
                f"Drift: fresh transitions contradicted old ones {alarms:,} times, and outweigh them."
            )
        return facts

    def snapshot(self) -> Arrays:
        states, edges = self._totals["states"], self._totals["edges"]
        parts = {"states": self._states[:states], "pairs": self._pairs[:states], "edges": self._edges[:edges]}
        return {name: part.copy() for name, part in parts.items()} | {"totals": np.array([self._totals])}

    def restore(self, arrays: Arrays) -> None:
        self._states, self._pairs, self._edges = (
            _grown(arrays[name].astype(kind)) for name, kind in (("states", STATE), ("pairs", PAIR), ("edges", EDGE))
        )
        self._totals = arrays["totals"].astype(TOTALS)[0]
        self._numbers = {cell: x for x, cell in enumerate(arrays["states"]["cell"].tolist()) if x}
        self._masks = [0] * len(arrays["states"])  # those of `_pairs` that need not be written again
        self._solved: tuple[Rows, float] | None = None

    def _clear(self) -> None:
        totals = np.zeros(1, TOTALS)
        totals["discount"], totals["states"], totals["edges"] = self.discount, 1, 1
        totals["p"] = [2, 0.03, 1, 1e-3, 1, 2, 100, 0.1]
        pairs = np.zeros((1, self.actions.count), PAIR)
        self.restore({"states": np.zeros(1, STATE), "pairs": pairs, "edges": np.zeros(1, EDGE), "totals": totals})

    def _meet(self, cell: int) -> int:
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
        totals = self._totals
        states, pairs = self._states[: totals["states"]], self._pairs[: totals["states"]]
        edges, visits, spread = self._edges[1 : totals["edges"]], pairs["weight"].copy(), totals["high"] - totals["low"]
        pair = edges["source"].astype(np.int64) * self.actions.count + edges["action"]
        cost = np.bincount(pair, edges["weight"] * edges["cost"], visits.size).reshape(visits.shape)
        cost = (cost + limit_charge(spread, self.discount) * pairs["limited"]) / np.maximum(visits, 1e-9)
        usable = pairs["allowed"] & (visits > 0)
        weight = self.discount * edges["weight"] / visits.ravel()[pair]
        model = Model(np.where(usable, cost, np.inf), pair, edges["target"].astype(np.int64), weight)
        values, q = np.where(usable.any(axis=1), states["value"], sweep.worst_value(totals)), np.empty(visits.shape)
        values[0] = 0.0
        sweeps = int(work / (len(edges) + 2 * visits.size))
        residual, _ = settle(model, values, q, self.discount, PRECISION * (spread or 1.0), sweeps)
        rows = Rows(states["cell"], q, visits * usable, pairs["allowed"], states["changed"])
        return Rows(*(part[1:] for part in rows)), residual


def _grown(records: Records) -> Records:
    """A copy with room for half as many again. The system gives memory only to the part that gets used."""
    larger = np.zeros((len(records) * 3 // 2 + 64, *records.shape[1:]), records.dtype)
    larger[: len(records)] = records
    return larger
