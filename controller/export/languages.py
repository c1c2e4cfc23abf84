"""A program's steps in C, and in Python that MicroPython runs too.

Where `math` would raise, both give up: C clears its variable `ok`, and Python raises.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from qloop.controller.export.program import Step, When
from qloop.controller.rig.expression import PYTHON, Dialect, Expression

_MATH = {name: f"{name}({{0}})" for name in ("sqrt", "sin", "cos", "tan", "exp", "log")} | {"Pow": "pow({0}, {1})"}
_TESTS = {name: PYTHON[name] for name in ("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq", "Not")}
_TESTS |= {"And": "({0} != 0 && {1} != 0)", "Or": "({0} != 0 || {1} != 0)"}


@dataclass(frozen=True)
class Language:
    dialect: Dialect
    remembered: str  # what comes before the name of a variable that lasts
    assignment: str
    branch: tuple[str, str, str]  # the lines that begin, divide and end one

    def variables(self, names: Sequence[str], memory: Sequence[str]) -> dict[str, str]:
        """A prefix keeps a rig's names clear of the language's keywords and macros."""
        plain = {name: f"f{name}" if name.startswith("_") else f"v_{name}" for name in (*names, *memory)}
        return plain | {name: self.remembered + plain[name] for name in memory}

    def expression(self, text: str, variables: Mapping[str, str]) -> str:
        return Expression(text).render(self.dialect, variables)

    def lines(self, steps: Sequence[Step], variables: Mapping[str, str]) -> Iterator[str]:
        for step in steps:
            if not isinstance(step, When):
                yield self.assignment.format(variables[step[0]], self.expression(step[1], variables))
                continue
            begin, divide, end = self.branch
            yield begin.format(self.expression(step.condition, variables))
            yield from (f"    {line}" for line in self.lines(step.then, variables))
            if step.otherwise:
                yield divide
                yield from (f"    {line}" for line in self.lines(step.otherwise, variables))
            if end:
                yield end


C = Language(
    {
        **{name: PYTHON[name] for name in ("number", "Add", "Sub", "Mult", "USub", "UAdd")},
        **{name: f"(double){test}" for name, test in _TESTS.items()},
        **{name: f"qloop_finite(&ok, {call})" for name, call in _MATH.items()},
        "Div": "qloop_divide(&ok, {0}, {1})",
        "Mod": "qloop_modulo(&ok, {0}, {1})",
        "IfExp": "({0} != 0 ? {1} : {2})",
        "abs": "fabs({0})",
        "floor": "floor({0})",
        "tanh": "tanh({0})",
        "atan2": "atan2({0}, {1})",
        "min": "qloop_min({0}, {1})",
        "max": "qloop_max({0}, {1})",
    },
    "policy->",
    "{0} = {1};",
    ("if ({0} != 0) {{", "} else {", "}"),
)
# MicroPython's math overflows without raising, and small builds of it have no tanh.
MICROPYTHON = Language(
    {**PYTHON, **{name: f"_finite(math.{call})" for name, call in _MATH.items()}, "tanh": "_tanh({0})"},
    "self.",
    "{0} = {1}",
    ("if {0}:", "else:", ""),
)
