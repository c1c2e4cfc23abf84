"""A rig's limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig, Sensor
from qloop.drivers.errors import InputError

MARGIN = 0.02  # of the sensor's range: how far back inside ends a crossing
PATIENCE = 60  # periods that a crossing may last without receding, while nothing pushes back


@dataclass(frozen=True)
class Bound:
    """A minimum (`sign` −1) or a maximum (+1) of the sensor with this name and index."""

    name: str
    index: int
    sign: int
    value: float
    margin: float
    patience: int

    def excess(self, reading: float) -> float:
        return self.sign * (reading - self.value)


def limits_of(sensor: Sensor) -> tuple[float, float]:
    """A sensor's limits, infinite where it has none."""
    low, high = (sensor.limit.min, sensor.limit.max) if sensor.limit else (None, None)
    return -math.inf if low is None else low, math.inf if high is None else high


def bounds_of(rig: Rig) -> Iterator[Bound]:
    for index, (name, sensor) in enumerate(rig.sensors.items()):
        if limit := sensor.limit:
            room = math.inf if limit.min is None or limit.max is None else limit.max - limit.min
            margin = limit.margin or (0.0 if sensor.discrete else min(MARGIN * sensor.span, room / 4))
            for sign, value in ((-1, limit.min), (1, limit.max)):
                if value is not None:
                    yield Bound(name, index, sign, value, margin, ticks(limit.patience, rig.period) or PATIENCE)


def require_limits(rig: Rig) -> None:
    """Refuse to drive a real device whose rig has not given limits a thought."""
    if not rig.limits and not any(sensor.limit for sensor in rig.sensors.values()):
        raise InputError(
            f"{rig.name}: a real device needs a limit: add limit = {{ max = ... }} to "
            f'[sensors.{next(iter(rig.sensors))}], or limits = "none" at the top of the rig file'
        )
