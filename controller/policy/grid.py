"""Interpolation on a table's grid, for deciding and for planning alike."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import kernel, portable
from qloop.controller.policy.qfunction import Axis
from qloop.controller.store.rows import Floats

Ints = NDArray[np.int64]


def pack(axes: Sequence[Axis]) -> tuple[Floats, Ints]:
    """Axes as kernels take them: all the points, and for each axis (first, count, interpolated)."""
    counts = [len(axis.points) for axis in axes]
    layout = np.column_stack([np.cumsum([0, *counts[:-1]]), counts, [axis.interpolated for axis in axes]])
    return np.concatenate([axis.points for axis in axes]).astype(np.float64), layout.astype(np.int64)


def corner_count(axes: Sequence[Axis]) -> int:
    return 1 << sum(axis.interpolated for axis in axes)


@portable
def corners(points: Floats, layout: Ints, x: Floats, cells: Ints, weights: Floats) -> int:
    """Fill `cells` and `weights` with the corners around x, and return the nearest cell."""
    cells[0], weights[0] = 0, 1.0
    filled, nearest = 1, 0
    for axis in range(len(layout)):
        first, count, interpolated = layout[axis, 0], layout[axis, 1], layout[axis, 2]
        low, high = 0, count  # bisect: low becomes the number of points at or below x
        while low < high:
            middle = (low + high) // 2
            if x[axis] < points[first + middle]:
                high = middle
            else:
                low = middle + 1
        if not interpolated:
            for c in range(filled):
                cells[c] = cells[c] * (count + 1) + low
            nearest = nearest * (count + 1) + low
            continue
        below, above = max(low - 1, 0), min(low, count - 1)
        share = 0.0
        if above > below:
            share = (x[axis] - points[first + below]) / (points[first + above] - points[first + below])
        for c in range(filled):
            cells[filled + c], weights[filled + c] = cells[c] * count + above, weights[c] * share
            cells[c], weights[c] = cells[c] * count + below, weights[c] * (1.0 - share)
        filled *= 2
        nearest = nearest * count + (above if share > 0.5 else below)
    return nearest


@kernel
def _all_corners(points: Floats, layout: Ints, x: Floats, cells: Ints, weights: Floats, nearest: Ints) -> None:
    for row in range(len(x)):
        nearest[row] = corners(points, layout, x[row], cells[row], weights[row])


def locate(axes: Sequence[Axis], x: Floats) -> tuple[Ints, Floats, Ints]:
    """For each row of features: its corners, their weights and the nearest cell."""
    shape = (len(x), corner_count(axes))
    cells, weights, nearest = np.empty(shape, np.int64), np.empty(shape), np.empty(len(x), np.int64)
    _all_corners(*pack(axes), np.ascontiguousarray(x, dtype=np.float64), cells, weights, nearest)
    return cells, weights, nearest


@portable
def add_row(
    points: Floats,
    layout: Ints,
    x: Floats,
    cells: Ints,
    weights: Floats,
    q: Floats,
    columns: Ints,
    total: Floats,
) -> int:
    """Add Q at x to `total`, where action a is column `columns[a]` of q. Return the nearest cell."""
    nearest = corners(points, layout, x, cells, weights)
    for action in range(len(total)):
        for c in range(len(cells)):
            total[action] += weights[c] * q[cells[c], columns[action]]
    return nearest


@portable
def least(q: Floats, allowed: NDArray[np.bool_], preferred: NDArray[np.bool_]) -> int:
    """The first allowed action with the least Q, among the preferred ones if any of them is allowed."""
    best = -1
    for action in range(len(q)):
        if allowed[action] and (
            best < 0
            or preferred[action] > preferred[best]
            or (preferred[action] == preferred[best] and q[action] < q[best])
        ):
            best = action
    return best
