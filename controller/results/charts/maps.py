"""Heat maps of a Q function: what it does, what it expects, and where it has been."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.policy.encoder import Encoder
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.results.charts.figure import Figure, axis, figure, label, numbers, text
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log

SIDE = 64  # the most cells along a map
MOST_TABLES, MOST_ACTUATORS = 4, 3
SAMPLE = 20_000  # cells looked at to choose the axes; rows of a log counted as visits
RAMP = [[0, "#dbe9f8"], [0.5, "#5b9be0"], [1, "#123f7d"]]

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class _Side:
    """One side of a map: which of an axis's cells are shown, at what places, and plotly's axis."""

    cells: Ints
    places: Floats
    layout: dict[str, Any]
    true: bool = True  # the places are the feature's own values


def table_maps(rig: Rig, function: QFunction, log: Log | None = None) -> list[Figure]:
    """Each table's policy (one map an actuator), value and coverage. Each figure's "kind" says which.

    A table that does not count its visits takes them from the end of `log`, and without one has no coverage.
    """
    maps = []
    # A table whose best Q is zero everywhere only bars some actions, unless nothing has been learned yet.
    tables = [table for table in function.tables if table.q.min(axis=1).any()] or function.tables[:1]
    for table in tables[:MOST_TABLES]:
        visits = table.visits
        if visits is None and log is not None:
            visits = _count_visits(function.filters, table, log[-SAMPLE:])
        suffix = f" ({', '.join(table.actuators)})" if len(tables) > 1 else ""
        maps += _maps(rig, table, visits, suffix)
    return maps


def _maps(rig: Rig, table: Table, visits: Floats | None, suffix: str) -> list[Figure]:
    if len(table.axes) == 1 and table.cells > 12 and _is_numbered(rig, table.axes[0]):
        x, y, cells, seen, where = _folded(table, visits)
    else:
        x, y, cells, seen, where = _sliced(rig, table, visits)
    best, value = _greedy(table, cells)
    blank = cells < 0
    if table.visits is not None and not any(it.interpolated for it in table.axes) and not table.visits[cells].all():
        blank |= table.visits[cells] == 0
        where += " No step began in a blank one."

    def draw(kind: str, title: str, caption: str, z: Floats, name: str, **style: Any) -> Figure:
        places = [f"%{{{key}:.4~g}}" for key, side in (("x", x), ("y", y)) if side.true]
        bar = {"title": {"text": text(name), "side": "right"}, "thickness": 10, "outlinewidth": 0}
        trace = {
            "type": "heatmap",
            "x": numbers(x.places, 7),
            "y": numbers(y.places, 7),
            "z": numbers(z, 4),
            "hoverongaps": False,
            "hovertemplate": f"{text(name)}: %{{z}}<br>{', '.join(places)}<extra></extra>",
            "colorbar": bar | style.pop("ticks", {}),
        }
        return figure(title, caption.strip(), [trace | style], dict(x.layout), dict(y.layout)) | {"kind": kind}

    maps = []
    levels = [np.array(rig.actuators[name].levels) for name in table.actuators]
    chosen = np.unravel_index(best, [len(each) for each in levels])
    for name, own, index in list(zip(table.actuators, levels, chosen, strict=True))[:MOST_ACTUATORS]:
        scale = {"colorscale": RAMP, "zmin": float(own[0]), "zmax": float(own[-1])}
        ticks = {"tickvals": own.tolist()} if len(own) <= 9 else {}
        z, caption = np.where(blank, np.nan, own[index]), f"The output chosen in each state.{where}"
        maps.append(draw("policy", f"Policy: {name}", caption, z, label(rig, name), ticks=ticks, **scale))
    sign, word = (1, "cost") if rig.cost is not None else (-1, "reward")
    z, caption = np.where(blank, np.nan, sign * value + 0.0), f"The discounted {word} expected from each state.{where}"
    style: dict[str, Any] = {"colorscale": "Viridis", "reversescale": sign > 0}
    maps.append(draw("value", f"Value{suffix}", caption, z, f"{word} to go", **style))
    if seen is not None:
        powers = range(math.ceil(math.log10(max(seen.max(), 10))) + 1)
        ticks = {"tickvals": list(powers), "ticktext": [f"{10**power:,}" for power in powers]}
        style = {"colorscale": [[0, "#cdeee0"], [1, "#0b5c41"]], "zmin": 0, "zmax": powers[-1], "ticks": ticks}
        style |= {"customdata": numbers(seen), "hovertemplate": "%{customdata} visits<extra></extra>"}
        z, caption = np.log10(np.where(seen >= 1, seen, np.nan)), "How many transitions began in each part."
        maps.append(draw("coverage", f"Coverage{suffix}", caption, z, "visits", **style))
    return maps


def _sliced(rig: Rig, table: Table, visits: Floats | None) -> tuple[_Side, _Side, Ints, Floats | None, str]:
    """The plane of the two axes along which the policy changes most, through the busiest place on the others."""
    shown = _telling_axes(table)
    others = [a for a in range(len(table.axes)) if a not in shown]
    counts = None if visits is None else visits.reshape(table.shape)
    index: list[Any] = [size // 2 for size in table.shape]
    if others and counts is not None and counts.any():
        busy = counts.sum(axis=tuple(shown))
        for a, cell in zip(others, np.unravel_index(busy.argmax(), busy.shape), strict=True):
            index[a] = cell
    held = [f"{table.axes[a].name} ≈ {_centres(table.axes[a])[index[a]]:.3g}" for a in others if table.shape[a] > 1]
    sides = [_side(rig, table.axes[a]) for a in shown]
    x, y = (*sides, _Side(np.zeros(1, np.int64), np.zeros(1), {"visible": False}, False))[:2]
    for a, cells in zip(shown, (x.cells[None, :], y.cells[:, None]), strict=False):
        index[a] = cells
    seen = None
    if counts is not None:
        seen = counts.sum(axis=tuple(others)).reshape(table.shape[shown[0]], -1)
        seen = np.add.reduceat(np.add.reduceat(seen, x.cells, axis=0), y.cells, axis=1).T
    where = f" Shown at {', '.join(held)}." if held else ""
    return x, y, np.asarray(np.ravel_multi_index(tuple(index), table.shape)), seen, where


def _folded(table: Table, visits: Floats | None) -> tuple[_Side, _Side, Ints, Floats | None, str]:
    """Numbered states laid out in rows, like text. A square grid world comes out as itself."""
    stride = math.ceil(table.cells / SIDE**2)
    states = np.arange(0, table.cells, stride)
    width = math.ceil(math.sqrt(len(states)))
    cells = np.pad(states, (0, -len(states) % width), constant_values=-1).reshape(-1, width)
    seen = None
    if visits is not None:
        seen = np.pad(np.add.reduceat(visits, states), (0, cells.size - len(states))).reshape(cells.shape)
    rows = cells[:: math.ceil(len(cells) / 8), 0].tolist()
    x = _Side(cells[0], cells[0].astype(np.float64), axis("column", showgrid=False))
    y = _Side(
        cells[:, 0], cells[:, 0].astype(np.float64), axis("row", showgrid=False, autorange="reversed", tickvals=rows)
    )
    sampled = f"; one in {stride} is shown" if stride > 1 else ""
    return x, y, cells, seen, f" Row plus column gives {table.axes[0].name}{sampled}."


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


def _side(rig: Rig, feature: Axis) -> _Side:
    cells = np.arange(0, feature.size, math.ceil(feature.size / SIDE))
    layout, widths = axis(label(rig, feature.name), showgrid=False), np.diff(feature.points)
    if not len(widths) or np.allclose(widths, widths[0]):
        return _Side(cells, _centres(feature)[cells], layout)
    # Uneven cells are drawn alike, or the fine ones, which matter most, would be too thin to see.
    marks = np.unique(np.linspace(0, len(widths), 5 - len(widths) % 2).round().astype(int))
    places = marks + (0.0 if feature.interpolated else 0.5)
    ticks = {"tickvals": places.tolist(), "ticktext": [f"{point:.3g}" for point in feature.points[marks]]}
    return _Side(cells, cells.astype(np.float64), layout | ticks, False)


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
