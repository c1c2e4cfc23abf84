"""How a run stands, and clearing its trip."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.rows import Floats, Log
from qloop.controller.store.writer import RunWriter

STAGES = 6  # into which a run is cut, to show its progress
SAMPLE = 20_000  # rows read from the end of each
NOT_THE_POLICY = ("manual", "paused", "tripped")
WAY_BACK = 120  # the most steps that the policy is given to undo what those did


def status(run: RunPath) -> dict[str, Any]:
    """Plain data on a run, which may be under way."""
    with RunReader(run) as reader:
        facts, rig = reader.facts, reader.rig
        cuts = np.unique(np.linspace(reader.first, reader.rows, STAGES + 1).astype(int)).tolist()
        stages = (_stage(reader, max(a, b - SAMPLE), b) for a, b in pairwise(cuts))
        return {
            "run": str(reader.path),
            "rig": rig.name,
            "method": facts["method"],
            "steps": reader.steps,
            "simulated": facts["simulated"],
            "device_seconds": facts["totals"]["seconds"],
            "period": None if rig.timeless else rig.period,
            "trip": facts["trip"],
            "overruns": facts.get("overruns", 0),
            "events": facts["counts"],
            "units": {name: rig.unit(name) for name in rig.names},
            "progress": [stage for stage in stages if stage],
            "phase": facts["learner"].get("phase", "learning"),
            "learner": facts["learner"],
        }


def _stage(reader: RunReader, start: int, stop: int) -> dict[str, Any] | None:
    """None if the policy had no part in these rows.

    "uncharged" is the share of their steps that is left out, and "steps" about how many the run had by their end.
    """
    log = reader.log(max(0, start - 2 * WAY_BACK), stop)
    ends, every = (it[it >= len(log) - (stop - start)] for it in (charged(log), log.transitions))
    more = {"uncharged": 1 - len(ends) / max(1, len(every)), "steps": round(reader.steps * stop / reader.rows)}
    return summarise(log, ends) | more if len(ends) else None


def charged(log: Log) -> NDArray[np.intp]:
    """The transitions that the policy answers for.

    Those under manual control, a pause or a trip are not its own. Nor is the way back after them, which lasts until
    the cost is down to its median under the policy.
    """
    ends, away = log.transitions, log.in_mode(*NOT_THE_POLICY)
    ends = ends[~away[ends - 1]]
    if not (away.any() and len(ends)):
        return ends
    usual, excused = np.median(log.cost[ends]), np.zeros(len(ends), np.bool_)
    for back in np.flatnonzero(away[:-1] & ~away[1:]):
        first, last = np.searchsorted(ends, [back, back + WAY_BACK])
        excused[first:last] |= np.logical_and.accumulate(log.cost[ends[first:last]] > usual)
    return ends[~excused]


def errors(log: Log, sensor: str, ends: NDArray[np.intp] | None = None) -> Floats:
    """A tracked sensor's reading less its goal, at the end of these transitions, or of all."""
    ends, goal = log.transitions if ends is None else ends, log.rig.tracked[sensor]
    error = log.column(sensor)[ends] - (log.column(goal)[ends - 1] if isinstance(goal, str) else goal)
    return np.asarray(log.rig.sensors[sensor].around(error))


def summarise(log: Log, ends: NDArray[np.intp] | None = None) -> dict[str, Any]:
    """The mean cost (or reward) of a step, and the mean error of each tracked sensor in its own unit.

    "outside" has, for each sensor with a band, the share of the time that it was outside. It is of the transitions
    `ends`, or of all.
    """
    rig, ends = log.rig, log.transitions if ends is None else ends
    error = {sensor: float(np.abs(errors(log, sensor, ends)).mean()) for sensor in rig.tracked}
    outside = {}
    for sensor in rig.bands:
        setpoints, which = np.unique(log.setpoints[ends - 1], axis=0, return_inverse=True)
        low, high = (edge[which.ravel()] for edge in rig.band(sensor, setpoints))
        outside[sensor] = float(np.mean((log.column(sensor)[ends] < low) | (log.column(sensor)[ends] > high)))
    cost = float(log.cost[ends].mean())
    score = {"cost": cost} if rig.cost is not None else {"reward": 0.0 - cost}
    return {"until": float(log.time[-1]), **score, "error": error, "outside": outside}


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
