"""Fewer points and bins, dropping first those that the policy would miss least."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.interpolate import make_interp_spline

from qloop.controller.export.packing import advantage, ordinal, size
from qloop.controller.policy.qfunction import Axis, QFunction, Table
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

FEWEST = 3  # points on an axis, or edges counting both ends
EVERYWHERE = 0.2  # the share of the weight that is spread evenly, for states that no trial came to


class _Marks:
    """The points that remain on one axis, or its edges and both ends, and the harm in dropping each."""

    def __init__(self, table: Table, number: int, weights: Floats) -> None:
        self.axis = axis = table.axes[number]
        self._q, self._weights = _along(table, number, advantage(table)), _along(table, number, weights)
        self.kept = list(range(axis.size + (not axis.interpolated)))
        self.harms = [self._harm(k) for k in range(1, len(self.kept) - 1)]

    @property
    def size(self) -> int:
        return len(self.kept) - (not self.axis.interpolated)

    def drop(self) -> None:
        k = int(np.argmin(self.harms))
        del self.harms[k], self.kept[k + 1]
        for neighbour in {k, k + 1} - {0, len(self.kept) - 1}:
            self.harms[neighbour - 1] = self._harm(neighbour)

    def _harm(self, k: int) -> float:
        before, at, after = self.kept[k - 1 : k + 2]
        return self._error(before, after) - self._error(before, at) - self._error(at, after)

    def _error(self, low: int, high: int) -> float:
        """What is lost with no mark between these two. The root makes near ties count most."""
        q, weights, points = self._q[low:high], self._weights[low:high], self.axis.points
        if self.axis.interpolated:
            share = (points[low:high] - points[low]) / (points[high] - points[low])
            guess = q[0] + share[:, None, None] * (self._q[high] - q[0])
        else:
            guess = (q * weights).sum(axis=0) / weights.sum(axis=0)
        guess = guess - guess.min(axis=-1, keepdims=True)
        return float((weights * (np.sqrt(guess) - np.sqrt(q)) ** 2).sum())


def thin(rig: Rig, function: QFunction, width: int, room: int, use: list[Floats]) -> QFunction | None:
    """A function of at most `room` bytes, or None. `use` is how much each cell of each table is read."""
    roots = [np.sqrt(each) for each in use]
    weights = [((1 - EVERYWHERE) * it / (it.sum() or 1.0) + EVERYWHERE / len(it))[:, None] for it in roots]
    marks = {(t, a): _Marks(function.tables[t], a, weights[t]) for t, a in _thinnable(rig, function)}
    shapes = [list(table.shape) for table in function.tables]
    excess = float(size(function, width) - room)

    def saving(t: int, a: int) -> float:
        table = function.tables[t]
        each = width + (table.allowed is not None and not ordinal(function)) / 8
        return float(np.prod(shapes[t]) / shapes[t][a] * table.q.shape[1] * each + 4)

    while excess > -len(shapes):  # a byte to spare for each table, whose mask may end in part of one
        if not (open_ := [key for key, it in marks.items() if len(it.kept) > FEWEST]):
            return None
        t, a = min(open_, key=lambda key: min(marks[key].harms) / saving(*key))
        excess -= saving(t, a)
        marks[t, a].drop()
        shapes[t][a] = marks[t, a].size
    tables = list(function.tables)
    for (t, a), it in marks.items():
        tables[t], weights[t] = _keep(tables[t], a, it.kept, weights[t])
    return replace(function, tables=tuple(tables))


def coarsen(function: QFunction, width: int, room: int) -> QFunction | None:
    """The same for a table of V, by resampling whichever ruler has the most nodes."""
    if not (table := function.value):
        return None
    rulers, counts = list(table.rulers), [ruler.nodes for ruler in table.rulers]
    while size(function, width) - width * (table.values.size - math.prod(counts)) > room:
        if max(counts) <= FEWEST:
            return None
        counts[counts.index(max(counts))] -= 1
    values = table.values.reshape([ruler.nodes for ruler in rulers])
    for d, (ruler, count) in enumerate(zip(table.rulers, counts, strict=True)):
        stretch = (ruler.nodes - 1 + ruler.wraps) / (count - 1 + ruler.wraps)
        closed = np.concatenate([values, values.take([0], d)], d) if ruler.wraps else values
        values = make_interp_spline(np.arange(closed.shape[d]), closed, 1, axis=d)(np.arange(count) * stretch)
        rulers[d] = ruler._replace(spacing=ruler.spacing * stretch, nodes=count)
    return replace(function, value=replace(table, rulers=tuple(rulers), values=values.astype(np.float32).ravel()))


def _thinnable(rig: Rig, function: QFunction) -> Iterator[tuple[int, int]]:
    """Discrete values have nothing between them, and bins beside another table are there to keep a limit."""
    labels = {*rig.actuators, *(name for name, sensor in rig.sensors.items() if sensor.discrete)}
    for t, table in enumerate(function.tables):
        for a, axis in enumerate(table.axes):
            if axis.expression not in labels and (axis.interpolated or ordinal(function)):
                yield t, a


def _along(table: Table, number: int, rows: Floats) -> Floats:
    """Rows by cell, as [place on this axis, the rest of the cell, column]."""
    cube = np.moveaxis(rows.reshape(*table.shape, -1), number, 0)
    return cube.reshape(len(cube), -1, rows.shape[1])


def _keep(table: Table, number: int, kept: list[int], weights: Floats) -> tuple[Table, Floats]:
    """The table with only these marks on one axis. Bins that merge take their weighted mean."""
    axis = table.axes[number]
    runs = [slice(k, k + 1) for k in kept] if axis.interpolated else [slice(*ends) for ends in pairwise(kept)]

    def merge(rows: Floats) -> Floats:
        cube = np.moveaxis(rows.reshape(*table.shape, -1), number, 0)
        return np.stack([cube[run].sum(axis=0) for run in runs], axis=number).reshape(-1, rows.shape[1])

    points = axis.points[kept] if axis.interpolated else axis.points[np.array(kept[1:-1], np.intp) - 1]
    axes = (
        *table.axes[:number],
        Axis(axis.name, axis.expression, points, axis.interpolated),
        *table.axes[number + 1 :],
    )
    allowed = None if table.allowed is None else merge(table.allowed.astype(np.float64)) > 0
    return Table(axes, table.actuators, merge(advantage(table) * weights) / merge(weights), allowed), merge(weights)
