"""How much drive an actuator may have before there is a twin, and the movement that earns it more.

A *dose* is effort summed over time: 1 is a period at full drive.
"""

from collections import deque

import numpy as np

from qloop.controller.model.bank import Drive
from qloop.controller.store.rows import Floats

DOUBLING = 4  # periods in which the total dose may double: time for a quick device to show the last one
# A device whose sensor is dead gets the share TRICKLE of full drive, in doses of BURST at most. That is harmless even
# if full drive would settle six times as far off as the limit, with a time constant as short as 30 periods.
TRICKLE, BURST = 0.07, 3.0
STILL = 0.02  # of a sensor's range: an answer earns more drive in proportion, and all of it once it has gone so far
PATIENCE = 12.0  # the dose that a sensor need not answer at all
WAIT = round(PATIENCE / TRICKLE)  # periods that this takes, and for which its answer is then awaited
SMOOTHING = 8  # periods over which readings are averaged. The means of white noise then range over two deviations


class Ration:
    """A token bucket for one actuator, which also begins with the smallest pulse and lets the total only double.

    Once empty it must hold a burst before it is drawn on again: that gets over a dead zone, where a dribble would not.
    """

    def __init__(self, drive: Drive, burst: float) -> None:
        self.drive, self._smallest = drive, drive.least * drive.hold
        self._credit = self._burst = max(burst, self._smallest)
        self._recent = deque([0.0], maxlen=DOUBLING - 1)
        self._open = True
        self.spent, self.on_for = 0.0, 0

    def account(self, effort: float, earned: float) -> float:
        """Take the effort of the last period and the share of full drive earned. Returns the most for the next."""
        self.spent, self.on_for = self.spent + effort, self.on_for + 1 if effort else 0
        self._recent.append(effort)
        self._credit = min(self._credit - effort + TRICKLE + earned, self._burst * (1 + earned / TRICKLE))
        self._open = self._credit >= (self._smallest if self._open else self._burst)
        recent = sum(self._recent)
        growth = max(self._smallest, self.spent - recent) - recent
        return max(0.0, min(1.0, min(self._credit, growth) / self.drive.hold)) if self._open else 0.0


class Movement:
    """How far the means of the readings have ranged: `ever`, and `lately`, which is over the last two WAITs."""

    def __init__(self, sensors: int) -> None:
        self.ever, self.lately = np.zeros(sensors), np.zeros(sensors)
        self._readings: deque[Floats] = deque(maxlen=SMOOTHING)
        self._means: deque[Floats] = deque(maxlen=4 * WAIT // SMOOTHING)
        self._count = 0

    def restart(self) -> None:
        self._readings.clear()
        self._means.clear()

    def add(self, readings: Floats) -> None:
        self._readings.append(readings)
        self._count += 1
        if len(self._readings) == SMOOTHING and self._count % (SMOOTHING // 2) == 0:
            self._means.append(np.mean(self._readings, axis=0))
            self.lately = np.ptp(self._means, axis=0)
            self.ever = np.maximum(self.ever, self.lately)
