"""A log as the motion of joints: positions, speeds and accelerations, period by period."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from qloop.controller.learning.twin.mechanics.joints import Joint
from qloop.controller.store.rows import FIRST, LINKED, Floats, Log

MOST_ROWS = 1500  # that are fitted: fifty for each parameter
STRETCH = 100  # rows that are kept or left out together
FINEST = 1e-5  # of a range: the least noise that any sensor is taken to have


class Motion:
    """Arrays have a row for each tick, which describes the period that begins there, and a column for each joint.

    A row that begins no clean period is NaN. Of a long log it keeps the latest stretches, and those that move most.
    """

    def __init__(self, log: Log, joints: Sequence[Joint]) -> None:
        self.joints, self.rig = tuple(joints), log.rig
        position = np.column_stack([joint.positions(log) for joint in joints])
        rows = _informative(position / [joint.span for joint in joints], log.marked(LINKED))
        self._log, self._rows = log, rows
        self.readings, self.outputs = log.readings[rows], log.outputs[rows]
        self.linked = log.marked(LINKED)[rows] & (np.diff(rows, prepend=-2) == 1)
        self.position = position[rows]
        self.step = self._change(self.position)
        self.speed, self.acceleration = self.step.copy(), self.step - np.roll(self.step, 1, axis=0)
        for j, joint in enumerate(joints):
            if joint.speed:
                self.speed[:, j] = joint.tick * log.column(joint.speed)[rows]
                self.acceleration[:, j] = self._change(self.speed)[:, j]
        self.seen = self.position[self.linked | np.roll(self.linked, -1)]
        self.noise = np.array([self.noise_of(self.position[:, j], it.span) for j, it in enumerate(joints)])
        sides = [(j, side) for j, joint in enumerate(joints) if not joint.turn for side in (-1, 1)]
        self.touching = {it: self._touching(*it) for it in sides}

    def acting(self, delay: int, lag: float) -> Floats:
        """The mean, over each period, of outputs that arrive `delay` periods late and pass a lag of `lag` periods."""
        safe = np.array(list(self.rig.spec.safe.values()))
        left = math.exp(-1 / lag) if lag else 0.0
        mean = lag * (1 - left)
        parts = []
        for sent in np.split(self._log.outputs - safe, np.flatnonzero(self._log.marked(FIRST)[1:]) + 1):
            parts.append(lfilter([0.0] * delay + [1 - mean, mean - left], [1, -left], sent, axis=0))
        return np.asarray(np.concatenate(parts)[self._rows] + safe)

    def _touching(self, j: int, side: int) -> NDArray[np.bool_]:
        """The periods in which a joint may have met whatever lies at the furthest that it has been on one side."""
        position, joint = side * self.position[:, j], self.joints[j]
        before = np.nan_to_num(side * np.roll(self.step[:, j], 1))
        reach = np.fmax(position + np.maximum(2 * before, 0), position + side * self.step[:, j])
        return np.asarray(reach >= (side * self.seen[:, j]).max() - min(6 * self.noise[j], joint.span / 100))

    def saturated(self, j: int) -> NDArray[np.bool_]:
        """The periods that end with a sensed speed at the very end of its range, where it may have been capped."""
        if not (name := self.joints[j].speed):
            return np.zeros(len(self.linked), np.bool_)
        after = np.roll(self._log.column(name)[self._rows], -1)
        return np.asarray(np.isclose(after[:, None], self.rig.ends(name)).any(axis=1))

    def noise_of(self, values: Floats, span: float) -> float:
        """From fourth differences, which little of a smooth motion survives, and from the sensor's resolution."""
        rough = values[:, None]
        for _ in range(4):
            rough = self._change(rough)
        rough = np.abs(rough[np.isfinite(rough)])
        # A quarter of a normal variable's sizes are below 0.32 σ, and a fourth difference has a variance of 70 σ².
        scatter = np.quantile(rough, 0.25) / 0.32 / math.sqrt(70) if len(rough) else 0.0
        return float(max(scatter, self.resolution(values, span) / math.sqrt(12), FINEST * span))

    def resolution(self, values: Floats, span: float) -> float:
        gaps = np.diff(np.unique(values[self.linked]))
        gaps = gaps[gaps > FINEST * span]
        return float(gaps.min()) if len(gaps) else 0.0

    def _change(self, values: Floats) -> Floats:
        return np.where(np.roll(self.linked, -1)[:, None], np.roll(values, -1, axis=0) - values, np.nan)


def _informative(position: Floats, linked: NDArray[np.bool_]) -> NDArray[np.intp]:
    rows = np.arange(len(position))
    if len(rows) <= MOST_ROWS:
        return rows
    moved = np.abs(np.diff(position, axis=0, prepend=position[:1])).sum(axis=1) * linked
    stretch, count = (len(rows) - 1 - rows) // STRETCH, MOST_ROWS // STRETCH
    worth = np.bincount(stretch, moved)
    worth[: count // 3] = np.inf
    return rows[np.isin(stretch, np.argsort(-worth, kind="stable")[:count])]
