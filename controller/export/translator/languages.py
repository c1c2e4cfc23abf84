"""How each thing is spelled in C99, and in Python that MicroPython runs too."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from qloop.controller.export.translator.places import TYPES, Kind

_SIGNS = {"Add": "+", "Sub": "-", "Mult": "*", "BitOr": "|", "BitAnd": "&", "BitXor": "^", "LShift": "<<"}
_SIGNS |= {"RShift": ">>", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">=", "Eq": "==", "NotEq": "!="}
_SHARED = {name: f"({{0}} {sign} {{1}})" for name, sign in _SIGNS.items()} | {"USub": "(-{0})", "Scale": "({0} / {1})"}
_WHOLE = ("int", "long")
UNARY = ("sqrt", "sin", "cos", "tan", "tanh", "exp", "log", "floor", "ceil")
BINARY = ("atan2", "pow", "hypot", "ldexp")


class Language(NamedTuple):
    """An operation goes by the name of its ast class or its function, after "int" or "long" if those differ."""

    templates: Mapping[str, str]
    typed: bool  # and so leaves the order of an expression's parts open

    def __call__(self, name: str, *parts: object) -> str:
        return self.templates[name].format(*parts)

    def literal(self, value: float, kind: Kind) -> str:
        if kind == Kind.BOOL:
            return self(str(bool(value)))
        if math.isnan(value):
            return self("nan")
        text = self("inf") if math.isinf(value) else self(kind.name, kind.convert(abs(value)))
        return self("USub", text) if value < 0 else text


C = Language(
    {
        **_SHARED,
        **{name: f"QLOOP_MATH({name})({{0}})" for name in UNARY},
        **{name: f"QLOOP_MATH({name})({{0}}, {{1}})" for name in BINARY},
        **{f"As{kind.name}": f"({name}){{0}}" for kind, name in TYPES.items()},
        "True": "true",
        "False": "false",
        "nan": "QLOOP_R(NAN)",
        "inf": "QLOOP_R(INFINITY)",
        "INT": "{0}",
        "LONG": "{0}L",
        "REAL": "QLOOP_R({0!r})",
        "Div": "({0} / {1})",
        "Mod": "qloop_modulo({0}, {1})",
        "Not": "(!{0})",
        "And": "({0} && {1})",
        "Or": "({0} || {1})",
        "IfExp": "({0} ? {1} : {2})",
        "Then": "({0} = {1}, {2})",
        "abs": "QLOOP_MATH(fabs)({0})",
        "min": "qloop_min({0}, {1})",
        "max": "qloop_max({0}, {1})",
        **{
            f"{it} {name}": f"qloop_{it}_{name}({{0}}, {{1}})"
            for it in _WHOLE
            for name in ("min", "max", "Mod", "FloorDiv")
        },
        **{f"{it} abs": f"qloop_{it}_abs({{0}})" for it in _WHOLE},
        "square": "qloop_square({0})",
        "isfinite": "qloop_finite({0})",
        "isnan": "(isnan({0}) != 0)",
        "state": "p->{0}",
        "room": "p->room.{1}.{0}",
        "constant": "qloop_get_{2}(qloop_{0} + {1})",
        "function": "qloop_{0}",
        "pause": "QLOOP_MEANWHILE;",
        "statement": "{0};",
        "discard": "(void)({0});",
        "if": "if ({0}) {{",
        "else": "}} else {{",
        "while": "while ({0}) {{",
        "for": "for ({4} {0} = {1}; {0} {5} {2}; {0} = ({4})({0} + {3})) {{",
        "count": "for ({4} {0} = {1}; {0} < {2}; {0}++) {{",
        "end": "}}",
        "empty": "",
    },
    typed=True,
)
# Python raises where C gives an infinity or NaN, so those operations go through functions that catch it.
PYTHON = Language(
    {
        **_SHARED,
        **{name: f"_math(math.{name}, {{0}})" for name in UNARY},
        **{name: f"_math(math.{name}, {{0}}, {{1}})" for name in BINARY},
        "AsBOOL": "bool({0})",
        "AsINT": "int({0})",
        "AsLONG": "int({0})",
        "AsREAL": "{0}",
        "True": "True",
        "False": "False",
        "nan": "_NAN",
        "inf": "_INF",
        "INT": "{0}",
        "LONG": "{0}",
        "REAL": "{0!r}",
        "Div": "_divide({0}, {1})",
        "Mod": "_modulo({0}, {1})",
        **{f"{it} Mod": "({0} % {1})" for it in _WHOLE},
        "FloorDiv": "({0} // {1})",
        "Not": "(not {0})",
        "And": "({0} and {1})",
        "Or": "({0} or {1})",
        "IfExp": "({1} if {0} else {2})",
        "abs": "abs({0})",
        "min": "min({0}, {1})",
        "max": "max({0}, {1})",
        "ldexp": "math.ldexp({0}, {1})",
        "square": "_square({0})",
        "floor": "_floor({0})",
        "ceil": "(-_floor(-{0}))",
        "log": "_log({0})",
        "tanh": "_tanh({0})",
        "hypot": "_hypot({0}, {1})",
        "isfinite": "math.isfinite({0})",
        "isnan": "math.isnan({0})",
        "state": "p.{0}",
        "room": "p.{0}",
        "constant": "_{0}[{1}]",
        "constant bytes": "_whole(_{0}, {1}, {2})",
        "function": "_{0}",
        "pause": "p.meanwhile and p.meanwhile()",
        "statement": "{0}",
        "discard": "{0}",
        "if": "if {0}:",
        "else": "else:",
        "while": "while {0}:",
        "for": "for {0} in range({1}, {2}, {3}):",
        "count": "for {0} in range({1}, {2}):",
        "end": "",
        "empty": "pass",
    },
    typed=False,
)
