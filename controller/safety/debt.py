"""Before a twin can be relied on alone, a reading must go on following the drive, or the drive stops."""

import math
from collections import deque

import numpy as np

from qloop.controller.model.bank import CAUTION, VISIBLE, Bank
from qloop.controller.store.rows import Floats

MOST_ROOM = 0.5  # of its range: a limit that is further off, or missing, counts as this far
TRIES = 3  # doses that a sensor which has stopped following is given to show itself, after rests that double
# Drive that a dead sensor leaves unanswered may make a rise seem so many times less than it is. One that has fallen
# further was a guess at an answer that had only begun.
DILUTED = 2
# The noise is measured on a few dozen readings, and now and then comes out so many times too low. So the measure at
# the last rise stands, unless it is further off than that, as when a quick device's zigzag was in it.
SHAKY = 2
REST = 12  # periods: the first rest, beside the time to answer


class Debt:
    """What a sensor has yet to show of the drive one way. Readings are signed so that this way is up.

    If the sensor came off when it was last seen to rise, all the drive since then may have gone into the device.
    That may use half the room that there was to the limit, and the tries the other half. But a reading that is alive
    and stays at that level shows no rise for the drive that makes up its losses, and owes nothing for it.
    """

    def __init__(self, bank: Bank, sensor: int, side: int, limit: float) -> None:
        self._bank, self.sensor, self._side, self._limit = bank, sensor, side, side * limit
        self._rises = np.zeros(len(bank.drives))  # for a dose of each actuator, as known when it last rose
        self._usual = np.zeros(len(bank.drives))  # the efforts of late
        self._course: deque[float] = deque(maxlen=REST + 1)  # the last readings
        self._lowest = self._last = self._left = math.inf
        self._white = self._try = self._level = self._loss = self._granted = 0.0
        self._rest, self._rested, self._tries = REST, 0, 0

    @property
    def overdue(self) -> bool:
        return self._left <= 0 or self._tries > 0

    @property
    def defaulted(self) -> bool:
        return self._tries == TRIES and self._rested > self._rest

    @property
    def _visible(self) -> float:
        now = self._bank.white[self.sensor]
        return float(VISIBLE * np.clip(self._white, now, SHAKY * now))

    def restart(self) -> None:
        self._lowest = self._last = math.inf
        self._course.clear()

    def account(self, efforts: Floats, peaks: Floats, seconded: bool) -> Floats:
        """Take the efforts of the last period. Returns each actuator's rise for a dose if it must rest, or else 0.

        `peaks` are as the bank's for this sensor. With `seconded` a twin's estimate is keeping the limit too,
        so the tries may grow, and get over a leak or a load.
        """
        reading, rises = self._side * self._bank.readings[self.sensor], self._side * peaks
        self._left -= np.maximum(self._rises * efforts, 0.0).sum()
        self._usual += (efforts - self._usual) / self._rest
        if self._left > 0 and reading > self._level - self._try and self._bank.still[self.sensor] < REST:
            self._left = min(self._left + self._loss, self._granted)
        self._course.append(reading)
        if not self._rises.any() or reading > max(self._last, self._lowest + self._visible) or self._fell_back():
            self._settle(reading, rises)
        # News that an output pushes this way counts at once. News that it does not may be the fall of a probe.
        news = (self._rises == 0) | ((self._rises * self._usual < 0) & (rises * self._usual > 0))
        guessed = (rises * self._rises > 0) & (abs(self._rises) > DILUTED * abs(rises))
        self._rises = np.select([news, guessed], [rises, DILUTED * rises], self._rises)
        # Among hundreds of readings one is far too low by chance, so the lowest must have been seen twice running.
        self._lowest, self._last = min(self._lowest, max(reading, self._last)), reading
        if self._left <= 0:
            self._rested += 1
            if self._tries < TRIES and self._rested > self._rest << self._tries:
                self._left = self._granted = self._try * (1 + self._tries * seconded)
                self._tries, self._rested = self._tries + 1, 0
        return self._rises * (self._left <= 0)

    def _fell_back(self) -> bool:
        """Under a load a try may only slow the fall. But a probe that came off before the rest cannot speed up."""
        first, middle, last = self._course[0], self._course[len(self._course) // 2], self._course[-1]
        return self._tries > 0 and middle - last > max(first - middle, 0.0) + self._visible

    def _settle(self, reading: float, rises: Floats) -> None:
        """The reading has shown life, so nothing is owed."""
        bank, i, side = self._bank, self.sensor, self._side
        getting = np.maximum(rises * self._usual, 0.0).sum()
        # Whatever the bank thinks, no more is on its way than has been given, and a device that rises loses less.
        coming = np.clip(side * bank.outcome(0 * rises)[i] - reading, 0.0, getting * self._rest)
        self._loss = np.clip(-side * CAUTION * bank.drift()[i], 0.0, getting)
        room = min(self._limit - reading - coming, MOST_ROOM * bank.spans[i])
        self._rises, self._white = rises, bank.white[i]
        self._lowest = self._level = reading
        self._try = max(room / 2 / TRIES, 1.5 * self._visible)
        self._left = self._granted = max(room / 2, self._try)
        self._rest, self._rested, self._tries = round(REST + bank.time_to_answer), 0, 0
