"""What a log says of one sensor, and of the signals that might move it."""

from dataclasses import dataclass

import numpy as np

from qloop.controller.learning.twin.lags.node import Part
from qloop.controller.model.record import Mask, Record, held
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

EXACT = 2e-4  # of the readings' spread: no sensor counts as finer, so that a noiseless log is not fitted for ever


@dataclass(frozen=True, eq=False)
class Evidence:
    rig: Rig
    record: Record
    sensor: str
    readings: Floats  # NaN where there is none; followed round, if the sensor wraps
    scored: Mask  # the rows whose reading can be predicted
    sources: dict[str, Floats]  # every other signal that varies
    finest: float  # the least noise that the sensor can have, given its resolution
    rested: bool = False  # a step test that begins with its step, which can only be read as having begun at rest
    modelled: frozenset[str] = frozenset()  # the sensors that are known to respond
    soonest: int | None = None  # the least dead time from an actuator to any other of those
    alike: float = 2.0  # rows that count as one, since no model leaves its innovations quite independent
    slow: bool = False  # whether the slow filter has a say

    @classmethod
    def of(cls, rig: Rig, record: Record, sensor: str) -> "Evidence":
        signals = dict(zip(rig.sensors, map(held, record.readings.T), strict=True))
        signals |= dict(zip(rig.actuators, record.outputs.T, strict=True))
        known, own = np.isfinite(record.readings[:, list(rig.sensors).index(sensor)]), signals.pop(sensor)
        # An actuator that is on throughout has moved too: from its safe output, before the first row.
        rests = {name: series[0] for name, series in signals.items()} | dict(rig.spec.safe)
        sources = {name: series for name, series in signals.items() if np.any(series[:-1] != rests[name])}
        gaps = np.diff(np.unique(own))
        resolution = float(gaps.min()) if 0 < len(gaps) < 0.9 * known.sum() else 0.0
        span = rig.sensors[sensor].span
        if rig.sensors[sensor].wrap:
            own = np.unwrap(own, period=span)
        finest = max(min(resolution, span / 30) / np.sqrt(12), EXACT * np.ptp(own), EXACT**2 * span)
        return cls(rig, record, sensor, np.where(known, own, np.nan), known & ~record.first, sources, float(finest))

    @property
    def ends(self) -> tuple[float, float]:
        return float(np.nanmin(self.readings)), float(np.nanmax(self.readings))

    def blank(self, name: str) -> Part:
        """The body, or the path from a source, with no values yet."""
        if name == self.sensor:
            unit = max(self.ends[1] - self.ends[0], self.rig.sensors[name].span / 4)
            return Part(float(held(self.readings)[0]), unit, {})
        if name in self.rig.sensors:
            return Part(float(self.sources[name][0]), self.rig.sensors[name].span, {})
        levels = self.rig.actuators[name].levels
        return Part(self.rig.actuators[name].safe, levels[-1] - levels[0] or 1.0, {})

    def late(self, source: str, delay: int, warm: bool = True) -> Floats:
        """A source as it arrives after a dead time. Before each episode, an actuator was safe unless `warm`."""
        series, rows = self.sources[source], np.arange(len(self.readings))
        began = np.maximum.accumulate(np.where(self.record.first, rows, 0))
        before = self.rig.actuators[source].safe if source in self.rig.actuators and not warm else series[began]
        return np.where(rows - delay >= began, series[np.maximum(rows - delay, 0)], before)
