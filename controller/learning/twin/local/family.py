"""Planning and exploring with a local twin."""

import math
import random
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from qloop.controller.learning.twin.family import Family, Plan
from qloop.controller.policy import grid
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.limits import bounds_of
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log

if TYPE_CHECKING:
    from qloop.controller.learning.twin.local.model import LocalModel

FEWEST = 30  # transitions to fit anything to
SPELL = 100  # transitions; exploring takes spells number 0, 1, 4, 9, ... and so fades but never stops
WRONG = 0.35  # unexplained share of a step, on fresh readings


class LocalFamily(Family):
    """Fitting needs scipy, which is imported only by the process that plans."""

    window = 10_000
    default_steps = 6000

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._actions = Actions(rig)
        self._random = random.Random(f"probe {seed}")
        self._bounds = list(bounds_of(rig))
        self._probe = self._actions.safe

    def interval(self, steps: int) -> int:
        return min(2000, max(FEWEST, steps // 6))

    def explore(
        self, values: Values, allowed: int, steps: int, plan: Plan | None, greedy: Greedy | None, best: int
    ) -> int:
        if plan is None or greedy is None:
            # Each probe is held for a few ticks, so that slow devices answer, and none is made near a limit.
            if self._random.random() < 0.3:
                self._probe = self._random.randrange(self._actions.count)
            near = any(-5 * it.margin < it.excess(values[it.index]) <= 0 for it in self._bounds)
            return self._actions.safe if near else self._probe
        spell = steps // SPELL
        # A table that was rolled back to has another grid than the plan's.
        alike = greedy.function is plan.function and plan.twin["curious"].shape == plan.function.tables[0].q.shape
        if not alike or not (plan.facts["lost"] or math.isqrt(spell) ** 2 == spell):
            return best
        cells, weights = greedy.corners[0]
        mask = self._actions.mask(allowed)
        return grid.least(weights @ plan.twin["curious"][cells], mask, mask)

    def plan(self, log: Log, steps: int, fresh: int, previous: Plan | None, prior: Arrays | None) -> Plan | None:
        from qloop.controller.learning.twin.local.model import LocalModel, examples
        from qloop.controller.learning.twin.local.tables import grid_axes, solve_tables

        twin = examples(log)
        if prior is not None and len(twin["cost"]) < len(prior["cost"]):
            twin = self._pool(twin, prior)
        if len(twin["cost"]) < FEWEST:
            return None
        model = LocalModel(self.rig, twin)
        if (axes := grid_axes(self.rig, model)) is None:
            return None
        table, curious = solve_tables(self.rig, model, axes)
        share = self._unexplained(previous, log[-fresh - 1 :], model)
        notes = [f"Twin: local fits of {len(twin['cost']):,} transitions, on a grid of {table.cells:,} states."]
        if share is not None:
            notes.append(f"On fresh readings it misses {share:.1%} of a typical step.")
        lost = bool(np.ptp(table.q) <= 1e-3 * np.abs(twin["cost"]).max())
        facts = {"unexplained": share, "lost": lost, "notes": notes}
        wrong = share is not None and share > WRONG and steps > 10 * FEWEST
        return Plan(twin | {"curious": curious}, QFunction(Filters(), (table,)), wrong, facts=facts)

    def predict(self, twin: Arrays, log: Log) -> Floats:
        plant, predicted = _Plant(self.rig, twin), np.full(log.readings.shape, np.nan)
        fresh, false = True, log.marked(FALSE_READING)
        for row, first in enumerate(log.marked(FIRST)):
            fresh |= first
            if fresh and false[row]:
                continue
            if fresh:
                plant.x, fresh = plant.model.chart.coordinates(log.readings[[row]]), False
            predicted[row] = list(plant.read().values())
            plant.step(dict(zip(self.rig.actuators, log.outputs[row], strict=True)), self.rig.period)
        return predicted

    def plant(self, twin: Arrays) -> "_Plant":
        return _Plant(self.rig, twin)

    def _pool(self, twin: Arrays, prior: Arrays) -> Arrays:
        """The prior's transitions fill in only where the device has not been."""
        from scipy.spatial import KDTree

        keep = np.ones(len(prior["cost"]), np.bool_)
        if len(twin["cost"]):
            spans = np.array([sensor.span or 1.0 for sensor in self.rig.sensors.values()])
            keep = KDTree(twin["before"] / spans).query(prior["before"] / spans)[0] > 0.1
        return {name: np.concatenate([prior[name][keep], part]) for name, part in twin.items()}

    def _unexplained(self, previous: Plan | None, log: Log, model: "LocalModel") -> float | None:
        """How much of a typical step the previous twin missed on transitions that it had not seen."""
        from qloop.controller.learning.twin.local.model import LocalModel, examples

        new = examples(log)
        if previous is None or len(new["cost"]) < 10:
            return None
        old = LocalModel(self.rig, previous.twin)
        if len(old.chart.span) != len(model.chart.span):
            return None
        before, after = old.chart.coordinates(new["before"]), old.chart.coordinates(new["after"])
        errors = old.chart.difference(after, old.step(before, new["outputs"][:, None])[0][:, 0])
        typical = np.abs(model.targets[:, :-1]).mean(axis=0) + 1e-4 * model.chart.span
        return float((np.abs(errors).mean(axis=0) / typical).max())


class _Plant:
    """Starts where one of the measured episodes did."""

    def __init__(self, rig: Rig, twin: Arrays) -> None:
        from qloop.controller.learning.twin.local.model import LocalModel

        self._rig, self.model = rig, LocalModel(rig, twin)
        self._starts = self.model.before[twin["first"]] if twin["first"].any() else self.model.before[:1]
        self.x = self._starts[:1]

    def reset(self, rng: np.random.Generator) -> None:
        self.x = self._starts[[rng.integers(len(self._starts))]]

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        chart = self.model.chart
        for _ in range(math.ceil(periods := round(dt / self._rig.period, 6))):
            after = self.model.step(self.x, np.array([[[outputs[name] for name in self._rig.actuators]]]))[0][:, 0]
            moved = chart.wrap(self.x + min(periods, 1.0) * chart.difference(after, self.x))
            self.x, periods = np.clip(moved, chart.low, chart.high), periods - 1

    def read(self) -> Mapping[str, float]:
        return dict(zip(self._rig.sensors, self.model.chart.readings(self.x)[0].tolist(), strict=True))
