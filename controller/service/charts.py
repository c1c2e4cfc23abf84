"""The charts of what has been learned, each from a bounded number of rows."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from qloop.controller.policy.frozen import stored_function
from qloop.controller.results.charts.curves import POINTS, cost_chart, curves_chart
from qloop.controller.results.charts.figure import Figure
from qloop.controller.results.charts.maps import table_maps
from qloop.controller.store.reader import RunReader
from qloop.controller.store.status import charged

WHOLE = 50_000  # rows up to which the cost is drawn from all
VISITED = 3000  # the latest rows, whose states the maps show


def learning_charts(run: Path) -> dict[str, list[Figure]]:
    """The cost over time, and the maps."""
    with RunReader(run) as reader:
        maps = table_maps(reader.rig, stored_function(reader), reader.log(-VISITED))
        return {"figures": [_cost(reader), *(it for it in maps if it["kind"] != "value")]}


def _cost(reader: RunReader) -> Figure:
    if reader.rows - reader.first <= WHOLE:
        chart = cost_chart(reader.log())
    else:
        cuts = np.linspace(reader.first, reader.rows, POINTS + 1).astype(int).tolist()
        logs = (reader.log(max(start, stop - WHOLE // POINTS), stop) for start, stop in pairwise(cuts))
        points = [(log.time[-1], log.cost[ends].mean()) for log in logs if len(ends := charged(log))]
        times, costs = np.reshape(points, (-1, 2)).T
        chart = curves_chart(reader.rig, {"": (times, costs)}, by_episode=False)
    word, better = ("Cost", "Lower") if reader.rig.cost is not None else ("Reward", "Higher")
    return chart | {"title": f"{word} over time", "caption": f"While the policy was in control. {better} is better."}
