"""How a run stands, and clearing its trip."""

from itertools import pairwise
from typing import Any

import numpy as np

from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.rows import Log
from qloop.controller.store.writer import RunWriter

STAGES = 6  # into which a run is cut, to show its progress
SAMPLE = 20_000  # rows read from the end of each


def status(run: RunPath) -> dict[str, Any]:
    """Plain data on a run, which may be under way."""
    with RunReader(run) as reader:
        facts, rig = reader.facts, reader.rig
        cuts = np.unique(np.linspace(reader.first, reader.rows, STAGES + 1).astype(int)).tolist()
        logs = (reader.log(max(a - 1, b - SAMPLE, 0), b) for a, b in pairwise(cuts))
        return {
            "run": str(reader.path),
            "rig": rig.name,
            "method": facts["method"],
            "steps": reader.steps,
            "simulated": facts["simulated"],
            "device_seconds": facts["totals"]["seconds"],
            "trip": facts["trip"],
            "overruns": facts.get("overruns", 0),
            "events": facts["counts"],
            "units": {name: rig.unit(name) for name in rig.names},
            "progress": [summarise(log) for log in logs if len(log.transitions)],
            "phase": facts["learner"].get("phase", "learning"),
            "learner": facts["learner"],
        }


def summarise(log: Log) -> dict[str, Any]:
    """The mean cost (or reward) of a step, and the mean error of each tracked sensor in its own unit.

    "outside" has, for each sensor with a band, the share of the time that it was outside.
    """
    rig, ends = log.rig, log.transitions
    errors = {}
    for sensor, goal in rig.tracked.items():
        error = log.column(sensor)[ends] - (log.column(goal)[ends - 1] if isinstance(goal, str) else goal)
        errors[sensor] = float(np.abs(rig.sensors[sensor].around(error)).mean())
    outside = {}
    for sensor in rig.bands:
        setpoints, which = np.unique(log.setpoints[ends - 1], axis=0, return_inverse=True)
        low, high = (edge[which.ravel()] for edge in rig.band(sensor, setpoints))
        outside[sensor] = float(np.mean((log.column(sensor)[ends] < low) | (log.column(sensor)[ends] > high)))
    cost = float(log.cost[ends].mean())
    score = {"cost": cost} if rig.cost is not None else {"reward": 0.0 - cost}
    return {"until": float(log.time[-1]), **score, "error": errors, "outside": outside}


def clear_trip(run: RunPath) -> str | None:
    """Unlatch a run's trip. Returns what it was, or None if there was none."""
    with RunReader(run) as reader:
        writer = RunWriter(run, reader.rig)
    try:
        if trip := writer.facts["trip"]:
            writer.put(trip=None)
            writer.event("cleared", trip)
    finally:
        writer.close()
    return str(trip) if trip else None
