"""A policy as JSON or as numpy arrays, and a log as CSV."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from qloop.controller.export.learned import Learned
from qloop.controller.policy.greedy import columns
from qloop.controller.policy.qfunction import Axis, Table
from qloop.controller.policy.value_table import ValueTable
from qloop.controller.rig.actions import Actions
from qloop.controller.safety.limits import bounds_of
from qloop.controller.store import rows as flags
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import Floats, Log
from qloop.drivers.errors import InputError

MOST_JSON = 5_000_000  # entries
CELLS_AT_ONCE = 400_000
FLAGS = {
    "first": flags.FIRST,
    "linked": flags.LINKED,
    "limited": flags.LIMITED,
    "false_reading": flags.FALSE_READING,
    "terminal": flags.TERMINAL,
    "truncated": flags.TRUNCATED,
}


def write_json(learned: Learned, file: BinaryIO) -> None:
    tables, description = _tables(learned), _describe(learned)
    if (entries := sum(table.q.size for table in tables)) > MOST_JSON:
        raise InputError(f"the table has {entries:,} entries and JSON takes {MOST_JSON:,}; use --format npz")
    for entry, table in zip(description["tables"], tables, strict=True):
        entry |= {name: array.tolist() for name, array in _arrays(table).items()}
    if value := learned.function.value:
        description["value"]["values"] = _values(value).tolist()
    file.write(json.dumps(description, allow_nan=False).encode() + b"\n")


def write_npz(learned: Learned, file: BinaryIO) -> None:
    arrays: dict[str, Any] = {"policy": np.array(json.dumps(_describe(learned)))}
    for number, table in enumerate(_tables(learned)):
        arrays |= {f"{name}{number}": array for name, array in _arrays(table).items()}
    if value := learned.function.value:
        arrays["values"] = _values(value)
    np.savez_compressed(file, **arrays)


def write_csv(reader: RunReader, file: BinaryIO) -> int:
    """Returns the number of rows. It holds only numbers and checked names, so no cell can be taken for a formula."""
    rig, written = reader.rig, 0
    extras = ["cost" if rig.cost is not None else "reward", *FLAGS]
    time, *extras = (f"_{name}" if name in rig.names else name for name in ("time", *extras))
    header = [time, *rig.names, *extras]
    file.write(",".join(header).encode() + b"\n")
    rows = max(1, CELLS_AT_ONCE // len(header))
    for start in range(reader.first, reader.rows, rows):
        if len(log := reader.log(start, start + rows)):
            file.write("\n".join(map(",".join, zip(*map(_cells, _columns(log)), strict=True))).encode() + b"\n")
            written += len(log)
    return written


def _columns(log: Log) -> list[Floats]:
    cost = np.where(log.marked(flags.LINKED), log.cost if log.rig.cost is not None else 0.0 - log.cost, np.nan)
    marks = (log.marked(flag).astype(np.float64) for flag in FLAGS.values())
    return [log.time.round(6), *map(log.column, log.rig.names), cost, *marks]


def _cells(column: Floats) -> list[str]:
    """Each distinct number is written out once, in the fewest digits that read back the same."""
    distinct, places = np.unique(column, return_inverse=True)
    texts = np.array([repr(value).removesuffix(".0") for value in distinct.tolist()], dtype=object)
    texts[~np.isfinite(distinct)] = ""
    cells: list[str] = texts[places].tolist()
    return cells


def _describe(learned: Learned) -> dict[str, Any]:
    """All of a policy but its tables' entries."""
    rig, actions, function = learned.rig, Actions(learned.rig), learned.function
    return {
        "format": 2 if function.regulator else 1,
        "simulated": learned.simulated,
        "steps": learned.steps,
        "rig": rig.model_dump(mode="json", exclude={"folder", "device", "sim"}, exclude_defaults=True),
        "inputs": [*rig.sensors, *rig.setpoints],
        "outputs": list(rig.actuators),
        "actions": actions.values,
        "safe": actions.safe,
        "limits": [
            {"sensor": it.name, "max" if it.sign > 0 else "min": it.value, "margin": it.margin} for it in bounds_of(rig)
        ],
        "filters": asdict(function.filters),
        "tables": [
            {
                "axes": [asdict(axis) | {"points": axis.points.tolist()} for axis in table.axes],
                "shape": table.shape,
                "actuators": table.actuators,
                "columns": columns(rig, actions, table).tolist(),
            }
            for table in _tables(learned)
        ],
        "twin": function.twin and _plain(replace(function.twin, facts={"rough": function.twin.facts.get("rough", ())})),
        "regulator": function.regulator and _plain(function.regulator),
        "value": function.value and _plain(function.value.to_data()),
    }


def _tables(learned: Learned) -> tuple[Table, ...]:
    """A policy with no corrections has a table of one cell that says so."""
    rig = learned.rig
    anywhere = Axis(rig.names[0], rig.names[0], np.zeros(0))
    return learned.function.tables or (Table((anywhere,), tuple(rig.actuators), np.zeros((1, Actions(rig).count))),)


def _plain(thing: Any) -> Any:
    """As JSON takes it: with named tuples as objects, and None for an infinity."""
    if is_dataclass(thing) or hasattr(thing, "_asdict"):
        return _plain(thing._asdict() if isinstance(thing, tuple) else vars(thing))  # type: ignore[attr-defined]
    if isinstance(thing, Mapping):
        return {key: _plain(it) for key, it in thing.items()}
    if isinstance(thing, list | tuple):
        return [_plain(it) for it in thing]
    return None if isinstance(thing, float) and not math.isfinite(thing) else thing


def _values(table: ValueTable) -> NDArray[np.float32]:
    return table.values.reshape([ruler.nodes for ruler in table.rulers])


def _arrays(table: Table) -> dict[str, Any]:
    parts = {"q": table.q, "allowed": table.allowed, "visits": table.visits}
    return {name: part.reshape(*table.shape, *part.shape[1:]) for name, part in parts.items() if part is not None}
