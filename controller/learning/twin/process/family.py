"""The process family: fit a twin to the log, and turn it into filters and tables."""

from functools import cached_property

import numpy as np

from qloop.controller.learning.twin.family import Family, Plan
from qloop.controller.learning.twin.process.goal import goals_of
from qloop.controller.learning.twin.process.model import GAIN
from qloop.controller.learning.twin.process.plant import TwinPlant
from qloop.controller.learning.twin.process.probe import Hints, Prober
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.policy.greedy import Greedy
from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import Floats, Log
from qloop.sim.plant import Plant

FIRST_FIT = 40
CHECK_EVERY = 120
TRIED = 8  # periods at a level after which it is not probed for its own sake


class ProcessFamily(Family):
    """For plants with lags, dead time and hidden state, whose cost asks for some reading."""

    def __init__(self, rig: Rig, seed: int) -> None:
        super().__init__(rig, seed)
        self._goals = goals_of(rig)
        self._prober = Prober(rig, self._goals, seed)

    def interval(self, steps: int) -> int:
        return min(steps // 2, CHECK_EVERY) if steps >= FIRST_FIT else FIRST_FIT - steps

    def plan(self, log: Log, steps: int, fresh: int, previous: Plan | None, prior: Arrays | None) -> Plan | None:
        # scipy's fitting takes a second to import, which a run that only resumes or decides need not wait for.
        from qloop.controller.learning.twin.process.design import design, pair
        from qloop.controller.learning.twin.process.identify import identify
        from qloop.controller.learning.twin.process.summary import is_wrong, summarise

        if not self._goals:
            return None
        known = Twin.from_arrays(previous.twin) if previous else None
        lent = Twin.from_arrays(prior).lent_to(self.rig) if prior else None
        found = identify(log, steps, fresh, known, lent, self._vital)
        if found is None:
            return None
        twin, owners = found.twin, pair(found.twin, self._goals)
        if previous and twin is known:
            function, facts = previous.function, previous.facts
        else:
            function, discount = design(self.rig, twin, self._goals, owners)
            facts = summarise(self.rig, twin, discount)
        facts = facts | {"probe": self._hints(log, steps, twin, owners, prior is not None)}
        wrong = any(is_wrong(self.rig, twin, goal.sensor) for goal in self._goals)
        return Plan(twin.to_arrays(), function, wrong, found.drifted, facts)

    def explore(
        self, values: Values, allowed: int, steps: int, plan: Plan | None, greedy: Greedy | None, best: int
    ) -> int:
        return self._prober.choose(values, allowed, steps, plan.facts["probe"] if plan else None, greedy, best)

    def restart(self) -> None:
        self._prober.restart()

    def predict(self, twin: Arrays, log: Log) -> Floats:
        return Twin.from_arrays(twin).predict(log)

    def plant(self, twin: Arrays) -> Plant:
        return TwinPlant(Twin.from_arrays(twin))

    @cached_property
    def _vital(self) -> set[str]:
        limited = {name for name, sensor in self.rig.sensors.items() if sensor.limit and not sensor.discrete}
        return limited | {goal.sensor for goal in self._goals}

    def _hints(self, log: Log, steps: int, twin: Twin, owners: dict[str, list[int]], informed: bool) -> Hints:
        moves, untried = [], []
        for j, knots in enumerate(twin.knots.values()):
            sensor = next(name for name, own in owners.items() if j in own)
            response = twin.responses[sensor]
            slowness = float(np.clip((response.lag_time(j) + response.delays[j]) / 15, 1, 5))
            moves.append((sensor, int(np.sign(response.paths[j, GAIN])), slowness))
            if steps <= self.window:
                untried += [(j, knot) for knot in knots.tolist() if np.sum(log.outputs[:, j] == knot) < TRIED]
        # Until the readings have come near their goals, even the sign of the twin's gain is in doubt.
        seen = [(goal, twin.responses[goal.sensor]) for goal in self._goals]
        near = all(goal.low < it.low + 1.5 * it.span and goal.high > it.low - 0.5 * it.span for goal, it in seen)
        return {
            "moves": moves,
            "untried": untried,
            "until": 0 if informed else self._prober.length * (1 if near else 3),
        }
