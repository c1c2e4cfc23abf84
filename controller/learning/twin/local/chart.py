"""Coordinates for the readings of a fully sensed device."""

import itertools
import math

import numpy as np

from qloop.controller.learning.bins import wrapped
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats


class Chart:
    """One coordinate for each sensor, except that two which stay on the unit circle are one angle."""

    def __init__(self, rig: Rig, readings: Floats) -> None:
        self._names, sensors = list(rig.sensors), list(rig.sensors.values())
        self._circles: list[tuple[int, int]] = []
        self._plain = list(range(len(sensors)))
        for i, j in itertools.combinations(range(len(sensors)), 2):
            free = i in self._plain and j in self._plain and not (sensors[i].discrete or sensors[j].discrete)
            round_ = max(*map(abs, sensors[i].ends + sensors[j].ends)) < 1.5
            if free and round_ and np.abs(np.hypot(readings[:, i], readings[:, j]) - 1).max() < 0.02:
                self._circles.append((i, j))
                self._plain = [k for k in self._plain if k not in (i, j)]
        self.sensors = [*(sensors[i] for i in self._plain), *[None] * len(self._circles)]
        self.low, self.high = np.array([it.ends if it else (-math.pi, math.pi) for it in self.sensors]).T
        self.span = np.where(self.high > self.low, self.high - self.low, 1.0)
        self.wraps = np.array([it is None or it.wrap for it in self.sensors])
        seen = np.ptp(self.coordinates(readings), axis=0)
        # A range that is far wider than the device ever goes would make all states look alike.
        self.scale = np.where(self.wraps, self.span, np.clip(4 * seen, self.span / 1000, self.span))

    @property
    def expressions(self) -> list[tuple[str, str]]:
        """The name and expression of each coordinate."""
        names = self._names
        plain = [
            (names[i], wrapped(names[i], *it.ends) if it and it.wrap else names[i])
            for i, it in zip(self._plain, self.sensors, strict=False)
        ]
        return plain + [
            (f"angle of {names[i]}, {names[j]}", f"atan2({names[j]}, {names[i]})") for i, j in self._circles
        ]

    def coordinates(self, readings: Floats) -> Floats:
        angles = [np.arctan2(readings[:, j], readings[:, i]) for i, j in self._circles]
        return self.wrap(np.column_stack([readings[:, self._plain], *angles]))

    def readings(self, x: Floats) -> Floats:
        readings = np.empty((*x.shape[:-1], len(self._names)))
        readings[..., self._plain] = x[..., : len(self._plain)]
        for k, (i, j) in enumerate(self._circles, len(self._plain)):
            readings[..., i], readings[..., j] = np.cos(x[..., k]), np.sin(x[..., k])
        return readings

    def wrap(self, x: Floats) -> Floats:
        return np.where(self.wraps, (x - self.low) % self.span + self.low, x)

    def difference(self, after: Floats, before: Floats) -> Floats:
        step = after - before
        return np.where(self.wraps, (step + self.span / 2) % self.span - self.span / 2, step)

    def scaled(self, x: Floats) -> Floats:
        """Coordinates about zero, in which the device's range is about one unit."""
        return np.asarray((x - (self.low + self.high) / 2) / self.scale)

    def embed(self, x: Floats) -> Floats:
        """Scaled coordinates in which distance is Euclidean: each angle is a point on a circle."""
        scaled = self.scaled(x)
        turns = math.tau * scaled[:, self.wraps]
        return np.hstack([scaled[:, ~self.wraps], np.cos(turns) / math.tau, np.sin(turns) / math.tau])
