"""The features and bins of a binned table: the rig's [state], or ones chosen for it."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.program import Assignment
from qloop.controller.policy.qfunction import Axis, Filters
from qloop.controller.rig.schema import Feature, Rig
from qloop.controller.store.rows import Floats
from qloop.drivers.errors import InputError

MAX_PAIRS = 20_000_000  # of states and actions in one table
BYTES_PER_PAIR = 64
CELL_BUDGET = 2000  # continuous features share about this many cells
TREND_MEMORY = 0.7  # a trend is a value less its average over about the last three ticks


class _Draft(NamedTuple):
    """An axis whose edges are not made until the table is known to fit."""

    name: str
    expression: str
    size: int
    edges: Callable[[], Floats]


def binned_state(rig: Rig) -> tuple[Filters, tuple[Axis, ...]]:
    """The filters and axes for a rig. Refuses a table that is too large before making any of it."""
    trends: dict[str, str] = {}
    if rig.state:
        drafts = [_given(rig, name, feature, trends) for name, feature in rig.state.items()]
    else:
        drafts = _chosen(rig, trends)
    shown = {draft.expression for draft in drafts}  # the cost of a change depends on the last output
    drafts += [_discrete(rig, name, len(rig.actuators[name].levels)) for name in rig.changed if name not in shown]
    states = math.prod(draft.size for draft in drafts)
    actions = math.prod(len(actuator.levels) for actuator in rig.actuators.values())
    if states * actions > MAX_PAIRS:
        sizes = " × ".join(f"{draft.size:,} ({draft.name})" for draft in drafts[:12])
        raise InputError(
            f"{rig.name}: the table is too large: {sizes} states × {actions} actions would take "
            f"{states * actions * BYTES_PER_PAIR // 10**6:,} MB, and the limit is {MAX_PAIRS:,} entries. "
            "Use fewer features or bins in [state], or fewer levels"
        )
    update: list[Assignment] = [
        (mean, f"{TREND_MEMORY} * {mean} + {1 - TREND_MEMORY:.6g} * ({value})") for mean, value in trends.items()
    ]
    axes = tuple(Axis(draft.name, draft.expression, draft.edges()) for draft in drafts)
    return Filters(tuple(trends.items()), tuple(update)), axes


def wrapped(expression: str, low: float, high: float) -> str:
    """An expression brought into a range whose ends meet."""
    return f"({expression} - {low!r}) % {high - low!r} + {low!r}"


def discrete_axis(rig: Rig, name: str) -> Axis:
    """One bin for each value of a discrete sensor or each level of an actuator."""
    listed = rig.actuators[name].levels if name in rig.actuators else rig.sensors[name].values
    values = np.array(listed) if listed else np.arange(rig.sensors[name].states or 1, dtype=np.float64)
    return Axis(name, name, (values[1:] + values[:-1]) / 2)


def _given(rig: Rig, name: str, feature: Feature, trends: dict[str, str]) -> _Draft:
    value = feature.value or name
    expression = _trend(name, value, trends) if feature.trend else _signal(rig, value)
    if feature.edges:
        return _Draft(name, expression, len(feature.edges) + 1, partial(np.array, feature.edges))
    return _even(name, expression, feature.range or rig.ends(value), feature.bins or 1)


def _chosen(rig: Rig, trends: dict[str, str]) -> list[_Draft]:
    """A sensor compared with something gets its error and its trend, finest near zero; other signals get even bins."""
    continuous = [name for name, sensor in rig.sensors.items() if not sensor.discrete]
    free = [name for name in rig.setpoints if name not in rig.compared.values() and len(set(rig.ends(name))) > 1]
    # One sensor alone seldom shows the whole state: which way it is moving matters too.
    moving = [name for name in continuous if name in rig.compared or len(rig.sensors) == 1]
    moving = [name for name in moving if not rig.sensors[name].wrap]
    each = max(3, min(31, int(CELL_BUDGET ** (1 / max(1, len(continuous) + len(moving) + len(free))))))
    drafts = []
    for name, sensor in rig.sensors.items():
        if sensor.discrete:
            drafts.append(_discrete(rig, name, sensor.states or len(sensor.values or ())))
        elif name in rig.compared:
            error = f"{name} - {rig.compared[name]}"
            expression = wrapped(error, -sensor.span / 2, sensor.span / 2) if sensor.wrap else error
            drafts.append(_fanned(error, expression, sensor.span / 250, sensor.span / 6, min(each, 13)))
        else:
            drafts.append(_even(name, _signal(rig, name), sensor.ends, each))
        if name in moving:
            trend = _trend(name, name, trends)
            drafts.append(_fanned(f"{name} trend", trend, sensor.span / 500, sensor.span / 50, min(each, 7)))
    drafts += [_even(name, name, rig.ends(name), each) for name in free]
    drafts += [_discrete(rig, name, len(it.levels)) for name, it in rig.actuators.items() if it.has_rate_or_dwell]
    return drafts


def _signal(rig: Rig, value: str) -> str:
    return wrapped(value, *rig.ends(value)) if value in rig.sensors and rig.sensors[value].wrap else value


def _trend(name: str, value: str, trends: dict[str, str]) -> str:
    trends[f"_mean_{name}"] = value
    return f"({value}) - _mean_{name}"


def _discrete(rig: Rig, name: str, size: int) -> _Draft:
    return _Draft(name, name, size, lambda: discrete_axis(rig, name).points)


def _even(name: str, expression: str, ends: tuple[float, float], size: int) -> _Draft:
    return _Draft(name, expression, size, lambda: np.linspace(*ends, size + 1)[1:-1])


def _fanned(name: str, expression: str, finest: float, widest: float, size: int) -> _Draft:
    side = np.geomspace(finest, widest, size // 2)
    return _Draft(name, expression, 2 * len(side) + 1, lambda: np.concatenate([-side[::-1], side]))
