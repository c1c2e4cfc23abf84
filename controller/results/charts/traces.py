"""Readings and outputs against device time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qloop.controller.results.charts.figure import (
    ALARM,
    COLOURS,
    INK,
    Figure,
    axis,
    figure,
    label,
    line,
    stripe,
    time_scale,
)
from qloop.controller.results.charts.heatmap import feature_label
from qloop.controller.results.evaluation.baselines import is_ramped
from qloop.controller.store.rows import FALSE_READING, MODES, Floats, Log
from qloop.controller.store.status import NOT_THE_POLICY, errors

POINTS = 1200  # in one line
MOST_CHARTS = 8  # of sensors, and of actuators
MOST_STRIPES = 100  # in one chart: the longest
NAMED = 0.08  # of a chart's width: a narrower stripe has no room for its name
AWAY, CONTENT = "rgba(128,136,150,0.25)", "rgba(47,163,124,0.12)"


def reading_charts(log: Log, predicted: Floats | None = None) -> list[Figure]:
    """One for each sensor, with its setpoint or band and its limits or, given a twin's `predicted` readings, those."""
    rig, charts = log.rig, []
    believed = np.where(log.marked(FALSE_READING)[:, None], np.nan, log.readings)
    for index, (name, sensor) in enumerate(list(rig.sensors.items())[:MOST_CHARTS]):
        shape = "hv" if sensor.discrete else "linear"
        data = [_trace(log, name, believed[:, index], COLOURS[0], shape=shape)]
        goal = rig.tracked.get(name)
        if predicted is not None:
            data.append(_trace(log, "twin", predicted[:, index], COLOURS[1]))
        elif goal is not None:
            title, aims = (goal, log.column(goal)) if isinstance(goal, str) else ("goal", np.full(len(log), goal))
            data.append(_trace(log, title, aims, INK, shape=_shape(log, title), dash="dot"))
        for limit in (sensor.limit.min, sensor.limit.max) if sensor.limit else ():
            # A limit that is far away would only flatten the trace.
            if limit is not None and (np.abs(believed[:, index] - limit) < sensor.span / 7).any():
                data.append(_trace(log[:: max(1, len(log) - 1)], "limit", np.full(2, limit), ALARM, dash="dash"))
        charts.append(_banded(_chart(log, name, data), log, name))
    return charts


def setpoint_charts(log: Log) -> list[Figure]:
    """One for each setpoint that moves and that no sensor follows, such as a price."""
    names = [it for it in log.rig.setpoints if it not in log.rig.tracked.values() and np.ptp(log.column(it))]
    return [
        _chart(log, it, [_trace(log, it, log.column(it), INK, shape=_shape(log, it))]) for it in names[:MOST_CHARTS]
    ]


def rival_charts(trials: Mapping[str, Log]) -> list[Figure]:
    """Named contenders on the same trial: each sensor that is held, or its error if that says more."""
    log, charts = max(trials.values(), key=len), []
    rig = log.rig
    for name in list(rig.tracked | rig.bands)[:MOST_CHARTS]:
        goal = rig.tracked.get(name)
        # Beside a ramp, the readings would all lie on one line.
        ramp = is_ramped(rig, name)
        data = []
        for (who, own), colour in zip(trials.items(), COLOURS, strict=False):
            values = np.where(own.marked(FALSE_READING), np.nan, own.column(name))
            if ramp:
                values = np.full(len(own), np.nan)
                values[own.transitions] = errors(own, name)
            data.append(_trace(log, who, values, colour))
        if isinstance(goal, str) and not ramp:
            data.append(_trace(log, goal, log.column(goal), INK, shape="hv", dash="dot"))
        chart = _chart(log, name, data[::-1])  # the first is drawn on top
        chart["layout"]["legend"]["traceorder"] = "reversed"
        if ramp:
            chart["title"], chart["layout"]["yaxis"] = f"{name} − {goal}", axis(feature_label(rig, f"{name} - {goal}"))
        charts.append(chart if ramp else _banded(chart, log, name))
    return charts


