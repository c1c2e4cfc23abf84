"""The expressions of one kernel.

An expression comes to a piece of `Code` if it is a number. Anything else (a named tuple, an array, a routine, None)
is known now, and comes to the object itself.
"""

import ast
import builtins
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from qloop.controller.export.translator.arithmetic import OPERATIONS, Arithmetic, combined
from qloop.controller.export.translator.places import Array, Code, Function, Kind, Place, Pointer, Record
from qloop.controller.kernels.native import run
from qloop.drivers.errors import QloopError

if TYPE_CHECKING:
    from qloop.controller.export.translator.translation import Translation

_CASTS = {bool: Kind.BOOL, int: Kind.INT, float: Kind.REAL}
SPENT = object()  # a loop's variable, after the loop


class NotPortable(QloopError):
    """A kernel uses more of Python than `portable` allows."""


class Expressions:
    def __init__(self, translation: "Translation", function: Function, scope: dict[str, Any], own: set[str]) -> None:
        self.translation, self.function, self.language = translation, function, translation.language
        self.arithmetic = Arithmetic(self.language, self.temporary)
        self.names: dict[str, Any] = {}  # what each local name stands for here
        self._scope, self._own, self._temporaries = scope, own, 0

    def place(self, name: str, key: object = None) -> Place:
        """A local variable. The mark after its name keeps it clear of keywords and macros."""
        places = self.function.places
        if (name, key) not in places:
            namesakes = sum(it[0] == name for it in places)
            places[name, key] = Place(f"{name.strip('_') or 'n'}_{namesakes or ''}")
            while sum(it.name == places[name, key].name for it in places.values()) > 1:
                places[name, key].name += "0"
        return places[name, key]

    def temporary(self, kind: Kind) -> Place:
        self._temporaries += 1
        place = self.place("kept", (self._temporaries, kind))
        place.kind, place.varies = kind, True
        return place

    def load(self, place: Place) -> Code:
        if not place.varies:
            return self.arithmetic.constant(place.value or 0, place.kind)
        return Code(place.name, place.kind, reads=frozenset([place]), operations=("local",) * (place.kind == Kind.REAL))

    def number(self, node: ast.expr) -> Code:
        code = self.evaluate(node)
        if not isinstance(code, Code):
            raise self.refusal(node)
        return code

    def test(self, node: ast.expr) -> Code:
        if isinstance(node, ast.BoolOp):
            return self.arithmetic.logic(type(node.op).__name__, [partial(self.test, it) for it in node.values])
        return self.arithmetic.cast(self.number(node), Kind.BOOL)

    def evaluate(self, node: ast.expr) -> Any:
        arithmetic = self.arithmetic
        match node:
            case ast.Constant(value=value):
                return self.known(value)
            case ast.Name(id=name) if name in self._own:
                meaning = self.names[name] if name in self.names else self.place(name)
                if meaning is not SPENT:
                    return self.load(meaning) if isinstance(meaning, Place) else meaning
            case ast.Name(id=name):
                return self.known(self._scope[name] if name in self._scope else getattr(builtins, name))
            case ast.Attribute(value=value, attr=name):
                owner = self.evaluate(value)
                if isinstance(owner, Record):
                    return self.element(owner.records[name], owner.at)
                return self.known(getattr(owner, name))
            case ast.Subscript(value=value, slice=where):
                return self._subscript(self.evaluate(value), where)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return arithmetic.negate(self.test(operand))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return arithmetic.apply("USub", self.number(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return arithmetic.apply(type(op).__name__, self.number(left), self.number(right))
            case ast.BoolOp():
                return self._either(node)
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as op], comparators=[right]):
                return self.known((self.evaluate(left) is self.evaluate(right)) == isinstance(op, ast.Is))
            case ast.Compare(left=left, ops=ops, comparators=rest):
                sides = [self.number(it) for it in (left, *rest)]
                links = zip(ops, sides, sides[1:], strict=False)
                if not any(it.effects for it in sides[1:-1]):
                    tests = [partial(arithmetic.apply, type(op).__name__, a, b) for op, a, b in links]
                    return arithmetic.logic("And", tests)
            case ast.IfExp(test=condition, body=yes, orelse=no):
                if (test := self.test(condition)).value is not None:
                    return self.evaluate(yes if test.value else no)
                return arithmetic.choose(test, self.number(yes), self.number(no))
            case ast.Call(keywords=[]):
                return self.call(node)
        raise self.refusal(node)

    def known(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return self.arithmetic.constant(value) if isinstance(value, int | float) else value

    def call(self, node: ast.Call, wanted: bool = True) -> Code:
        """Unless its result is `wanted`, a kernel need not work that out."""
        callee, arguments = self.evaluate(node.func), [self.evaluate(it) for it in node.args]
        name = getattr(callee, "__name__", "")
        if callee is run:
            return self._run(*arguments)
        if hasattr(callee, "py_func"):
            return self._invoke(callee, arguments, wanted)
        if callee is len:
            return self.arithmetic.constant(len(arguments[0]))
        if callee in _CASTS:
            whole = callee is int and arguments[0].kind == Kind.LONG
            return self.arithmetic.cast(arguments[0], Kind.LONG if whole else _CASTS[callee])
        if callee in (min, max):
            return reduce(partial(self.arithmetic.apply, name), arguments)  # type: ignore[no-any-return]
        if name in OPERATIONS and callee in (abs, getattr(math, name, None)):
            return self.arithmetic.apply(name, *arguments)
        raise self.refusal(node)

    def index(self, data: Any, where: ast.expr) -> Code:
        """The place of an entry among all of an array's."""
        arithmetic, parts = self.arithmetic, where.elts if isinstance(where, ast.Tuple) else [where]
        if isinstance(data, Pointer):
            return self.number(where)
        if not isinstance(data, np.ndarray) or len(parts) != data.ndim:
            raise self.refusal(where)
        flat = arithmetic.constant(0)
        for part, size in zip(map(self.number, parts), data.shape, strict=True):
            if part.value is not None or (size == 1 and not part.effects):
                part = arithmetic.constant(int(part.value or 0) % max(size, 1))
            scaled = arithmetic.apply("Mult", flat, arithmetic.constant(size))
            flat = arithmetic.apply("Add", scaled, arithmetic.cast(part, Kind.INT))
        return flat

    def element(self, data: Any, index: Code) -> Code:
        if isinstance(data, Pointer):
            return Code(f"{data.name}[{index.text}]", Kind.REAL, operations=("local",))
        array = self.translation.array(data)
        if array.varies:
            return self.entry(array, index)
        if array.value is not None:
            return self.arithmetic.constant(array.value, array.kind)
        if index.value is not None:
            return self.arithmetic.constant(data.flat[int(index.value)].item(), array.kind)
        text = self.translation.constant_entry(array, index.text)
        return combined(text, array.kind, [index], "flash", array)

    def entry(self, array: Array, index: Code) -> Code:
        """One that is in RAM, to read or to assign to."""
        text = self.translation.member(array) + ("" if array.single else f"[{bare(index.text)}]")
        work = "integer" if array.kind < Kind.REAL else "memory" if index.value is not None else "indexed"
        return combined(text, array.kind, [index], work, array)

    def refusal(self, node: ast.AST) -> NotPortable:
        return NotPortable(f"the kernel {self.function.name} cannot be exported: `{ast.unparse(node)[:80]}`")

    def _subscript(self, owner: Any, where: ast.expr) -> Any:
        if hasattr(owner, "entry"):  # an array that is packed, and has a kernel to unpack an entry
            parts = where.elts if isinstance(where, ast.Tuple) else [where]
            return self._invoke(type(owner).entry, [owner, *map(self.number, parts)], True)
        index = self.index(owner, where)
        return (
            Record(owner, index) if isinstance(owner, np.ndarray) and owner.dtype.names else self.element(owner, index)
        )

    def _either(self, node: ast.BoolOp) -> Code:
        """As in Python, the result is one of the operands."""
        first, *others = node.values
        left, is_or = self.number(first), isinstance(node.op, ast.Or)
        if not others or (left.value is not None and bool(left.value) == is_or):
            return left
        right = self._either(ast.BoolOp(node.op, others))
        if left.value is not None:
            return right
        if left.kind == right.kind == Kind.BOOL:
            return self.arithmetic.logic(type(node.op).__name__, [lambda: left, lambda: right])
        if left.effects:
            raise self.refusal(node)
        return self.arithmetic.choose(
            self.arithmetic.cast(left, Kind.BOOL), *((left, right) if is_or else (right, left))
        )

    def _invoke(self, kernel: Any, arguments: Sequence[Any], wanted: bool) -> Code:
        callee = self.translation.specialise(kernel, arguments)
        numbers = [it.at if isinstance(it, Record) else it for it in arguments if isinstance(it, Code | Record)]
        pairs = list(zip(callee.parameters, numbers, strict=True))
        if any(code.effects and not place.live for place, code in pairs):
            for place, code in pairs:
                place.live |= code.effects
        given = [self.arithmetic.cast(code, place.kind) for place, code in pairs if place.live]
        if not (callee.effects or callee.result.varies or any(it.effects for it in given)):
            return self.load(callee.result)
        return self.arithmetic.in_order(given, lambda *parts: self._called(callee, parts, wanted))

    def _run(self, routine: Any, inputs: Any, outputs: Any) -> Code:
        source, target = self.translation.array(inputs), self.translation.array(outputs)
        source.varies = source.whole = target.varies = target.whole = True
        parts = [Code(self.translation.member(it), Kind.INT, reads=frozenset([it])) for it in (source, target)]
        return self._called(self.translation.routine(routine), parts, False)

    def _called(self, callee: Function, parts: Sequence[Code], wanted: bool) -> Code:
        text = f"{self.language('function', callee.name)}({', '.join(['p', *(bare(it.text) for it in parts)])})"
        reads = [callee, *[callee.result] * wanted, *(it for it in callee.uses if isinstance(it, Array))]
        code = combined(text, callee.result.kind, parts, "call", *reads)
        return code._replace(effects=code.effects or callee.effects)


def bare(text: str) -> str:
    """Without brackets around the whole, unless they hold C's comma operator."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if (depth == 1 and character == ",") or (depth == 0 and position < len(text) - 1):
            return text
    return text[1:-1] if text.startswith("(") else text
