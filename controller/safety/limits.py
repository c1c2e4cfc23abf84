"""One limit on one sensor: when it forces the safe outputs, and when it trips."""

import math
from collections.abc import Iterator

from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError

MARGIN = 0.02  # of the sensor's range: how far back inside ends a crossing
RUNAWAY = 0.2  # of the range: how much further a crossing may grow with safe outputs
PATIENCE = 60  # periods that a crossing may last without receding


class Bound:
    """A minimum (`sign` −1) or a maximum (+1)."""

    def __init__(self, rig: Rig, name: str, sign: int, value: float) -> None:
        sensor = rig.sensors[name]
        assert sensor.limit
        self.name, self.index, self.sign, self.value = name, list(rig.sensors).index(name), sign, value
        other = sensor.limit.min if sign > 0 else sensor.limit.max
        room = math.inf if other is None else abs(value - other)
        self.margin = sensor.limit.margin or (0.0 if sensor.discrete else min(MARGIN * sensor.span, room / 4))
        self.waits = sign < 0 if sensor.limit.wait is None else sensor.limit.wait
        self.runaway = RUNAWAY * sensor.span
        self.patience = math.ceil(sensor.limit.patience / rig.period) if sensor.limit.patience else PATIENCE
        self._label = f"its {'max' if sign > 0 else 'min'} of {value:g} {sensor.unit}".rstrip()
        self.restart()

    def restart(self) -> None:
        self._fresh = True
        self.armed = self.crossed = self._met = False

    def excess(self, reading: float) -> float:
        return self.sign * (reading - self.value)

    def check(self, reading: float) -> str | None:
        """Take a believed reading. Sets `crossed`, and returns the reason if it is time to trip."""
        excess = self.excess(reading)
        if not self._met:
            self._met = excess <= (0.0 if self._fresh else -self.margin)
            self.armed, self._fresh = self._met or not self.waits, False
        if not self.crossed:
            if excess > 0 and self.armed:
                self.crossed = True
                self._first = self._peak = self._previous = excess
                self._ticks = self._growing = 0
            return None
        if excess <= -self.margin:
            self.crossed = False
            return None
        self._growing = self._growing + 1 if excess > self._previous else 0
        self._ticks, self._peak, self._previous = self._ticks + 1, max(self._peak, excess), excess
        if self._growing >= 3 and excess - self._first > self.runaway:
            return f"{self.name} is {reading:g}, past {self._label}, and keeps moving away with the outputs safe"
        if self._ticks >= self.patience:
            if excess <= 0:  # inside, where it rests; the margin is out of reach
                self.crossed = False
            elif excess > self._peak - self.margin / 2 or not self.margin:
                cure = "raise limit.patience" if self._met else "set limit.wait = true"
                return (
                    f"{self.name} is {reading:g} and has stayed past {self._label} for {self.patience} periods "
                    f"with the outputs safe (if that is normal for this device, {cure})"
                )
            self._ticks, self._peak = 0, excess
        return None


def bounds_of(rig: Rig) -> Iterator[Bound]:
    for name, sensor in rig.sensors.items():
        for sign, value in ((-1, sensor.limit.min), (1, sensor.limit.max)) if sensor.limit else ():
            if value is not None:
                yield Bound(rig, name, sign, value)


def require_limits(rig: Rig) -> None:
    """Refuse to drive a real device whose rig has not given limits a thought."""
    if not rig.limits and not any(sensor.limit for sensor in rig.sensors.values()):
        raise InputError(
            f"{rig.name}: a real device needs a limit: add limit = {{ max = ... }} to "
            f'[sensors.{next(iter(rig.sensors))}], or limits = "none" at the top of the rig file'
        )
