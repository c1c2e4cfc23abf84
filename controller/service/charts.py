"""Which charts the page shows, each from a bounded number of rows."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from qloop.controller.policy.frozen import stored_function
from qloop.controller.results.charts.curves import POINTS, cost_chart, curves_chart
from qloop.controller.results.charts.figure import Figure
from qloop.controller.results.charts.maps import table_maps
from qloop.controller.results.charts.traces import output_charts, reading_charts
from qloop.controller.service import SPANS
from qloop.controller.store.reader import RunReader

WHOLE = 50_000  # rows up to which the cost is drawn from all


def draw(run: Path, which: str) -> dict[str, list[Figure]]:
    """The traces over one of the spans or, for "learning", the cost and the maps."""
    with RunReader(run) as reader:
        if which in SPANS:
            log = reader.log(-SPANS[which])
            return {"figures": reading_charts(log) + output_charts(log)}
        maps = table_maps(reader.rig, stored_function(reader), reader.log(-SPANS["medium"]))
        return {"figures": [_cost(reader), *(it for it in maps if it["kind"] != "value")]}


def _cost(reader: RunReader) -> Figure:
    if reader.rows - reader.first <= WHOLE:
        chart = cost_chart(reader.log())
    else:
        cuts = np.linspace(reader.first, reader.rows, POINTS + 1).astype(int).tolist()
        logs = (reader.log(max(start, stop - WHOLE // POINTS), stop) for start, stop in pairwise(cuts))
        points = [(log.time[-1], log.cost[log.transitions].mean()) for log in logs if len(log.transitions)]
        times, costs = np.reshape(points, (-1, 2)).T
        chart = curves_chart(reader.rig, {"": (times, costs)}, by_episode=False)
    word, better = ("Cost", "Lower") if reader.rig.cost is not None else ("Reward", "Higher")
    return chart | {"title": f"{word} over time", "caption": f"The whole run, in every mode. {better} is better."}
