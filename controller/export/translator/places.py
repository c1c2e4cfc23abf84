"""What the translator knows of a program: where numbers are kept, and pieces of code that use them."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

LARGEST_INT = 32767  # on an AVR


class Kind(IntEnum):
    """Of a number. Each holds all that those before it do."""

    BOOL = 0
    INT = 1
    LONG = 2
    REAL = 3

    @classmethod
    def of(cls, numbers: Any) -> "Kind":
        array = np.asarray(numbers)
        if array.dtype.kind in "iu":
            return cls.LONG if np.abs(array, dtype=np.int64).max(initial=0) > LARGEST_INT else cls.INT
        return cls.BOOL if array.dtype.kind == "b" else cls.REAL

    def convert(self, value: float) -> float:
        return (bool, int, int, float)[self](value)


TYPES = {Kind.BOOL: "bool", Kind.INT: "int", Kind.LONG: "long", Kind.REAL: "qloop_real"}  # in C


@dataclass(eq=False)
class Place:
    """A variable. It is taken for a constant until two values are stored in it, and for unused until it is read."""

    name: str
    kind: Kind = Kind.BOOL
    value: float | None = None
    varies: bool = False
    live: bool = False

    def take(self, code: "Code") -> None:
        self.kind = max(self.kind, code.kind)
        self.varies |= code.value is None or not (self.value is None or _same(self.value, code.value))
        self.value = code.value


@dataclass(eq=False, kw_only=True)
class Array(Place):
    """An array, or one field of an array of records. Unless it `varies` it is never changed, and can be in flash."""

    data: NDArray[Any]
    room: str = ""  # if it is only room to work in, the group that it is used with
    whole: bool = False  # it is handed on as an array, even if it has only one entry

    def __post_init__(self) -> None:
        self.kind = Kind.of(self.data)
        flat = self.data.ravel()
        if not flat.size or (flat == flat[0]).all() or (flat != flat).all():
            self.value = flat[0].item() if flat.size else 0

    def take(self, code: "Code") -> None:
        if self.kind == Kind.INT and code.kind == Kind.LONG:
            self.kind = Kind.LONG
        self.varies |= code.value is None or self.value is None or not _same(self.value, code.value)

    @property
    def single(self) -> bool:
        """Whether it is kept as a plain number."""
        return self.data.size == 1 and not self.whole

    @property
    def width(self) -> int:
        """The bytes of an entry, on a board."""
        if self.kind == Kind.INT:
            return 2 if self.varies or not 0 <= self.data.min() <= self.data.max() < 256 else 1
        if self.kind == Kind.LONG and not self.varies and 0 <= self.data.min() <= self.data.max() < 1 << 16:
            return 2
        return 1 if self.kind == Kind.BOOL else 4

    @property
    def stored_type(self) -> str:
        """In C."""
        if self.kind in (Kind.BOOL, Kind.REAL) or (self.varies and self.data.itemsize > 2):
            return TYPES[self.kind]
        return {1: "uint8_t", 2: "short" if self.kind == Kind.INT else "uint16_t", 4: "int32_t"}[self.width]


@dataclass(eq=False)
class Function(Place):
    """A kernel, for one choice of the arguments that are not numbers. It is `live` if it is called."""

    result: Place = field(default_factory=lambda: Place(""))
    places: dict[Any, Place] = field(default_factory=dict)
    parameters: list[Place] = field(default_factory=list)
    pointers: tuple[str, ...] = ()
    effects: bool = False
    uses: set[Place] = field(default_factory=set)
    lines: list["Line"] = field(default_factory=list)


class Code(NamedTuple):
    """An expression in the target language."""

    text: str
    kind: Kind
    value: float | None = None  # if it is a constant
    reads: frozenset[Place] = frozenset()
    effects: bool = False
    operations: tuple[str, ...] = ()  # those that it takes, by which its size and time are estimated


class Line(NamedTuple):
    text: str
    depth: int = 0
    operations: tuple[str, ...] = ()


class Record(NamedTuple):
    records: NDArray[Any]
    at: Code


class Pointer(NamedTuple):
    """An array of floats that is not known until the call."""

    name: str


def _same(a: float, b: float) -> bool:
    return a == b or (a != a and b != b)
