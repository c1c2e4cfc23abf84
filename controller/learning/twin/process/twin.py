"""The whole twin: a response for each continuous sensor. It is stored as JSON, with every number named."""

from dataclasses import dataclass, replace

import numpy as np

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import Record, knots_of, padded, place
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays, from_text, to_text
from qloop.controller.store.rows import Floats, Log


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

    def lent_to(self, rig: Rig) -> "Twin":
        """As the prior of a new run, on a rig whose levels may differ."""
        knots, responses = {name: knots_of(actuator) for name, actuator in rig.actuators.items()}, {}
        for sensor, response in self.responses.items():
            body, paths = response.body.copy(), response.paths.copy()
            for path, (name, actuator) in zip(paths, rig.actuators.items(), strict=True):
                safe = self.drives(sensor, name, actuator.safe)
                path[model.DRIVE :] = padded(self.drives(sensor, name, knots[name]) - safe)
                body[model.LEAK] -= path[model.GAIN] * safe
            responses[sensor] = replace(response, body=body, paths=paths)
        return Twin(self.period, knots, responses, self.constants)

    def record(self, log: Log, sensor: str) -> Record:
        return Record.of(log, sensor, list(self.knots.values()))

    def predict(self, log: Log) -> Floats:
        """Free-running readings. Of the log's own, only the first of each stretch is used."""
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
    """A start near where the twin rests is taken for rest on another day; any other, for a device at work."""
    body, resting = response.body.copy(), abs(start - response.rest) < 0.2 * response.span
    body[model.WARM], shift = not resting, resting * (start - response.rest)
    readings = np.r_[start - shift, np.full(places.shape[1] - 1, np.nan)]
    first = np.isfinite(readings)
    record = Record(readings, np.ascontiguousarray(places), first, first, np.flatnonzero(first))
    return record.predict(replace(response, body=body), (0.0, 0.0))[0] + shift
