"""Probing a mechanism that nothing is known of: within limits, and off its end stops."""

import random
from collections import deque

import numpy as np

from qloop.controller.rig.actions import Values
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

GENTLEST = 1 / 8  # of full drive
LONGEST = 5  # periods in a quarter of a shake
SHARE = 0.4  # of the way to a limit, that a shake may take a reading
WATCH = 6  # periods without movement, after which a mechanism is taken to be stuck
STUCK, FREED = 0.005, 0.05  # of a sensor's range


class Shaker:
    """Each shake pushes one way for a time, back for twice as long, and the first way again.

    That leaves a free mass at rest where it began. The next may be twice as strong, if its travel would stay well
    short of the limits. Travel goes with the drive and the square of the time.
    """

    def __init__(self, rig: Rig, dice: random.Random) -> None:
        self._rig, self._dice = rig, dice
        self._limits = [
            (s, at) for s, it in enumerate(rig.sensors.values()) if it.limit for at in (it.limit.min, it.limit.max)
        ]
        self._strength = GENTLEST * 2**2  # the share of full drive, times the square of a quarter's periods
        self._coming: list[Values] = []
        self._first: Values = ()
        self._used = 0.0  # the largest share of the way to a limit that this shake has gone

    def restart(self) -> None:
        self._coming, self._first = [], ()

    def choose(self, values: Values) -> Values:
        for s, at in self._limits if self._first else ():
            if at is not None and at != self._first[s]:
                self._used = max(self._used, (values[s] - self._first[s]) / (at - self._first[s]))
        if not self._coming:
            if self._first:
                self._strength = min(self._strength * min(2.0, SHARE / (self._used or SHARE / 2)), LONGEST**2)
            self._first, self._used = values, 0.0
            self._coming = self._shake()
        return self._coming.pop()

    def _shake(self) -> list[Values]:
        periods = min(LONGEST, max(2, int(self._strength**0.5) + self._dice.randrange(2)))
        share, sides = min(1.0, self._strength / periods**2), [self._dice.choice((-1, 1)) for _ in self._rig.actuators]

        def push(way: int) -> Values:
            outputs = []
            for side, it in zip(sides, self._rig.actuators.values(), strict=True):
                wanted = it.safe + share * (it.levels[-1 if side == way else 0] - it.safe)
                outputs.append(wanted if it.range else min(it.levels, key=lambda level: abs(level - wanted)))
            return tuple(outputs)

        return [push(way) for way in (1, -1, -1, 1) for _ in range(periods)]


class Lever:
    """Prises a mechanism off an end stop, where it shows nothing and random outputs may leave it for ever.

    It holds one end of the outputs' ranges and then the other, each for longer, until something moves.
    """

    def __init__(self, rig: Rig) -> None:
        self._spans = np.array([it.span or 1.0 for it in rig.sensors.values()])
        self._ends = [tuple(it.levels[end] for it in rig.actuators.values()) for end in (-1, 0)]
        self._lowest, self._highest = np.full(len(self._spans), np.inf), np.full(len(self._spans), -np.inf)
        self._recent: deque[Floats] = deque(maxlen=WATCH)
        self._tries = self._left = 0

    def restart(self) -> None:
        self._recent.clear()
        self._tries = self._left = 0

    def choose(self, values: Values) -> Values | None:
        """None if it is free."""
        place = np.array(values[: len(self._spans)]) / self._spans
        self._lowest, self._highest = np.fmin(self._lowest, place), np.fmax(self._highest, place)
        if not self._tries:
            self._recent.append(place)
            furthest = (np.minimum(place - self._lowest, self._highest - place) < STUCK).all()
            if not (furthest and len(self._recent) == WATCH and np.ptp(self._recent, axis=0).max() < STUCK):
                return None
        moved = np.abs(place - self._recent[-1]).max()
        if moved > FREED:
            self.restart()
            return None
        if self._left <= 0 and (moved < STUCK or self._left < -2 * WATCH):  # a try that has begun to tell goes on
            self._tries, self._left = self._tries + 1, WATCH * (self._tries // 2 + 2)
        self._left -= 1
        return self._ends[self._tries % 2]
