import gc
import math

import numpy as np
import pytest

from qloop.controller.kernels import native
from qloop.controller.kernels.native import compiled, run
from qloop.controller.kernels.program import Program
from qloop.controller.rig.expression import Expression

TEXTS = [
    "a + b * 2 - a / b",
    "a % b + -a % 3 + a ** 2 + abs(b) ** 0.3",
    "min(a, b, 0.5) + max(a, b) + floor(a) + pi",
    "sin(a) + cos(b) + tan(a) + tanh(b) + atan2(a, b) + exp(a) + log(abs(b)) + sqrt(abs(a))",
    "(a < b <= 1) + 2 * (a > 0 and b > 0) + 4 * (a >= 1 or not b > 0) + 8 * (a != b) + (a == a)",
    "a if b > 0 else +b",
]


@pytest.mark.parametrize("text", TEXTS)
def test_machine_code_agrees_with_python(text):
    routine, function = compiled(Program(("a", "b"), (), (text,))), Expression(text).function(["a", "b"])
    result = np.zeros(1)
    for values in np.random.default_rng(0).normal(0, 2, (200, 2)):
        run(routine, values, result)
        assert result[0] == pytest.approx(function(values.tolist()), rel=1e-9)


def test_it_runs_in_place_with_parameters_that_can_change():
    routine = compiled(Program(("a", "b"), (("_c", "_k * a"),), ("b", "_c", "log(-1)"), {"_k": 2.0}))
    values = np.array([1.0, 5.0, 0.0])
    routine.parameters[0] = 3.0
    run(routine, values, values)
    assert values[:2].tolist() == [5, 3]
    assert math.isnan(values[2])


def test_code_lives_as_long_as_its_routine():
    routine, values = compiled(Program(("a",), (), ("a + 41",))), np.ones(1)
    native._engine.cache_clear()
    gc.collect()
    run(routine, values, values)
    assert values[0] == 42
