"""Each rule on a table small enough to work out on paper."""

import numpy as np
import pytest

from qloop.controller.learning.entries import ENTRY, NOWHERE, make_scheme
from qloop.controller.learning.update import update
from qloop.controller.rig.options import UpdateOptions


def after(rule, *transitions, other=0.0, **options):
    """The table after transitions (x, u, cost, y, v), with a discount of 0.5 and steps of 0.25."""
    table = np.zeros((3, 2), ENTRY)
    table["q"], table["allowed"] = [[4, 9], [2, 6], [0, 0]], True
    table["other"][1] = other
    scheme = make_scheme(UpdateOptions(rule=rule, step_size="constant", step_parameter=0.25, **options), 0.5)[0]
    for transition in transitions:
        update(table, table, scheme, *transition)
    return table


@pytest.mark.parametrize(
    ("rule", "options", "value"),
    [("q", {}, 2), ("sarsa", {}, 6), ("expected-sarsa", {"epsilon": 0.5}, 0.75 * 2 + 0.25 * 6)],
)
def test_what_the_next_state_is_taken_to_be_worth(rule, options, value):
    assert after(rule, (0, 0, 7.0, 1, 1), **options)["q"][0, 0] == 4 + 0.25 * (7 + 0.5 * value - 4)


@pytest.mark.parametrize("rule", ["q", "speedy", "watkins", "sarsa", "expected-sarsa"])
def test_nothing_follows_the_end(rule):
    assert after(rule, (0, 0, 8.0, NOWHERE, NOWHERE))["q"][0, 0] == 5


def test_double_q_picks_by_one_table_and_values_by_the_other():
    entry = after("double", (0, 0, 7.0, 1, 0), other=[3, -3])[0, 0]  # A(1, ·) = 5, 3 and B(1, ·) = −1, 9
    assert (entry["q"] + entry["other"], entry["q"] - entry["other"]) == (4 + 0.25 * (7 + 0.5 * 9 - 4), 4)


def test_speedy_q_adds_the_latest_change_of_the_next_value():
    assert after("speedy", (0, 0, 7.0, 1, 0), other=[1, 0])["q"][0, 0] == 5 + (1 - 2 * 0.25) * 0.5 * 1


@pytest.mark.parametrize(("action", "share"), [(0, 0.25 * 0.5 * 0.5), (1, 0)])
def test_a_trace_carries_an_error_back_unless_the_action_was_exploring(action, share):
    table = after("watkins", (0, 0, 7.0, 1, action), (1, action, 10.0, 2, 0), trace=0.5)
    assert table["q"][0, 0] == 5 + share * (10 - 2)
