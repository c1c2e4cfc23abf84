"""A twin as a simulator."""

from collections.abc import Mapping

import numpy as np

from qloop.controller.kernels.native import run
from qloop.controller.model.estimator import make_estimator, send, start
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats


class TwinPlant:
    """Each episode begins at one of the readings in `starts`. Its noise is like the device's."""

    def __init__(self, rig: Rig, twin: Twin, starts: Floats) -> None:
        self._rig, self._estimator, self._starts = rig, make_estimator(rig, twin), starts

    def reset(self, rng: np.random.Generator) -> None:
        self._rng, self._owed = rng, 0.0
        start(self._estimator, self._starts[rng.integers(len(self._starts))].copy())

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        estimator = self._estimator
        self._owed += dt / self._rig.period
        while self._owed > 0.5:
            self._owed -= 1
            send(estimator, np.array([outputs[name] for name in self._rig.actuators], np.float64))
            run(estimator.step, estimator.point, estimator.point)

    def read(self) -> Mapping[str, float]:
        estimator, shown = self._estimator, np.empty(len(self._rig.sensors))
        run(estimator.read, estimator.point, shown)
        shown += estimator.noise * self._rng.standard_normal(len(shown))
        sensors = zip(self._rig.sensors.items(), shown.tolist(), strict=True)
        return {name: it.around(value - sum(it.ends) / 2) + sum(it.ends) / 2 for (name, it), value in sensors}
