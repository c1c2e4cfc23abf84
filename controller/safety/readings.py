"""Telling a false reading from a true one: it is not finite, or it is a jump that the device cannot have made."""

import math

from qloop.controller.rig.schema import Sensor

SETTLING = 8  # readings before the largest step seen says anything about the next
CONVINCED = 2.5  # three jumps close together show that the device does jump


class ReadingCheck:
    """Judges one continuous sensor.

    The largest believable jump is the sensor's `max_jump` if the rig gives one. Otherwise it is learned: four
    times the largest recent step, and at least a tenth of the range. A frozen policy does not learn, and
    allows the whole range. Past a fixed bound, the third reading in a row that lies inside the range is believed.
    """

    def __init__(self, sensor: Sensor, learns: bool) -> None:
        self._sensor = sensor
        self._span = sensor.span
        self._frozen = not learns
        self._learns = learns and sensor.max_jump is None
        self._bound = sensor.max_jump or (sensor.span / 2 if self._learns else sensor.span)
        self._largest = self._doubt = 0.0
        self._believed = 0
        self.restart()

    def restart(self) -> None:
        self._last = self._suspect = math.nan
        self._run = 0

    def believe(self, reading: float) -> bool:
        if not math.isfinite(reading):
            return False
        jump = reading - self._last
        jump = abs(math.remainder(jump, self._span) if self._sensor.wrap else jump)
        if jump > self._bound and not self._convinced(reading):
            return False
        if self._learns and self._run:
            self._believed += 1
            self._doubt *= 0.9
            if self._run > 1 or jump <= self._bound:  # a false first reading teaches nothing about steps
                self._largest = max(jump, 0.999 * self._largest)
            self._bound = max(4 * self._largest, self._span / (10 if self._believed > SETTLING else 2))
        elif not self._learns:
            self._doubt = 0.0
        self._last, self._suspect = reading, math.nan
        self._run += 1
        return True

    def _convinced(self, reading: float) -> bool:
        """Whether jumps have come often enough to be real. A failed sensor that repeats one value never does."""
        low, high = self._sensor.ends
        stuck, self._suspect = reading == self._suspect, reading
        inside = low <= reading <= high
        if not self._learns and not inside:
            self._doubt = 0.0
        elif not stuck or (inside and (self._frozen or self._sensor.limit is None or self._run == 1)):
            self._doubt += 1
        if self._doubt < CONVINCED:
            return False
        self._doubt = 0.0
        return True
