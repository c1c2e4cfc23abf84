"""Operations on pieces of code. What can be worked out now is, so that it takes no room on the board."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from qloop.controller.export.translator.languages import BINARY, UNARY, Language
from qloop.controller.export.translator.places import TYPES, Array, Code, Kind, Place

TESTS = {"Lt": np.less, "LtE": np.less_equal, "Gt": np.greater, "GtE": np.greater_equal}
TESTS |= {"Eq": np.equal, "NotEq": np.not_equal}
_BITS = {"BitOr": operator.or_, "BitAnd": operator.and_, "BitXor": operator.xor}
_ON_REALS: dict[str, Any] = {name: getattr(np, name) for name in (*UNARY, *BINARY, "square", "isfinite", "isnan")}
_ON_REALS["Div"] = np.divide
OPERATIONS: dict[str, Any] = {
    **TESTS,
    **_BITS,
    **_ON_REALS,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "USub": operator.neg,
    "Mod": np.mod,
    "FloorDiv": np.floor_divide,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "abs": abs,
    "min": min,
    "max": max,
}
# The second operands that leave the first as it is.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mult": 1, "Div": 1, "pow": 1, "BitOr": 0, "min": np.inf, "max": -np.inf}
_NEUTRAL |= {"LShift": 0, "RShift": 0}
_WORK = {"Add": "add", "Sub": "add", "Mult": "multiply", "square": "multiply", "Div": "divide", "Scale": "divide"}
_WORK |= dict.fromkeys((*TESTS, "min", "max", "isfinite", "isnan", "floor", "ceil", "ldexp"), "compare")
_WORK |= {"USub": "integer", "abs": "integer", "sqrt": "divide"}


class Arithmetic:
    """`temporary` gives a fresh variable of the function at hand."""

    def __init__(self, language: Language, temporary: Callable[[Kind], Place]) -> None:
        self._language, self._temporary = language, temporary

    def constant(self, value: float, kind: Kind | None = None) -> Code:
        kind = Kind.of(value) if kind is None else kind
        return Code(self._language.literal(value, kind), kind, kind.convert(value))

    def cast(self, code: Code, kind: Kind) -> Code:
        if code.kind == kind:
            return code
        if code.value is not None and (kind in (Kind.BOOL, Kind.REAL) or np.isfinite(code.value)):
            return self.constant(code.value, kind)
        if kind == Kind.BOOL:
            return self.apply("NotEq", code, self.constant(0, code.kind))
        if Kind.REAL not in (kind, code.kind) and not self._language.typed:
            return code._replace(kind=kind)
        return self.join(f"As{kind.name}", kind, [code], "compare" if Kind.REAL in (kind, code.kind) else None)

    def apply(self, name: str, *operands: Code) -> Code:
        kind = max(Kind.BOOL if name in _BITS else Kind.INT, *(it.kind for it in operands))
        kind = Kind.REAL if name in _ON_REALS else kind
        if name == "Pow":
            return self.apply("pow", *operands)
        if name == "FloorDiv" and kind == Kind.REAL:
            return self.apply("floor", self.apply("Div", *operands))
        cast = [self.cast(it, Kind.INT if name == "ldexp" and i else kind) for i, it in enumerate(operands)]
        result = Kind.BOOL if name in TESTS or name in ("isfinite", "isnan") else kind
        first, last = cast[0], cast[-1]
        if all(it.value is not None for it in cast):
            with np.errstate(all="ignore"):
                value = np.asarray(OPERATIONS[name](*(it.value for it in cast))).item()
            return self.constant(value, max(result, Kind.of(value)))
        if last.value is not None and last.value == _NEUTRAL.get(name):
            return first
        if name in ("Add", "Mult", "BitOr") and first.value == _NEUTRAL[name]:
            return last
        if name == "Mult" and kind < Kind.REAL and 0 in (first.value, last.value) and not first.effects | last.effects:
            return self.constant(0)
        if name == "pow" and last.value == 2:
            return self.apply("square", first)
        if (name, last.value) in (("Gt", np.inf), ("Lt", -np.inf)) and not first.effects:
            return self.constant(False)
        name = "Scale" if name == "Div" and last.value else name
        work = "integer" if kind < Kind.REAL else _WORK.get(name, name)
        name = typed if (typed := f"{TYPES[kind]} {name}") in self._language.templates else name
        return self.in_order(cast, lambda *parts: self.join(name, result, parts, work))

    def negate(self, test: Code) -> Code:
        return self.join("Not", Kind.BOOL, [test]) if test.value is None else self.constant(not test.value)

    def logic(self, name: str, tests: Sequence[Callable[[], Code]]) -> Code:
        """`And` or `Or`. What follows a constant that settles it is not translated at all."""
        settles, open_ = name == "Or", []
        for test in tests:
            code = test()
            if code.value is None or code.value == settles:
                open_.append(code)
            if code.value == settles:
                open_ = open_ if any(it.effects for it in open_) else [code]
                break
        return reduce(lambda *both: self.join(name, Kind.BOOL, both), open_ or [self.constant(not settles)])

    def choose(self, test: Code, yes: Code, no: Code) -> Code:
        kind = max(yes.kind, no.kind)
        if yes.text == no.text and not test.effects:
            return yes
        return self.join("IfExp", kind, [test, self.cast(yes, kind), self.cast(no, kind)], "integer")

    def in_order(self, operands: Sequence[Code], use: Callable[..., Code]) -> Code:
        """Use operands that are worked out from left to right, where a call among them could make that matter."""
        touching = [i for i, it in enumerate(operands) if it.effects or any(isinstance(r, Array) for r in it.reads)]
        if not (self._language.typed and len(touching) > 1 and any(it.effects for it in operands)):
            return use(*operands)
        early, place = operands[touching[0]], self._temporary(operands[touching[0]].kind)
        kept = Code(place.name, early.kind, reads=frozenset([place]))
        rest = self.in_order([kept if i == touching[0] else it for i, it in enumerate(operands)], use)
        return self.join("Then", rest.kind, [kept, early, rest])

    def join(self, template: str, kind: Kind, parts: Sequence[Code], work: str | None = None) -> Code:
        return combined(self._language(template, *(it.text for it in parts)), kind, parts, work)


def combined(text: str, kind: Kind, parts: Sequence[Code], work: str | None = None, *reads: Place) -> Code:
    """Code that is made of these parts, and does that much work besides."""
    operations = [each for it in parts for each in it.operations] + [work] * bool(work)
    operations += ["literal" for it in parts if it.value is not None and it.kind == Kind.REAL]
    every = frozenset(reads).union(*(it.reads for it in parts))
    return Code(text, kind, None, every, any(it.effects for it in parts), tuple(map(str, operations)))
