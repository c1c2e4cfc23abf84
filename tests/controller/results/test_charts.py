import json

import numpy as np
import plotly.graph_objects as go
import pytest
from support.rigs import heater

from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.results.charts.curves import cost_chart, episode_costs
from qloop.controller.results.charts.maps import table_maps
from qloop.controller.results.charts.traces import POINTS, output_charts, reading_charts
from qloop.controller.rig.load import load_rig
from qloop.controller.store.rows import FALSE_READING, FIRST, LINKED, TERMINAL, Log


def steady(rows, rig=None):
    data = np.tile([0.0, LINKED, 0, 2, 42, 40, 25], (rows, 1))
    data[:, 0], data[:1, 1] = 5 * np.arange(rows), FIRST
    return Log(rig or heater(), data)


def maps_of(axes, q, log=None, rig=None, **parts):
    function = QFunction(Filters(), (Table(tuple(axes), ("Q1",), q, **parts),))
    return {figure["kind"]: figure for figure in table_maps(rig or heater(), function, log)}


@pytest.mark.parametrize("rows", [0, 1, 2, 200_000])
def test_figures_are_small_plain_and_valid(rows):
    log = steady(rows)
    for figure in [*reading_charts(log), *output_charts(log), cost_chart(log)]:
        assert len(json.dumps(figure, allow_nan=False)) < 80_000
        go.Figure(figure["data"], figure["layout"])


def test_thinning_keeps_a_spike_and_drops_a_false_reading():
    log = steady(100_001)
    log.readings[54_321], log.readings[777], log.data[777, 1] = 69, -127, FALSE_READING
    reading, target, limit = reading_charts(log)[0]["data"]
    assert (min(reading["y"]), max(reading["y"])) == (42, 69)
    assert len(reading["y"]) <= POINTS + 2
    assert (set(target["y"]), limit["y"]) == ({40}, [70, 70])


def test_a_reward_is_shown_as_reward():
    figure = cost_chart(steady(100, heater(cost=None, reward="-abs(T1 - target)")))
    assert set(figure["data"][0]["y"]) == {-2}
    assert figure["layout"]["yaxis"]["title"]["text"] == "reward a step"


def test_only_whole_episodes_are_totalled():
    log = steady(9)
    log.data[[2, 6], 1], log.data[[3, 7], 1], log.data[[3, 7], 3] = LINKED | TERMINAL, FIRST, 0
    assert [part.tolist() for part in episode_costs(log[1:])] == [[30], [6]]


@pytest.mark.parametrize("interpolated", [False, True])
@pytest.mark.parametrize("shape", [(1,), (7,), (100_000,), (300, 2), (5, 1, 4), (4, 5, 6, 7, 3, 4)])
def test_any_table_has_maps_of_bounded_size(shape, interpolated):
    axes = [Axis(f"a{i}", "T1", np.arange(n - (not interpolated)) ** 1.5, interpolated) for i, n in enumerate(shape)]
    maps = maps_of(axes, np.random.default_rng(0).random((np.prod(shape), 5)), steady(50))
    assert list(maps) == ["policy", "value", "coverage"]
    assert np.sum(maps["coverage"]["data"][0]["customdata"]) == 50
    for figure in maps.values():
        (trace,) = figure["data"]
        assert np.shape(trace["z"]) == (len(trace["y"]), len(trace["x"]))
        assert len(json.dumps(figure, allow_nan=False)) < 60_000
        go.Figure(figure["data"], figure["layout"])


def test_the_map_shows_the_axes_that_matter_and_the_allowed_choice():
    axes = [Axis(name, "T1", np.arange(size, dtype=float), True) for name, size in (("a", 2), ("b", 9), ("c", 3))]
    q = np.ones((2, 9, 3, 5))
    q[0, ..., 4] = q[:, :, 2, 1] = 0
    allowed = np.ones(q.shape, bool)
    allowed[..., 0] = False
    allowed[1, :, 2, 1] = False
    policy = maps_of(axes, q.reshape(-1, 5), allowed=allowed.reshape(-1, 5))["policy"]
    assert [policy["layout"][side]["title"]["text"] for side in ("xaxis", "yaxis")] == ["a", "c"]
    assert policy["data"][0]["z"] == [[100, 25], [100, 25], [25, 50]]


@pytest.mark.parametrize(("states", "shape"), [(64, (8, 8)), (100_000, (63, 64))])
def test_numbered_states_are_laid_out_in_rows(states, shape):
    rig = load_rig(heater(), {"sensors": {"T1": {"states": states}}})
    visits = np.r_[0, np.ones(states - 1)]
    maps = maps_of([Axis("T1", "T1", np.arange(states - 1) + 0.5)], np.ones((states, 5)), rig=rig, visits=visits)
    z = maps["policy"]["data"][0]["z"]
    assert (np.shape(z), z[0][:2]) == (shape, [None, 0])
    assert np.sum(maps["coverage"]["data"][0]["customdata"]) == states - 1
