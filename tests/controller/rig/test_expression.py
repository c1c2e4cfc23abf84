import contextlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qloop.controller.rig.expression import MAX_DEPTH, MAX_LENGTH, Expression
from qloop.drivers.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("abs(x - y)", 5),
        ("-x**2 + y % 2", -3),
        ("(x > y) - (x <= y)", 1),
        ("y < x < 3", 1),
        ("1 < x < 2", 0),
        ("max(x, y, 7) + min(x, y)", 4),
        ("10 if x > 0 and not y > 0 else 20", 10),
        ("x or y", 1),
        ("floor(y / 2) + cos(pi)", -3),
        ("  x +\n y", -1),
    ],
)
def test_values(text, expected):
    expression = Expression(text)
    assert expression.function(["x", "y"])((2.0, -3.0)) == expected
    assert expression.vectorised(["x", "y"])((np.full(2, 2.0), np.full(2, -3.0))).tolist() == [expected] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os')", "unknown function"),
        ("x.real", "not allowed"),
        ("[x][0]", "not allowed"),
        ("'a' * 9", "not allowed"),
        ("(lambda: 1)()", "not allowed"),
        ("(y := 2)", "not allowed"),
        ("x ^ 2", r"write \*\* for a power"),
        ("sqr(x)", "did you mean 'sqrt'"),
        ("abs(x, x)", "takes 1"),
        ("abs", "not allowed"),
        ("1e999", "not allowed"),
        ("", "cannot read"),
        ("x\0", "cannot read"),
        ("-" * (MAX_DEPTH + 1) + "x", "nested more than"),
        ("x+" * 1500 + "x", "nested"),
        ("(" * 1000 + "x" + ")" * 1000, "cannot read"),
        ("x" * (MAX_LENGTH + 1), "the limit is"),
        ("0<(" * 25 + "x" + ")<1" * 25, "not allowed"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        Expression(text)


def test_a_tower_of_powers_overflows_at_once():
    with pytest.raises(OverflowError):
        Expression("9**9**9**9").function([])(())


TOKENS = [*"xy01.,()+-*/%<>=![]:'_ ", "**", "abs(", "min(", " if ", " else ", " and ", "not ", "1e308", "lambda"]


@given(
    st.one_of(st.text(), st.binary().map(lambda b: b.decode("latin-1")), st.lists(st.sampled_from(TOKENS)).map("".join))
)
def test_any_text_is_a_number_or_a_clear_refusal(text):
    with contextlib.suppress(InputError, ArithmeticError, ValueError):
        assert isinstance(Expression(text).function(["x", "y"])((1.5, -2.0)), float | int)


ARITHMETIC = st.recursive(
    st.sampled_from(["x", "y", "2.0", "0.5"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from([*"+-*<", ">="]), inner).map(lambda parts: "({} {} {})".format(*parts)),
        st.tuples(st.sampled_from(["abs", "sin", "-"]), inner).map(lambda parts: "{}({})".format(*parts)),
    ),
    max_leaves=12,
)


@given(ARITHMETIC, st.floats(-9, 9), st.floats(-9, 9))
def test_arithmetic_agrees_with_python(text, x, y):
    expected = eval(text, {"sin": math.sin, "x": x, "y": y})
    assert Expression(text).function(["x", "y"])((x, y)) == expected
