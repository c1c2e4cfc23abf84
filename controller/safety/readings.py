"""Telling a false reading from a true one: it is not finite, far outside its range, or an impossible jump."""

import math

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel, portable
from qloop.controller.model.estimator import around
from qloop.controller.rig.schema import Sensor
from qloop.controller.safety.guard import Record, Records, SensorRecord, records, sensor_record
from qloop.controller.store.rows import Floats

SETTLING = 8  # steps before the largest of them says anything about the next
CONVINCED = 2.5  # three jumps close together show that the device does jump


@portable
def believe(s: Record, reading: float) -> bool:
    """The largest believable jump is `max_jump`, or four times the largest recent step, or a tenth of the range."""
    if not math.isfinite(reading):
        return False
    jump = abs(around(reading - s.last, s.turn)) if s.run else 0.0
    usual = max(4 * s.largest, s.span / (10 if s.seen > SETTLING else 2))
    if not s.low <= reading <= s.high and (s.run == 0 or jump > min(usual, s.span / 2)):
        return False
    leaps = jump > (s.max_jump if s.max_jump else usual)
    if leaps:
        # A failed sensor repeats one value, and that convinces nobody. But a first reading may be the false one.
        if reading != s.suspect or s.lenient or s.run == 1:
            s.jumps += 1
        s.suspect = reading
        if s.jumps < CONVINCED:
            return False
    if s.run > 1 or not leaps:
        s.largest = max(jump, 0.999 * s.largest)
    s.jumps = 0.0 if leaps or s.max_jump else 0.9 * s.jumps
    s.last, s.suspect, s.seen, s.run = reading, math.nan, min(s.seen + 1, SETTLING + 1), min(s.run + 1, 2)
    return True


def believable(sensor: Sensor, readings: Floats, needed: bool = True) -> NDArray[np.bool_]:
    """Which of a logged series of readings a loop would have believed."""
    believed = np.empty(len(readings), np.bool_)
    _believe_all(records(SensorRecord, [sensor_record(sensor, needed)]), np.array(readings, np.float64), believed)
    return believed


@kernel
def _believe_all(sensors: Records, readings: Floats, believed: NDArray[np.bool_]) -> None:
    for i in range(len(readings)):
        believed[i] = believe(sensors[0], readings[i])
