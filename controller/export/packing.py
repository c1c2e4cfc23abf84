"""A Q function's tables in as few bytes as will do.

Only differences within a row decide anything, so an entry is Q less the least of its row. It is stored as a small
unsigned float, because the differences that matter are the small ones. A lone binned table needs only ranks.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import portable
from qloop.controller.policy.qfunction import QFunction, Table
from qloop.controller.store.rows import Floats

AVR_ARRAY = 32767  # the most bytes in one array
EXACT = 4  # bytes of an entry that loses less than a 32-bit float would
# By bytes of an entry: the bits of its mantissa and exponent. Thirty bits are a small integer to MicroPython.
FORMATS = {1: (4, 4), 2: (11, 5), EXACT: (25, 5)}


class Entries(NamedTuple):
    """Small floats, which a translated kernel reads as if they were an array of one dimension."""

    codes: NDArray[np.int64]
    mantissa: int
    scale: float
    offset: float = 0.0

    @portable
    def entry(self, index: int) -> float:
        code = self.codes[index]
        shift = max((code >> self.mantissa) - 1, 0)
        return self.offset + self.scale * math.ldexp(code - (shift << self.mantissa), shift)


class Bits(NamedTuple):
    octets: NDArray[np.uint8]

    @portable
    def entry(self, index: int) -> bool:
        return bool(self.octets[index >> 3] >> (index & 7) & 1)


class Rows(NamedTuple):
    """Either of those, in two dimensions."""

    entries: Any
    columns: int

    @portable
    def entry(self, row: int, column: int) -> Any:
        return self.entries[row * self.columns + column]


@dataclass(frozen=True, eq=False)
class Packed:
    """`function` is the one that these entries hold, rounding and all."""

    function: QFunction
    tables: list[tuple[Any, Rows | None]]  # each one's Q, and what it allows
    values: Entries | None
    bytes: int
    law: Floats | None = None  # of feedback, which then takes the regulator's place


def ordinal(function: QFunction) -> bool:
    """Whether the order within each row is all that matters."""
    lone = len(function.tables) == 1 and not function.regulator
    return lone and not any(axis.interpolated for axis in function.tables[0].axes)


def widths(function: QFunction) -> list[int]:
    """The bytes that an entry may take. The first is exact."""
    if ordinal(function):
        return [1 if function.tables[0].q.shape[1] <= 256 else 2]
    return [EXACT, 2] if function.regulator else [EXACT, 2, 1]  # in V, it is differences between entries that decide


def size(function: QFunction, width: int) -> int:
    """Bytes on a board, whose floats have 32 bits."""
    total = function.value.values.size * width if function.value else 0
    for table in function.tables:
        masked = table.allowed is not None and not ordinal(function)
        total += table.q.size * (EXACT if function.regulator else width) + masked * math.ceil(table.q.size / 8)
        total += sum(4 * len(axis.points) for axis in table.axes)
    return total


def advantage(table: Table) -> Floats:
    return np.asarray(table.q - table.q.min(axis=1, keepdims=True))


def pack(function: QFunction, width: int) -> Packed:
    held, tables = [], []
    for table in function.tables:
        if function.regulator:  # corrections are few, and are added to a Q that is not in any table
            q: Any = table.q
        elif ordinal(function):
            barred = np.zeros(table.q.shape, np.bool_) if table.allowed is None else ~table.allowed
            q = np.lexsort((table.q, barred)).argsort(axis=1)
            table = replace(table, q=q.astype(np.float64), allowed=None)
        else:
            entries, rounded = _small_floats(advantage(table), width)
            q, table = Rows(entries, table.q.shape[1]), replace(table, q=rounded)
        mask = None if table.allowed is None else Bits(np.packbits(table.allowed.ravel(), bitorder="little"))
        held.append(table)
        tables.append((q, mask and Rows(mask, table.q.shape[1])))
    values, value = None, function.value
    if value:
        values, rounded = _small_floats(value.values.astype(np.float64), width)
        value = replace(value, values=rounded.astype(np.float32))
    return Packed(replace(function, tables=tuple(held), value=value), tables, values, size(function, width))


def _small_floats(numbers: Floats, width: int) -> tuple[Entries, Floats]:
    """Also the numbers as they are then read. The scale is a power of two, so it rounds nothing."""
    mantissa, exponent = FORMATS[width]
    top, offset = float(_decode(np.array((1 << mantissa + exponent) - 1), mantissa)), min(float(numbers.min()), 0.0)
    scale = 2.0 ** math.ceil(math.log2((float(numbers.max()) - offset or 1.0) / top))
    codes = _encode((numbers - offset) / scale, mantissa)
    return Entries(codes.ravel(), mantissa, scale, offset), offset + scale * _decode(codes, mantissa)


def _encode(values: Floats, mantissa: int) -> NDArray[np.int64]:
    """Codes below 2 << mantissa stand for themselves. From there on each run of 1 << mantissa codes doubles."""
    shift = np.maximum(np.frexp(values)[1].astype(np.int64) - 1 - mantissa, 0)
    return np.asarray((shift << mantissa) + np.rint(np.ldexp(values, -shift)).astype(np.int64))


def _decode(codes: NDArray[np.int64], mantissa: int) -> Floats:
    shift = np.maximum((codes >> mantissa) - 1, 0)
    return np.asarray(np.ldexp((codes - (shift << mantissa)).astype(np.float64), shift))