def mode_stripes(log: Log, origin: float, size: float) -> list[dict[str, Any]]:
    """Plotly's shapes for the times at which the policy was not in control, on an axis with this origin and unit."""
    if log.modes is None or not len(log):
        return []
    starts = np.flatnonzero(np.diff(log.modes, prepend=-1))
    stops, times = np.r_[starts[1:], len(log) - 1], (log.time - origin) / size
    away = log.in_mode(*NOT_THE_POLICY)[starts]
    spells = sorted(zip(starts[away], stops[away], strict=True), key=lambda it: it[0] - it[1])[:MOST_STRIPES]
    room = NAMED * (times[-1] - times[0])
    return [
        stripe("x", float(times[a]), float(times[b]), AWAY, MODES[log.modes[a]] if times[b] - times[a] > room else "")
        for a, b in spells
    ]


def output_charts(log: Log) -> list[Figure]:
    """One for each actuator."""
    names = list(log.rig.actuators)[:MOST_CHARTS]
    return [_chart(log, name, [_trace(log, name, log.column(name), COLOURS[2], shape="hv")]) for name in names]


def thinned(values: Floats) -> np.typing.NDArray[np.intp]:
    """The rows to draw: the lowest and highest of each stretch, so that no spike is lost."""
    if len(values) <= POINTS:
        return np.arange(len(values))
    width = -(-2 * len(values) // POINTS)
    stretches = np.pad(values, (0, -len(values) % width), mode="edge").reshape(-1, width)
    gaps, starts = np.isnan(stretches), np.arange(0, len(values), width)
    lows, highs = np.where(gaps, np.inf, stretches).argmin(1), np.where(gaps, -np.inf, stretches).argmax(1)
    return np.unique(np.concatenate([[0, len(values) - 1], starts + lows, starts + highs]))


def _trace(log: Log, name: str, values: Floats, colour: str, **style: Any) -> dict[str, Any]:
    rows, (origin, size, _) = thinned(values[: len(log)]), _scale(log)
    return line(name, (log.time[rows] - origin) / size, values[rows], colour, **style)


def _chart(log: Log, name: str, data: list[dict[str, Any]]) -> Figure:
    chart = figure(name, "", data, axis(_scale(log)[2]), axis(label(log.rig, name)))
    chart["layout"] |= {"hovermode": "x", "shapes": mode_stripes(log, *_scale(log)[:2])}
    return chart


def _banded(chart: Figure, log: Log, name: str) -> Figure:
    """With the edges of the sensor's band, if it has one."""
    if name in log.rig.bands and len(log):
        rows = np.unique(np.linspace(0, len(log) - 1, POINTS // 4).astype(int))
        setpoints, which = np.unique(log.setpoints[rows], axis=0, return_inverse=True)
        edges = [edge[which.ravel()] for edge in log.rig.band(name, setpoints) if np.isfinite(edge).any()]
        origin, size, _ = _scale(log)
        lines = [line("band", (log.time[rows] - origin) / size, edge, INK, dash="dot", shape="hv") for edge in edges]
        for upper in lines[1:]:
            upper |= {"fill": "tonexty", "fillcolor": CONTENT, "showlegend": False}
        chart["data"] = lines + chart["data"]
    return chart


def _shape(log: Log, setpoint: str) -> str:
    return "linear" if setpoint in log.rig.setpoints and log.rig.setpoints[setpoint].ramp else "hv"


def _scale(log: Log) -> tuple[float, float, str]:
    """The time axis's origin, unit and title. A short stretch of a long run counts back from its end."""
    first, last = log.time[[0, -1]] if len(log) else (0.0, 0.0)
    if last - first >= last / 5:
        return 0.0, *time_scale(log.rig, last)
    size, title = time_scale(log.rig, last - first)
    return last, size, f"{title}, back from the latest"
