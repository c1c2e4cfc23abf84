"""Any span of a run, as the page draws it: a bounded number of stretches, each with its low, mean and high."""

import math
import time
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from qloop.controller.results.charts.figure import numbers
from qloop.controller.store.reader import RunReader
from qloop.controller.store.span import Clock

STRETCHES = 1000  # about one for each pixel
MOST_PANELS = 8  # of sensors, and of actuators
MOST_MARKS = 100
MARKED = {"trip": "trip", "started": "start"}  # events, and their labels
SLACK = 0.25  # of the span, on each side: what a drag uncovers before its own detail has come
UNWRITTEN = 1.0  # seconds for which the newest rows may not be on disk


def history(run: Path, clock: Clock, start: float | None, stop: float | None, last: float | None) -> dict[str, Any]:
    """From `start` to `stop`, or the `last` seconds, or all. docs/service.md describes the result."""
    with RunReader(run) as reader:
        rig, extent = reader.rig, reader.extent(clock)
        now = time.time() if clock == "wall" else extent[1] if extent else 0.0
        earliest, latest = extent or (now, now)
        start, stop = now - last if last else -math.inf if start is None else start, math.inf if stop is None else stop
        width = max(0.0, min(stop, latest) - max(start, earliest))
        span = reader.span(start - SLACK * width, stop + SLACK * width, STRETCHES, clock)
        if len(span.start) < 3:  # so close that the line comes from rows outside the view
            span = reader.span(start - rig.period, stop + rig.period, STRETCHES, clock)
        events = reader.events(MOST_MARKS, tuple(MARKED), start, stop) if clock == "wall" else []
        rows = reader.rows
    # A stretch's outputs held until the next began or, before a gap, for as long as a row usually does.
    usual = min(rig.period, float(np.median(np.diff(span.start) / span.rows[:-1]))) if len(span.start) > 1 else 0.0
    until = span.end + usual
    until[:-1] = np.where(span.gap[1:], np.minimum(until[:-1], span.start[1:]), span.start[1:])
    first, ends = span.start.tolist(), until.tolist()
    names = [*list(rig.sensors)[:MOST_PANELS], *rig.setpoints, *list(rig.actuators)[:MOST_PANELS]]
    measures = {"low": span.low, "mean": span.mean, "high": span.high}
    edges = (max(start, earliest), min(stop, now))
    return {
        "clock": clock,
        "earliest": earliest,
        "latest": min(latest, now),  # the clock may have been set back
        "now": now,
        "rows": rows,
        "first": first,
        "last": span.end.tolist(),
        "until": ends,
        "signals": {name: {key: numbers(of(name), 6) for key, of in measures.items()} for name in names},
        "spells": _gaps(first, ends, edges, 2 * rig.period + UNWRITTEN) + _out_of_control(first, ends, span.mode),
        "events": [{"time": it.wall, "kind": MARKED[it.kind], "message": it.message} for it in events],
    }


def _gaps(first: list[float], until: list[float], edges: tuple[float, float], least: float) -> list[dict[str, Any]]:
    """Where nothing was recorded. At the `edges` of the span there is a gap only if it lasts the `least` time."""
    between = enumerate(zip([edges[0], *until], [*first, edges[1]], strict=True))
    return [{"from": a, "to": b, "what": "no data"} for i, (a, b) in between if b - a > least * (i in (0, len(first)))]


def _out_of_control(first: list[float], until: list[float], modes: list[str]) -> list[dict[str, Any]]:
    """Where the policy did not choose the outputs."""
    gaps = np.cumsum([a < b for a, b in zip([math.inf, *until], first, strict=False)])
    spells = ((mode, list(them)) for (mode, _), them in groupby(range(len(first)), lambda i: (modes[i], gaps[i])))
    return [
        {"from": first[them[0]], "to": until[them[-1]], "what": mode}
        for mode, them in spells
        if mode in ("manual", "paused", "tripped")
    ]
