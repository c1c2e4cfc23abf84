"""Learning curves: cost against device time."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np

from qloop.controller.results.charts.figure import COLOURS, Figure, axis, figure, line, time_scale
from qloop.controller.results.charts.traces import mode_stripes
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FIRST, TERMINAL, TRUNCATED, Floats, Log
from qloop.controller.store.status import NOT_THE_POLICY, charged

POINTS = 60
LEAST = 10  # steps in one point
LONG = 50_000  # rows from which a whole run is drawn against the logarithm of time, to show how it began

Curve = tuple[Floats, Floats]  # seconds of device time, and costs


def cost_chart(log: Log) -> Figure:
    """The policy's cost while learning: of an episode if the log has several, otherwise of a step."""
    by_episode = len(episode_costs(log)[0]) >= 3
    logarithmic = len(log) > LONG and log.time[0] < log.rig.period
    curve = learning_curve(log, by_episode, logarithmic)
    chart = curves_chart(log.rig, {"": curve}, by_episode, logarithmic)
    if stripes := mode_stripes(log, 0.0, time_scale(log.rig, curve[0].max(initial=0))[0]):
        chart["layout"]["shapes"] = stripes
        chart["caption"] += " Shaded time, and the way back from it, is left out."
    return chart


def curves_chart(rig: Rig, curves: Mapping[str, Curve], by_episode: bool, logarithmic: bool = False) -> Figure:
    """Named curves of cost, shown as reward if the rig has one."""
    sign, word, better = (1, "cost", "lower") if rig.cost is not None else (-1, "reward", "higher")
    size, title = time_scale(rig, max((times.max(initial=0) for times, _ in curves.values()), default=0))
    data = [
        line(name or word, times / size, sign * costs + 0.0, colour, width=2)
        for (name, (times, costs)), colour in zip(curves.items(), cycle(COLOURS))
    ]
    measure = f"{word} {'an episode' if by_episode else 'a step'}"
    caption = f"Mean {measure} while learning, exploration included; {better} is better."
    x = axis(title, type="log", dtick=1) if logarithmic else axis(title)
    return figure("Learning curve", caption, data, x, axis(measure))


def learning_curve(log: Log, by_episode: bool, logarithmic: bool = False) -> Curve:
    """Mean costs over successive stretches, each at the time when it ended."""
    own = charged(log)
    times, costs = episode_costs(log) if by_episode else (log.time[own], log.cost[own])
    if not len(costs):
        return times, costs
    least = 1 if by_episode else LEAST
    if logarithmic:
        grain = min(10 * least, len(costs))  # the first stretches would otherwise be too short to mean much
        ends = np.append(np.geomspace(1, len(costs) / grain, POINTS // 2)[:-1].astype(int) * grain, len(costs))
    else:
        ends = np.linspace(0, len(costs), 1 + min(POINTS, max(1, len(costs) // least)))[1:]
    cuts = np.unique([0, *ends.round().astype(int)])
    return times[cuts[1:] - 1], np.add.reduceat(costs, cuts[:-1]) / np.diff(cuts)


def episode_costs(log: Log) -> Curve:
    """When each episode that lies wholly in the log, and wholly under the policy, ended, and its total cost."""
    ends, starts = np.flatnonzero(log.marked(TERMINAL | TRUNCATED)), np.flatnonzero(log.marked(FIRST))
    which = np.searchsorted(starts, ends, side="right") - 1
    ends, starts = ends[which >= 0], starts[which[which >= 0]]
    total, away = np.cumsum(log.cost), np.flatnonzero(log.in_mode(*NOT_THE_POLICY))
    own = np.searchsorted(away, starts) == np.searchsorted(away, ends)
    return log.time[ends[own]], (total[ends] - total[starts])[own]
