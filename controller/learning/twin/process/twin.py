"""The whole twin: a response for each continuous sensor. It is stored as JSON, with every number named."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qloop.controller.learning.qfunction import Arrays, from_text, to_text
from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import Record, place
from qloop.controller.log import Floats, Log
from qloop.drivers.errors import InputError


@dataclass(frozen=True, eq=False)
class Twin:
    period: float
    knots: dict[str, Floats]  # by actuator: the outputs at which its drives are given
    responses: dict[str, Response]
    constants: dict[str, float]  # the usual reading of each discrete sensor
    since: int = 0  # the step at which the device last changed
    fitted: int = 0  # the step at which this was fitted

    def drives(self, sensor: str, actuator: str, outputs: Floats | float) -> Floats:
        """The drive of some outputs: 0 if safe, and about 1 from one end of the levels to the other."""
        index = list(self.knots).index(actuator)
        return np.asarray(self.responses[sensor].drive(index, place(self.knots[actuator], outputs)))

    def record(self, log: Log, sensor: str) -> Record:
        return Record.of(log, sensor, list(self.knots.values()))

    def predict(self, log: Log) -> Floats:
        """Free-running readings. Of the log's own, only the first of each stretch is used."""
        if log.rig.period != self.period or list(log.rig.actuators) != list(self.knots):
            raise InputError("the twin was fitted for another period or other actuators; learn it again for this rig")
        predicted = log.readings.copy()
        for column, sensor in enumerate(log.rig.sensors if len(log) else ()):
            if sensor not in self.responses:
                predicted[:, column] = self.constants[sensor]
                continue
            record, response = self.record(log, sensor), self.responses[sensor]
            starts, run = np.flatnonzero(record.first), np.full(len(record.first), response.rest)
            for start, end in zip(starts, [*starts[1:], len(run)], strict=True):
                run[start:end] = _free_run(response, record.readings[start], record.places[:, start:end])
            predicted[:, column] = run[record.rows]
        return predicted

    def to_arrays(self) -> Arrays:
        plain = {
            "period": self.period,
            "knots": {name: knots.tolist() for name, knots in self.knots.items()},
            "responses": {name: each.to_plain(list(self.knots)) for name, each in self.responses.items()},
            "constants": self.constants,
            "since": self.since,
            "fitted": self.fitted,
        }
        return {"process": to_text(plain)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Twin":
        plain = from_text(arrays["process"])
        plain["knots"] = {name: np.array(knots) for name, knots in plain["knots"].items()}
        plain["responses"] = {name: Response.from_plain(each) for name, each in plain["responses"].items()}
        return cls(**plain)


def _free_run(response: Response, start: float, places: Floats) -> Floats:
    """A start near where the twin rests is taken for rest on another day; any other, for a device on the move."""
    shift = start - response.rest if abs(start - response.rest) < 0.2 * response.span else 0.0
    readings = np.r_[start - shift, np.full(places.shape[1] - 1, np.nan)]
    first = np.isfinite(readings)
    record = Record(readings, np.ascontiguousarray(places), first, first, np.flatnonzero(first))
    return record.predict(response, (0.0, 0.0))[0] + shift


class TwinPlant:
    """The twin as a simulator. It moves once a period, by the mean of the outputs over it."""

    def __init__(self, twin: Twin) -> None:
        self._twin = twin

    def reset(self, rng: np.random.Generator) -> None:
        twin, self._rng = self._twin, rng
        self._y = {name: each.scaled(each.rest) for name, each in twin.responses.items()}
        self._lags = {name: np.zeros((len(twin.knots), 2)) for name in twin.responses}
        self._pushes = {name: np.zeros(each.delays.max() + 1) for name, each in twin.responses.items()}
        self._elapsed, self._outputs = 0.0, np.zeros(len(twin.knots))

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        left, applied = dt / self._twin.period, np.array([outputs[name] for name in self._twin.knots])
        while left > 1e-9:
            part = min(left, 1.0 - self._elapsed)
            self._outputs += part * applied
            self._elapsed, left = self._elapsed + part, left - part
            if self._elapsed > 1.0 - 1e-3:
                self._move(self._outputs / self._elapsed)
                self._elapsed, self._outputs = self._elapsed - 1.0, (self._elapsed - 1.0) * applied

    def read(self) -> Mapping[str, float]:
        readings = dict(self._twin.constants)
        for name, each in self._twin.responses.items():
            reading = float(each.low + each.span * self._y[name] + each.noise * self._rng.standard_normal())
            readings[name] = round(reading / each.resolution) * each.resolution if each.resolution else reading
        return readings

    def _move(self, outputs: Floats) -> None:
        for name, response in self._twin.responses.items():
            lags, pushes = self._lags[name], self._pushes[name]
            for j, (actuator, path) in enumerate(zip(self._twin.knots, response.paths, strict=True)):
                drive = self._twin.drives(name, actuator, outputs[j])
                out, lags[j, 0], lags[j, 1] = model.lag(path, model.rates(path), drive, *lags[j])
                pushes[response.delays[j]] += path[model.GAIN] * out
            self._y[name] = model.advance(response.body, self._y[name], pushes[0])
            pushes[:-1], pushes[-1] = pushes[1:], 0.0
