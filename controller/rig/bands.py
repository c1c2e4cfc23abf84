"""Where a cost is content with a reading, found from its values and not from how it is spelt."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

GRID, ZOOMS = 65, 6  # each zoom is 32 times finer, so the least cost is placed to a billionth of the range
BUDGET = 2**21  # costs in the first grid, which is as fine as this allows: a cost with steps has no slope to follow
HALVINGS = 40  # place an edge to a trillionth
ROUNDING = 1e-14  # costs that differ by this share of their size are equal
NARROWEST = 1e-4  # of the range. The bottom of a smooth bowl is flat to rounding over less than this.


def cheapest(
    cost: Callable[[Sequence[Any]], Any], values: Floats, column: int, ends: tuple[float, float]
) -> tuple[Floats, Floats]:
    """For each row of `values`, the stretch of one column over which the cost is least.

    An edge is infinite where the stretch runs to the end of the range.
    """
    inputs = list(values.T)

    def at(readings: Floats) -> Floats:
        inputs[column] = readings
        with np.errstate(all="ignore"):
            costs = np.broadcast_to(cost(inputs), readings.shape)
        return np.where(np.isnan(costs), np.inf, costs)

    rows = np.arange(len(values))
    best, reach = np.full(len(rows), sum(ends) / 2), (ends[1] - ends[0]) / 2
    finest = int(np.clip(BUDGET / len(rows), GRID, 1 / NARROWEST)) | 1
    for size in (finest, *[GRID] * (ZOOMS - 1)):
        grid = np.clip(best + reach * np.linspace(-1, 1, size)[:, None], *ends)
        best, reach = grid[at(grid).argmin(axis=0), rows], reach * 2 / (size - 1)
    least = at(best)
    least = least + ROUNDING * np.abs(np.nan_to_num(least))
    far = np.outer(ends, np.ones(len(rows)))
    inside, outside = np.array([best, best]), far
    for _ in range(HALVINGS):
        middle = (inside + outside) / 2
        content = at(middle) <= least
        inside, outside = np.where(content, middle, inside), np.where(content, outside, middle)
    digits = 6 - int(np.floor(np.log10(ends[1] - ends[0])))  # so that an edge written as 19 comes back as 19
    low, high = np.where(at(far) <= least, [[-np.inf], [np.inf]], inside.round(digits))
    return low, high


def is_band(low: Floats, high: Floats, ends: tuple[float, float]) -> bool:
    """Whether the stretches found beside several values of the other signals are one and the same band."""
    span = ends[1] - ends[0]
    low, high = np.clip(low, *ends), np.clip(high, *ends)
    return bool(NARROWEST * span < high[0] - low[0] < span and np.ptp(low) + np.ptp(high) < NARROWEST * span)
