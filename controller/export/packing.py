"""A Q function's tables as bytes, in the one layout that every exported policy reads.

Only differences within a row decide anything, so an entry is Q less the least of its row. It is stored as a small
unsigned float, because the differences that matter are the small ones. A lone binned table needs only ranks.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.policy.greedy import columns
from qloop.controller.policy.grid import corner_count
from qloop.controller.policy.qfunction import QFunction, Table
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

EXACT = 4  # bytes of an entry that loses less than a 32-bit float would
# By bytes of an entry: the bits of its mantissa and exponent. Thirty bits are a small integer to MicroPython.
FORMATS = {1: (4, 4), 2: (11, 5), EXACT: (25, 5)}


class Layout(NamedTuple):
    """Where one table is. `mask` counts bits, and is 0 if the table allows everything."""

    axes: int
    corners: int
    columns: int
    entry: int
    mask: int
    scale: float


@dataclass(frozen=True, eq=False)
class Packed:
    """`function` is the one that these bytes hold, rounding and all."""

    function: QFunction
    width: int
    mantissa: int
    exact: bool
    tables: list[Layout]
    axes: list[tuple[int, int, int]]  # its first point, how many it has, and whether it is interpolated
    points: list[float]
    columns: list[int]  # by table and action
    entries: bytes
    masks: bytes


def ordinal(function: QFunction) -> bool:
    """Whether the order within each row is all that matters."""
    return len(function.tables) == 1 and not any(axis.interpolated for axis in function.tables[0].axes)


def widths(function: QFunction) -> list[int]:
    """The bytes that an entry may take. The first is exact."""
    if ordinal(function):
        return [1 if function.tables[0].q.shape[1] <= 256 else 2]
    return sorted(FORMATS, reverse=True)


def size(function: QFunction, width: int) -> int:
    """Bytes on a board, whose floats have 32 bits."""
    total = 0
    for table in function.tables:
        masked = table.allowed is not None and not ordinal(function)
        total += table.q.size * width + masked * math.ceil(table.q.size / 8)
        total += sum(4 * len(axis.points) for axis in table.axes)
    return total


def advantage(table: Table) -> Floats:
    return np.asarray(table.q - table.q.min(axis=1, keepdims=True))


def pack(rig: Rig, function: QFunction, width: int, whole: bool = True) -> Packed:
    """`whole` says that the function is as it was learned."""
    actions, ranked = Actions(rig), ordinal(function)
    mantissa, exponent = (8 * width, 0) if ranked else FORMATS[width]
    top = 1.0 if ranked else float(_decode(np.array((1 << mantissa + exponent) - 1), mantissa))
    largest = max(float(advantage(table).max()) for table in function.tables) or 1.0
    held, layouts, masks = [], [], [np.zeros(8, np.bool_)]
    entries: list[NDArray[np.uint32]] = []
    for table in function.tables:
        if ranked:
            barred = np.zeros(table.q.shape, np.bool_) if table.allowed is None else ~table.allowed
            codes, scale = np.lexsort((table.q, barred)).argsort(axis=1), 1.0
            table = replace(table, allowed=None)
        else:
            reach = float(advantage(table).max()) or largest
            codes, scale = _encode(advantage(table) / reach * top, mantissa), reach / largest / top
        held.append(replace(table, q=_decode(codes, mantissa) * scale))
        place = sum(map(len, entries)), 0 if table.allowed is None else sum(map(len, masks))
        layouts.append(Layout(len(table.axes), corner_count(table.axes), table.q.shape[1], *place, scale))
        entries.append(codes.ravel().astype(f">u{width}"))
        masks += [] if table.allowed is None else [table.allowed.ravel()]
    axes = [axis for table in function.tables for axis in table.axes]
    firsts = np.cumsum([0, *(len(axis.points) for axis in axes)]).tolist()
    return Packed(
        QFunction(function.filters, tuple(held)),
        width,
        mantissa,
        whole and width == widths(function)[0],
        layouts,
        [(first, len(axis.points), int(axis.interpolated)) for first, axis in zip(firsts, axes, strict=False)],
        [float(point) for axis in axes for point in axis.points],
        [int(column) for table in function.tables for column in columns(rig, actions, table)],
        b"".join(part.tobytes() for part in entries),
        np.packbits(np.concatenate(masks), bitorder="little").tobytes(),
    )


def _encode(values: Floats, mantissa: int) -> NDArray[np.int64]:
    """Codes below 2 << mantissa stand for themselves. From there on each run of 1 << mantissa codes doubles."""
    shift = np.maximum(np.frexp(values)[1].astype(np.int64) - 1 - mantissa, 0)
    return np.asarray((shift << mantissa) + np.rint(np.ldexp(values, -shift)).astype(np.int64))


def _decode(codes: NDArray[np.int64], mantissa: int) -> Floats:
    shift = np.maximum((codes >> mantissa) - 1, 0)
    return np.asarray(np.ldexp((codes - (shift << mantissa)).astype(np.float64), shift))
