"""A twin as a simulator."""

import math
from collections.abc import Mapping

import numpy as np

from qloop.controller.kernels.native import run
from qloop.controller.model.estimator import make_estimator, send, start
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, FIRST, Log


class TwinPlant:
    """Each episode begins as one in the log did. Its noise is like the device's.

    Measured inputs, such as the weather, go on from there as they did in the log, and come round at its end.
    """

    def __init__(self, rig: Rig, twin: Twin, log: Log) -> None:
        believed = ~log.marked(FALSE_READING)
        self._rig, self._estimator, self._readings = rig, make_estimator(rig, twin), log.readings[believed]
        first = log.marked(FIRST)[believed]
        self._starts = np.flatnonzero(first) if first.any() else np.zeros(1, np.intp)
        self._inputs = [(twin.sensors.index(name), twin.point.index(name)) for name in twin.inputs]

    def reset(self, rng: np.random.Generator) -> None:
        self._rng, self._owed, self._row = rng, 0.0, int(rng.choice(self._starts))
        start(self._estimator, self._readings[self._row].copy())

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        estimator = self._estimator
        self._owed += dt / self._rig.period
        while self._owed > 0.5:
            self._owed -= 1
            send(estimator, np.array([outputs[name] for name in self._rig.actuators], np.float64))
            run(estimator.step, estimator.point, estimator.point)
            self._row = (self._row + 1) % len(self._readings)
            for column, place in self._inputs:
                if math.isfinite(reading := self._readings[self._row, column]):
                    estimator.point[place] = reading

    def read(self) -> Mapping[str, float]:
        estimator, shown = self._estimator, np.empty(len(self._rig.sensors))
        run(estimator.read, estimator.point, shown)
        shown += estimator.noise * self._rng.standard_normal(len(shown))
        sensors = zip(self._rig.sensors.items(), shown.tolist(), strict=True)
        return {name: it.around(value - sum(it.ends) / 2) + sum(it.ends) / 2 for (name, it), value in sensors}
