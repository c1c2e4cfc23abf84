"""The twin as a simulator."""

from collections.abc import Mapping

import numpy as np

from qloop.controller.kernels.jit import kernel
from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.record import place
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.policy.grid import Ints
from qloop.controller.store.rows import Floats


@kernel
def _move(body: Floats, paths: Floats, delays: Ints, lags: Floats, pushes: Floats, places: Floats, y: float) -> float:
    """One period of one response. `pushes` holds what is to arrive in this period and in each later one."""
    for j in range(len(paths)):
        path = paths[j]
        out, lags[j, 0], lags[j, 1] = model.lag(
            path, model.rates(path), model.drive(path, places[j]), lags[j, 0], lags[j, 1]
        )
        pushes[delays[j]] += path[model.GAIN] * out
    y = model.advance(body, y, pushes[0])
    for period in range(len(pushes)):
        pushes[period] = pushes[period + 1] if period + 1 < len(pushes) else 0.0
    return float(y)


class TwinPlant:
    """It moves once a period, by the mean of the outputs over it, and is read with noise like the device's."""

    def __init__(self, twin: Twin) -> None:
        self._twin = twin

    def reset(self, rng: np.random.Generator) -> None:
        twin, self._rng = self._twin, rng
        self._y = {name: each.scaled(each.rest) for name, each in twin.responses.items()}
        self._memory = {
            name: (np.zeros((len(twin.knots), 2)), np.zeros(each.delays.max() + 1))
            for name, each in twin.responses.items()
        }
        self._elapsed, self._places = 0.0, np.zeros(len(twin.knots))

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        left = dt / self._twin.period
        places = np.array([place(knots, outputs[name]) for name, knots in self._twin.knots.items()])
        while left > 1e-9:
            part = min(left, 1.0 - self._elapsed)
            self._places += part * places
            self._elapsed, left = self._elapsed + part, left - part
            if self._elapsed > 0.999:  # clocks round, and a reading is due at the end of the period
                for name, it in self._twin.responses.items():
                    self._y[name] = _move(
                        it.body, it.paths, it.delays, *self._memory[name], self._places, self._y[name]
                    )
                self._elapsed -= 1.0
                self._places = self._elapsed * places

    def read(self) -> Mapping[str, float]:
        readings = dict(self._twin.constants)
        for name, each in self._twin.responses.items():
            reading = each.low + each.span * self._y[name] + each.noise * self._rng.standard_normal()
            readings[name] = round(reading / each.resolution) * each.resolution if each.resolution else reading
        return readings
