"""A frozen Q function as plain data. Every method hands one out; policies, exports and charts read it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.program import Assignment
from qloop.controller.model.twin import Twin
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.value_table import ValueTable
from qloop.controller.store.arrays import Arrays, from_text, to_text
from qloop.controller.store.rows import Floats


@dataclass(frozen=True)
class Filters:
    """Variables that persist from tick to tick: all the memory that a policy has of earlier readings.

    At the first tick after a restart `start` runs; then, and at every tick, `update` does. Each runs in order.
    Expressions use earlier variables and the rig's names, an actuator's meaning its output over the last
    period. Variables begin with _, which no rig name does.
    """

    start: tuple[Assignment, ...] = ()
    update: tuple[Assignment, ...] = ()


@dataclass(frozen=True, eq=False)
class Axis:
    """One feature of the state, and how a table divides it. Values beyond either end are clamped.

    If `interpolated`, Q is stored at each of `points` and is linear between them. Otherwise `points` are the
    inner edges of bins, each of which includes its lower edge.
    """

    name: str
    expression: str
    points: Floats
    interpolated: bool = False

    @property
    def size(self) -> int:
        return len(self.points) + (not self.interpolated)


@dataclass(frozen=True, eq=False)
class Table:
    """Costs to go by cell (last axis fastest) and by combination of the levels of `actuators` (likewise)."""

    axes: tuple[Axis, ...]
    actuators: tuple[str, ...]
    q: Floats
    allowed: NDArray[np.bool_] | None = None  # as q; read at the nearest cell
    visits: Floats | None = None  # by cell: how many measured transitions began there

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.q).all())


@dataclass(frozen=True, eq=False)
class QFunction:
    """The Q of an action is the sum over `tables` and, if there is a `regulator`, what a rollout of `twin` costs.

    The greedy action is the first with the least Q among those that the gate and every table allow or, if
    there is none, among those that the gate allows.
    """

    filters: Filters
    tables: tuple[Table, ...]
    twin: Twin | None = None  # the sensor check uses it too
    regulator: Regulator | None = None
    value: ValueTable | None = None  # the V that rollouts end on, where the regulator cannot reach the goal

    def to_arrays(self) -> Arrays:
        arrays: Arrays = {}
        layout = []
        for t, table in enumerate(self.tables):
            axes = [[axis.name, axis.expression, axis.interpolated] for axis in table.axes]
            layout.append({"axes": axes, "actuators": table.actuators})
            arrays |= {f"{t}.points{a}": axis.points for a, axis in enumerate(table.axes)}
            parts = {"q": table.q, "allowed": table.allowed, "visits": table.visits}
            arrays |= {f"{t}.{name}": part for name, part in parts.items() if part is not None}
        head: dict[str, Any] = {"start": self.filters.start, "update": self.filters.update, "tables": layout}
        head |= {key: part.to_data() for key, part in (("twin", self.twin), ("regulator", self.regulator)) if part}
        if self.value:
            head["value"], arrays["values"] = self.value.to_data(), self.value.values
        return arrays | {"layout": to_text(head)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "QFunction":
        head = from_text(arrays["layout"])
        tables = []
        for t, table in enumerate(head["tables"]):
            axes = tuple(
                Axis(name, expression, arrays[f"{t}.points{a}"], interpolated)
                for a, (name, expression, interpolated) in enumerate(table["axes"])
            )
            extras = arrays.get(f"{t}.allowed"), arrays.get(f"{t}.visits")
            tables.append(Table(axes, tuple(table["actuators"]), arrays[f"{t}.q"], *extras))
        start, update = (tuple((name, text) for name, text in head[part]) for part in ("start", "update"))
        twin = Twin.from_data(head["twin"]) if "twin" in head else None
        regulator = Regulator.from_data(head["regulator"]) if "regulator" in head else None
        value = ValueTable.from_data(head["value"], arrays["values"]) if "value" in head else None
        return cls(Filters(start, update), tuple(tables), twin, regulator, value)
