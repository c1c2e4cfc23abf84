"""Where the cost wants the readings to be, found by trying values: how the cost is spelled does not matter."""

from collections.abc import Sequence

import numpy as np

from qloop.controller.rig.expression import Expression
from qloop.controller.rig.schema import Rig

POINTS = 65  # tried at a time; each pass narrows the search to two of the gaps between them
PASSES = 4  # so an aim is right to a millionth of the range


class Aims:
    """`sensors` are the continuous sensors that the cost names."""

    def __init__(self, rig: Rig, learned: str | None = None) -> None:
        """`learned` stands in for the cost of a device that supplies its own."""
        cost = Expression(learned) if learned else rig.cost_expression
        self._rig, self._rest = rig, [*rig.spec.safe.values(), *[0.0] * len(rig.changed)]
        self._cost = cost.vectorised(rig.cost_names) if cost else lambda values: 0.0
        self.sensors = [name for name, it in rig.sensors.items() if cost and name in cost.names and not it.discrete]

    def at(self, values: Sequence[float]) -> dict[str, tuple[float, float]]:
        """For each of `sensors`, the lowest and highest reading at which the cost is least.

        `values` begin with the readings and the setpoints. The sensors are moved to their aims one after another,
        with the outputs safe.
        """
        point = [*values[: len(self._rig.sensors) + len(self._rig.setpoints)], *self._rest]
        aims = {}
        for name in self.sensors:
            index = self._rig.names.index(name)
            low, high = aims[name] = self._search(point, index, *self._rig.ends(name))
            point[index] = min(max(point[index], low), high)
        return aims

    def _search(self, point: Sequence[float], index: int, low: float, high: float) -> tuple[float, float]:
        """Zoom in on both ends of the lowest stretch at once."""
        ends, shares = np.array([[low, high], [low, high]]), np.linspace(0, 1, POINTS)
        for _ in range(PASSES):
            tried = ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * shares
            with np.errstate(all="ignore"):
                costs = self._cost([*point[:index], tried, *point[index + 1 :]]) + 0 * tried
            costs = np.where(np.isnan(costs), np.inf, costs)
            first, last = int(costs[0].argmin()), POINTS - 1 - int(costs[1, ::-1].argmin())
            ends = tried[[[0], [1]], np.clip([[first - 1, first + 1], [last - 1, last + 1]], 0, POINTS - 1)]
        low, high = sorted((float(tried[0, first]), float(tried[1, last])))
        return low, high
