"""Rollouts onto a table of V."""

import math

import numpy as np
import pytest
from support.mechanisms import rig_for

from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.policy.lookahead import make_choice
from qloop.controller.policy.rollout import least_q, make_rollout, set_out
from qloop.controller.policy.value_table import Ruler, ValueTable

RIG = rig_for("Rod")
STATES = (State("_a", "angle", "_a + u", 1, 1, 1), State("_b", "0", "_b", 1, 1, 1))
TWIN = Twin("test", ("angle",), ("u",), STATES, {"angle": Reading("_a", 1)})


def rollout(values, wraps=False):
    rulers = Ruler("_a", -2.0, 1.0, len(values), wraps), Ruler("_b", 0.0, 0.5, len(values[0]))
    return make_rollout(RIG, TWIN, ValueTable(rulers, np.float32(values).ravel(), "angle**2", 1, 0.5, 100.0))


def value(table, a, b):
    return set_out(table, np.array([a, b, 0.0, 0.0]), np.zeros(0))


def test_a_plane_is_interpolated_exactly_and_leaving_the_table_is_charged_for():
    table = rollout([[3 * a - 2 * b for b in (0, 0.5, 1)] for a in range(-2, 3)])
    for a, b in np.random.default_rng(0).uniform((-2, 0), (2, 1), (50, 2)):
        assert value(table, a, b) == pytest.approx(3 * a - 2 * b)
    assert value(table, 2.5, 1) == pytest.approx(4 + 100 / 2)
    assert math.isnan(value(table, math.nan, 0))


def test_a_ruler_that_wraps_joins_its_ends():
    table = rollout([[8, 8], [0, 0], [0, 0], [4, 4]], wraps=True)
    assert [value(table, a, 0) for a in (1.5, -2.5, 41.75)] == [6, 6, 7]


def test_the_output_is_the_allowed_one_with_the_least_q():
    table, choice = rollout(np.zeros((5, 2))), make_choice(RIG)
    value(table, 0.6, 0)
    assert least_q(table, choice, np.ones(5, bool)) == 1
    assert choice.outputs[0] == pytest.approx(-0.6, abs=0.05)
    assert least_q(table, choice, np.arange(5) > 2) == 3
    assert choice.outputs[0] > 0.25
    value(table, math.nan, 0)
    assert least_q(table, choice, np.ones(5, bool)) == -1
