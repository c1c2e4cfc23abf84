"""Readings and outputs against device time."""

from typing import Any

import numpy as np

from qloop.controller.results.charts.figure import ALARM, COLOURS, INK, Figure, axis, figure, label, line, time_scale
from qloop.controller.store.rows import FALSE_READING, Floats, Log

POINTS = 1200  # in one line
MOST_CHARTS = 8  # of sensors, and of actuators


def reading_charts(log: Log, predicted: Floats | None = None) -> list[Figure]:
    """One for each sensor, with its setpoint and limits or, given a twin's `predicted` readings, with those."""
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
            data.append(_trace(log, title, aims, INK, shape="hv", dash="dot"))
        for limit in (sensor.limit.min, sensor.limit.max) if sensor.limit else ():
            # A limit that is far away would only flatten the trace.
            if limit is not None and (np.abs(believed[:, index] - limit) < sensor.span / 7).any():
                data.append(_trace(log[:: max(1, len(log) - 1)], "limit", np.full(2, limit), ALARM, dash="dash"))
        charts.append(_chart(log, name, data))
    return charts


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
    chart["layout"]["hovermode"] = "x"
    return chart


def _scale(log: Log) -> tuple[float, float, str]:
    """The time axis's origin, unit and title. A short stretch of a long run counts back from its end."""
    first, last = log.time[[0, -1]] if len(log) else (0.0, 0.0)
    if last - first >= last / 5:
        return 0.0, *time_scale(last)
    size, title = time_scale(last - first)
    return last, size, f"{title}, back from the latest"
