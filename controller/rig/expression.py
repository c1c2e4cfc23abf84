"""The expression language of rig files and state filters: arithmetic on floats, never general Python.

Text is parsed with `ast` and written out again, node by node, from the templates of a dialect. Nothing that a
user typed reaches generated code except names that the caller knows and numbers.
"""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from qloop.drivers.errors import InputError, suggest

MAX_LENGTH = 4000
MAX_DEPTH = 60

_UNARY = ("sqrt", "sin", "cos", "tan", "tanh", "exp", "log")
FUNCTIONS = dict.fromkeys((*_UNARY, "abs", "floor"), 1) | {"atan2": 2, "min": 2, "max": 2}
CHANGE = "_change_"  # before an actuator's name: its output over this period less that over the last
RESERVED = frozenset({*FUNCTIONS, "pi"})

# A dialect has a template for each operator (by the name of its ast class), each function, and "number".
Dialect = Mapping[str, str]
_INFIX = {"Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "Mod": "%"}
_ORDER = {"Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "Eq": "==", "NotEq": "!="}
PYTHON: Dialect = {
    **{name: f"({{0}} {sign} {{1}})" for name, sign in (_INFIX | _ORDER).items()},
    **{name: f"math.{name}({{0}})" for name in _UNARY},
    "number": "{0!r}",
    "Pow": "math.pow({0}, {1})",
    "USub": "(-{0})",
    "UAdd": "{0}",
    "Not": "({0} == 0)",
    "And": "({0} != 0 and {1} != 0)",
    "Or": "({0} != 0 or {1} != 0)",
    "IfExp": "({1} if {0} else {2})",
    "abs": "abs({0})",
    "floor": "({0} // 1.0)",
    "atan2": "math.atan2({0}, {1})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
}
NUMPY: Dialect = {
    **PYTHON,
    **{name: f"(1.0 * {PYTHON[name]})" for name in (*_ORDER, "Not")},
    **{name: f"np.{name}({{0}})" for name in _UNARY},
    "number": "np.float64({0!r})",
    "Pow": "np.power({0}, {1})",
    "And": "(1.0 * np.logical_and({0}, {1}))",
    "Or": "(1.0 * np.logical_or({0}, {1}))",
    "IfExp": "np.where({0}, {1}, {2})",
    "atan2": "np.arctan2({0}, {1})",
    "min": "np.minimum({0}, {1})",
    "max": "np.maximum({0}, {1})",
}


class Expression:
    """A checked expression. Raises `InputError` for anything outside the language."""

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise InputError(f"the expression has {len(text)} characters; the limit is {MAX_LENGTH}")
        self.text = " ".join(text.split())
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(self.text, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", "it is malformed or nested too deeply")
            raise InputError(f"cannot read {self.text[:80]!r}: {cause}") from None
        self.names = _names(self.tree)
        self.render(PYTHON, {name: name for name in self.names})

    def require(self, known: Iterable[str]) -> None:
        """Refuse a name that is not among `known`."""
        known = list(known)
        for name in sorted(self.names.difference(known)):
            raise InputError(f"unknown name '{name}'; {suggest(name, [it for it in known if it[0] != '_'])}")

    def render(self, dialect: Dialect, variables: Mapping[str, str]) -> str:
        """Source code in a dialect, with each name replaced by its entry in `variables`."""

        def write(node: ast.expr, depth: int) -> str:
            def apply(operation: str, *operands: ast.expr) -> str:
                if operation not in dialect:
                    cure = "write ** for a power" if operation == "BitXor" else "use arithmetic and comparisons"
                    raise InputError(f"{self._quote(node)} has an operator that is not allowed; {cure}")
                return dialect[operation].format(*(write(each, depth + 1) for each in operands))

            def fold(operation: str, operands: Sequence[ast.expr]) -> str:
                parts = [write(each, depth + len(operands) - 1) for each in operands]
                return reduce(dialect[operation].format, parts)

            if depth > MAX_DEPTH:
                raise InputError(f"the expression is nested more than {MAX_DEPTH} deep; simplify it")
            match node:
                case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                    return dialect["number"].format(float(value))
                case ast.Name(id="pi"):
                    return dialect["number"].format(math.pi)
                case ast.Name(id=name) if name in variables:
                    return variables[name]
                case ast.UnaryOp(op=op, operand=operand):
                    return apply(type(op).__name__, operand)
                case ast.BinOp(left=left, op=op, right=right):
                    return apply(type(op).__name__, left, right)
                case ast.BoolOp(op=op, values=values):
                    return fold(type(op).__name__, values)
                case ast.Compare(left=left, ops=[op], comparators=[right]):
                    return apply(type(op).__name__, left, right)
                case ast.Compare(left=left, ops=ops, comparators=rest):
                    # Writing out a < b < c doubles b, so chains inside chains would grow exponentially.
                    if not any(isinstance(inner, ast.Compare) for each in rest for inner in ast.walk(each)):
                        links = zip([left, *rest], ops, rest, strict=False)
                        chain = [ast.copy_location(ast.Compare(a, [op], [b]), node) for a, op, b in links]
                        return fold("And", chain)
                case ast.IfExp(test=test, body=body, orelse=orelse):
                    return apply("IfExp", test, body, orelse)
                case ast.Call(func=ast.Name(id=name), args=args, keywords=[]):
                    if name == "change":
                        raise InputError(f"{self._quote(node)}: change() takes one actuator's name, and only in a cost")
                    if name not in FUNCTIONS:
                        raise InputError(f"unknown function '{name}'; {suggest(name, [*FUNCTIONS, 'change'])}")
                    if name in ("min", "max") and len(args) > 2:
                        return fold(name, args)
                    if len(args) != FUNCTIONS[name]:
                        raise InputError(f"{name}() takes {FUNCTIONS[name]} argument(s), not {len(args)}")
                    return apply(name, *args)
            raise InputError(
                f"{self._quote(node)} is not allowed; use numbers, names, arithmetic, comparisons and "
                + ", ".join(FUNCTIONS)
            )

        return write(self.tree, 0)

    def function(self, names: Sequence[str]) -> Callable[[Sequence[float]], float]:
        """A function of one sequence of values, in the order of `names`. It raises as `math` does."""
        return self._compile(PYTHON, names, {"math": math})

    def vectorised(self, names: Sequence[str]) -> Callable[[Sequence[Any]], Any]:
        """The same over a sequence of arrays, which broadcast. A constant gives a scalar."""
        import numpy as np

        return self._compile(NUMPY, names, {"np": np})

    def _compile(self, dialect: Dialect, names: Sequence[str], scope: dict[str, Any]) -> Callable[..., Any]:
        self.require(names)
        source = self.render(dialect, {name: f"v[{i}]" for i, name in enumerate(names)})
        function: Callable[..., Any] = eval(f"lambda v: {source}", scope)
        return function

    def _quote(self, node: ast.expr) -> str:
        return repr((ast.get_source_segment(self.text, node) or self.text)[:80])


def name_changes(text: str, actuators: Iterable[str]) -> str:
    """A cost with a variable in place of each change(actuator)."""
    return re.sub(rf"\bchange\s*\(\s*({'|'.join(actuators)})\s*\)", rf"{CHANGE}\1", text)


def _names(tree: ast.expr) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name)) - RESERVED
