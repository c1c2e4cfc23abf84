"""Heat maps of a Q function: what it does, what it expects, and where it has been."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.policy.encoder import Encoder
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.results.charts.figure import Figure, axis, numbers
from qloop.controller.results.charts.grid_world import Grid, find_grid
from qloop.controller.results.charts.heatmap import (
    MOST_ACTUATORS,
    NO_SIDE,
    Side,
    even_side,
    feature_label,
    heatmap,
    policy_map,
    uneven_side,
)
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log

SIDE = 64  # the most cells along a map
MOST_TABLES = 4
SAMPLE = 20_000  # cells looked at to choose the axes; rows of a log counted as visits
PALE = "#dbe9f8"

Ints = NDArray[np.int64]


class _Plane(NamedTuple):
    x: Side
    y: Side
    cells: Ints  # the table's cell in each place, or −1
    seen: Floats | None  # the visits that each place stands for
    where: str  # for the caption


def table_maps(rig: Rig, function: QFunction, log: Log | None = None) -> list[Figure]:
    """Each table's policy (one map an actuator), value and coverage. Each figure's "kind" says which.

    A table that does not count its visits takes them from the end of `log`, and without one has no coverage.
    A policy that looks ahead on a twin has policy maps alone.
    """
    if function.regulator:
        from qloop.controller.results.charts.twin_maps import twin_maps

        return twin_maps(rig, function, log)
    maps = []
    # A table whose best Q is zero everywhere only bars some actions, unless nothing has been learned yet.
    tables = [table for table in function.tables if table.q.min(axis=1).any()] or function.tables[:1]
    for table in tables[:MOST_TABLES]:
        visits = table.visits
        if visits is None and log is not None:
            visits = _count_visits(function.filters, table, log[-SAMPLE:])
        suffix = f" ({', '.join(table.actuators)})" if len(tables) > 1 else ""
        maps += _maps(rig, table, visits, suffix, log)
    return maps


def _maps(rig: Rig, table: Table, visits: Floats | None, suffix: str, log: Log | None) -> list[Figure]:
    numbered = len(table.axes) == 1 and _is_numbered(rig, table.axes[0])
    small = numbered and table.cells <= SIDE**2
    grid = find_grid(log[: 10 * SAMPLE], table.axes[0].expression, table.cells) if log and small else None
    folded = grid or (numbered and table.cells > 12)
    x, y, cells, seen, where = _folded(table, visits, grid) if folded else _sliced(rig, table, visits)
    best, value = _greedy(table, cells)
    blank = cells < 0
    if table.visits is not None and not any(it.interpolated for it in table.axes) and not table.visits[cells].all():
        blank |= table.visits[cells] == 0
        where += " No step began in a blank one."
    maps = []
    levels = [np.array(rig.actuators[name].levels) for name in table.actuators]
    chosen = np.unravel_index(best, [len(each) for each in levels])
    for name, own, index in list(zip(table.actuators, levels, chosen, strict=True))[:MOST_ACTUATORS]:
        z, style = np.where(blank, np.nan, own[index]), dict[str, Any]()
        caption = f"The {'move' if grid else 'output'} chosen in each state.{where}"
        if grid:
            arrows = [[grid.arrows.get(it, "" if math.isnan(it) else f"{it:g}") for it in row] for row in z.tolist()]
            style = {"text": arrows, "texttemplate": "%{text}", "xgap": 1, "ygap": 1, "showscale": False}
            style |= {"colorscale": [[0, PALE], [1, PALE]], "textfont": {"size": min(22, 240 // max(z.shape))}}
        maps.append(policy_map(rig, name, caption, x, y, z, **style))
    sign, word = (1, "cost") if rig.cost is not None else (-1, "reward")
    z, caption = np.where(blank, np.nan, sign * value + 0.0), f"The discounted {word} expected from each state.{where}"
    style = {"colorscale": "Viridis", "reversescale": sign > 0}
    maps.append(heatmap("value", f"Value{suffix}", caption, x, y, z, f"{word} to go", **style))
    if seen is not None:
        powers = range(math.ceil(math.log10(max(seen.max(), 10))) + 1)
        ticks = {"tickvals": list(powers), "ticktext": [f"{10**power:,}" for power in powers]}
        style = {"colorscale": [[0, "#cdeee0"], [1, "#0b5c41"]], "zmin": 0, "zmax": powers[-1], "ticks": ticks}
        style |= {"customdata": numbers(seen), "hovertemplate": "%{customdata} visits<extra></extra>"}
        z, caption = np.log10(np.where(seen >= 1, seen, np.nan)), "How many transitions began in each part."
        maps.append(heatmap("coverage", f"Coverage{suffix}", caption, x, y, z, "visits", **style))
    return maps


def _sliced(rig: Rig, table: Table, visits: Floats | None) -> _Plane:
    """The plane of the two axes along which the policy changes most, through the busiest place on the others."""
    shown = _telling_axes(table)
    others = [a for a in range(len(table.axes)) if a not in shown]
    counts = None if visits is None else visits.reshape(table.shape)
    index: list[Any] = [size // 2 for size in table.shape]
    if others and counts is not None and counts.any():
        busy = counts.sum(axis=tuple(shown))
        for a, cell in zip(others, np.unravel_index(busy.argmax(), busy.shape), strict=True):
            index[a] = cell
    held = [
        f"{feature_label(rig, table.axes[a].name)} ≈ {_centres(table.axes[a])[index[a]]:.3g}"
        for a in others
        if table.shape[a] > 1
    ]
    picked = [np.arange(0, table.shape[a], math.ceil(table.shape[a] / SIDE)) for a in shown]
    x, y, *_ = (*(_side(rig, table.axes[a], own) for a, own in zip(shown, picked, strict=True)), NO_SIDE)
    columns, rows, *_ = (*picked, np.zeros(1, np.int64))
    for a, cells in zip(shown, (columns[None, :], rows[:, None]), strict=False):
        index[a] = cells
    seen = None
    if counts is not None:
        seen = counts.sum(axis=tuple(others)).reshape(table.shape[shown[0]], -1)
        seen = np.add.reduceat(np.add.reduceat(seen, columns, axis=0), rows, axis=1).T
    where = f" Shown at {', '.join(held)}." if held else ""
    return _Plane(x, y, np.asarray(np.ravel_multi_index(tuple(index), table.shape)), seen, where)


def _folded(table: Table, visits: Floats | None, grid: Grid | None) -> _Plane:
    """Numbered states laid out in rows, like text. A grid world comes out as itself."""
    stride = math.ceil(table.cells / SIDE**2)
    states = np.arange(0, table.cells, stride)
    width = grid.width if grid else math.ceil(math.sqrt(len(states)))
    cells = np.pad(states, (0, -len(states) % width), constant_values=-1).reshape(-1, width)
    seen = None
    if visits is not None:
        seen = np.pad(np.add.reduceat(visits, states), (0, cells.size - len(states))).reshape(cells.shape)
    rows = cells[:: math.ceil(len(cells) / 8), 0].tolist()
    columns = {"tickvals": cells[0, :: math.ceil(width / 8)].tolist(), "tickangle": 0}
    x = Side(cells[0].astype(np.float64), axis("column", showgrid=False, **columns))
    y = Side(cells[:, 0].astype(np.float64), axis("row begins at", showgrid=False, autorange="reversed", tickvals=rows))
    sampled = f"; one in {stride} is shown" if stride > 1 else ""
    return _Plane(x, y, cells, seen, f" Row plus column gives {table.axes[0].name}{sampled}.")


def _telling_axes(table: Table) -> list[int]:
    if len(table.axes) <= 2:
        return list(range(len(table.axes)))
    random, changes = np.random.default_rng(0), []
    weights = None if table.visits is None or not table.visits.any() else table.visits / table.visits.sum()
    cells = random.choice(table.cells, SAMPLE // len(table.axes), p=weights)
    for a, size in enumerate(table.shape):
        index = list(np.unravel_index(cells, table.shape))
        index[a] = random.integers(size, size=len(cells))
        moved = np.asarray(np.ravel_multi_index(tuple(index), table.shape))
        changes.append((np.mean(_greedy(table, cells)[0] != _greedy(table, moved)[0]), size))
    return sorted(sorted(range(len(changes)), key=changes.__getitem__, reverse=True)[:2])


def _greedy(table: Table, cells: Ints) -> tuple[Ints, Floats]:
    """The best column in these cells, and its Q."""
    q = table.q[cells]
    if table.allowed is not None:
        allowed = table.allowed[cells]
        q = np.where(allowed | ~allowed.any(axis=-1, keepdims=True), q, np.inf)
    return q.argmin(axis=-1), q.min(axis=-1)


def _side(rig: Rig, feature: Axis, cells: Ints) -> Side:
    title, widths = feature_label(rig, feature.name), np.diff(feature.points)
    if not len(widths) or np.allclose(widths, widths[0]):
        return even_side(title, _centres(feature)[cells])
    marks = np.arange(len(feature.points), dtype=np.float64) + (0.0 if feature.interpolated else 0.5)
    return uneven_side(title, cells.astype(np.float64), marks, feature.points)


def _centres(feature: Axis) -> Floats:
    if feature.interpolated:
        return feature.points
    if len(feature.points) < 2:
        return np.array([-0.5, 0.5]) + feature.points if len(feature.points) else np.zeros(1)
    edges = np.pad(feature.points, 1, mode="reflect", reflect_type="odd")
    return (edges[1:] + edges[:-1]) / 2


def _is_numbered(rig: Rig, feature: Axis) -> bool:
    return feature.expression in rig.sensors and rig.sensors[feature.expression].states == feature.size


def _count_visits(filters: Filters, table: Table, log: Log) -> Floats | None:
    encoder, features = Encoder(log.rig.names, filters, table.axes), []
    for values, flags in zip(log.values.tolist(), log.data[:, 1].astype(int).tolist(), strict=True):
        if flags & FIRST:
            encoder.restart()
        if not flags & FALSE_READING:
            features.append(encoder.encode(values))
    if not features:
        return None
    edges = [(it.points[1:] + it.points[:-1]) / 2 if it.interpolated else it.points for it in table.axes]
    index = [np.searchsorted(own, x, side="right") for own, x in zip(edges, np.array(features).T, strict=True)]
    return np.bincount(np.ravel_multi_index(tuple(index), table.shape), minlength=table.cells).astype(np.float64)
