import json
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest
from support.rigs import heater

from qloop.controller.policy.frozen import stored_function
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.results.charts.curves import cost_chart, episode_costs
from qloop.controller.results.charts.grid_world import find_grid
from qloop.controller.results.charts.heatmap import roundest
from qloop.controller.results.charts.maps import table_maps
from qloop.controller.results.charts.mechanism import ROD, diagram
from qloop.controller.results.charts.traces import POINTS, output_charts, reading_charts
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run
from qloop.controller.runtime.stored_twin import twin_of
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import FALSE_READING, FIRST, LINKED, MODES, TERMINAL, Log
from qloop.controller.store.status import charged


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


def learned(folder, rig, steps):
    run(rig, folder, steps=steps, sim=True)
    with RunReader(folder) as reader:
        log = reader.log()
        return table_maps(reader.rig, stored_function(reader), log), log, twin_of(reader)


def titles(figure):
    return [figure["layout"][side]["title"]["text"] for side in ("xaxis", "yaxis")]


def test_a_pause_and_the_way_back_are_shaded_and_not_charged():
    log = replace(steady(600), wall=np.zeros(600), modes=np.zeros(600, np.int8))
    log.modes[200:300], log.cost[201:330], log.cost[400] = MODES.index("paused"), 29, 12
    assert charged(log).tolist() == [*range(1, 201), *range(330, 600)]
    curve = cost_chart(log)
    assert 2 < max(curve["data"][0]["y"]) <= 3
    for chart in (curve, *reading_charts(log), *output_charts(log)):
        (stripe,) = chart["layout"]["shapes"]
        assert (stripe["x0"], stripe["x1"], stripe["label"]["text"]) == (pytest.approx(1000 / 60), 25, "paused")
        go.Figure(chart["data"], chart["layout"])


def test_a_policy_that_does_not_come_back_is_charged_in_the_end():
    log = replace(steady(900), wall=np.zeros(900), modes=np.zeros(900, np.int8))
    log.modes[600:610], log.cost[601:] = MODES.index("manual"), 29
    assert 150 < np.count_nonzero(log.cost[charged(log)] == 29) < 200


@pytest.mark.parametrize(
    ("low", "high", "found"), [(-0.2, 3, 0), (0.43, 0.61, 0.5), (-13, -8.7, -10), (1710, 1830, 1800), (7, 7, 7)]
)
def test_the_roundest_number(low, high, found):
    assert roundest(low, high) == pytest.approx(found)


def test_uneven_cells_get_round_ticks_that_are_far_apart_and_plain_names():
    side = np.geomspace(0.28, 11.67, 6)
    axes = [Axis(name, "T1", np.r_[-side[::-1], side]) for name in ("T1 - target", "T1 trend")]
    policy = maps_of(axes, np.ones((169, 5)))["policy"]
    assert titles(policy) == ["T1 − target (°C)", "recent rise of T1 (°C)"]
    assert policy["layout"]["xaxis"]["ticktext"] == ["-10", "-2", "0", "2", "10"]
    assert np.diff(policy["layout"]["xaxis"]["tickvals"]).min() > 2


def test_a_grid_world_has_its_own_shape_and_arrows(tmp_path):
    (policy, *_), log, _ = learned(tmp_path, "gym:CliffWalking-v1", 3000)
    rows = ["".join(row) for row in policy["data"][0]["text"]]
    assert (np.shape(policy["data"][0]["z"]), rows[2:]) == ((4, 12), ["→" * 11 + "↓", "↑"])
    assert titles(cost_chart(log))[0] == "steps"
    go.Figure(policy["data"], policy["layout"])


@pytest.mark.parametrize(
    ("name", "states", "grid"), [("FrozenLake-v1", 16, (4, dict(enumerate("←↓→↑")))), ("Taxi-v4", 500, None)]
)
def test_arrows_are_found_on_ice_and_not_where_there_is_no_grid(tmp_path, name, states, grid):
    assert find_grid(learned(tmp_path, f"gym:{name}", 3000)[1], "state", states) == grid


def test_a_twin_policy_is_asked_what_it_would_do(tmp_path):
    (policy,), *_ = learned(tmp_path, "hotend", 720)
    assert titles(policy) == ["T − target (°C)", "fan"]
    still, blown = policy["data"][0]["z"]
    assert (still[0], still[-1]) == (100, 0)
    # On target it gives what the block loses: 186 K at 0.085 and 0.145 W/K, of 50 W.
    assert (still[10], blown[10]) == pytest.approx((32, 54), abs=6)
    go.Figure(policy["data"], policy["layout"])


def test_a_tariff_is_mapped_by_the_time_of_day(tmp_path):
    (policy,), *_ = learned(tmp_path, "room", 600)
    assert titles(policy) == ["T (°C)", "time of day (h)"]
    heated = np.sum(policy["data"][0]["z"], axis=1)
    assert heated[5] > heated[19] > 0


@pytest.mark.long
@pytest.mark.parametrize(("rig", "steps"), [("cartpole", 600), ("gym:Pendulum-v1", 400)])
def test_a_mechanism_is_drawn_the_right_way_up(tmp_path, rig, steps):
    (policy,), log, twin = learned(tmp_path, rig, steps)
    assert titles(policy)[1].startswith("speed (rad")
    drawn = diagram(twin, log)
    (tips,), pivots = drawn.rods.values(), next(iter(drawn.carriages.values()), np.zeros((len(log), 2)))
    assert (tips - pivots)[-2] == pytest.approx([0, -ROD], abs=5)
    if drawn.carriages:  # hanging, it trails a carriage that sets off
        moved = np.argmax(np.abs(pivots[:, 0] - pivots[0, 0]) > 1)
        assert (tips - pivots)[moved, 0] * (pivots[moved, 0] - pivots[0, 0]) < 0
