"""Policies that must shrink, and what they need of a board."""

from dataclasses import replace

import numpy as np
import pytest
from support.exported import CPolicy, closed_loop_cost, outputs, python_policy
from support.processors import OnArm, OnUno
from support.rigs import heater

from qloop.controller.export.code import c_header
from qloop.controller.export.export import export
from qloop.controller.export.feedback import Steering, steer
from qloop.controller.export.fit import fit, fit_board
from qloop.controller.export.learned import Learned
from qloop.controller.export.needs import TARGETS
from qloop.controller.export.packing import advantage, pack, size
from qloop.controller.export.thinning import coarsen, thin
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.policy.value_table import Ruler, ValueTable
from qloop.controller.results.evaluation import trials
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import InputError
from qloop.sim.plants.heater import Heater


@pytest.fixture(autouse=True)
def few_trials(mocker):
    mocker.patch.object(trials, "TRIALS", 3)


@pytest.mark.parametrize(("width", "precision"), [(1, 2**-5), (2, 2**-12), (4, 2**-26)])
def test_small_differences_keep_their_precision_beside_large_ones(width, precision):
    q = 100 + np.geomspace(1e-3, 10, 500).reshape(5, 100).T * [1, 0, 1, 1, 1]
    table = Table((Axis("", "T1", np.arange(100.0), True),), ("Q1",), q)
    held = pack(QFunction(Filters(), (table,)), width).function.tables[0].q
    np.testing.assert_allclose(held, advantage(table), rtol=precision)


@pytest.mark.parametrize("interpolated", [True, False])
def test_thinning_keeps_the_place_where_the_best_action_changes(interpolated):
    points = np.arange(40.0)
    x = (points if interpolated else np.arange(41) - 0.5)[:, None]
    q = np.tanh(x - 27.2) * np.arange(5)
    function = QFunction(Filters(), (Table((Axis("", "T1", points, interpolated),), ("Q1",), q),))
    smaller = thin(heater(), function, 1, 40, [np.ones(len(q))])
    assert size(smaller, 1) <= 40
    rows = np.array([[it, 40.0] for it in (5, 20, 25, 29, 39)])
    assert outputs(heater(), Policy(heater(), smaller), rows).ravel().tolist() == [100, 100, 100, 0, 0]
    assert thin(heater(), function, 1, 10, [np.ones(len(q))]) is None


def test_a_coarser_table_of_v_is_the_same_function_on_fewer_nodes():
    rulers = Ruler("_angle", 0.0, 2 * np.pi / 60, 60, wraps=True), Ruler("_speed", -1.0, 0.05, 41)

    def surface(rulers):
        angle, speed = (it.low + it.spacing * np.arange(it.nodes) for it in rulers)
        return np.float32(np.add.outer(np.cos(angle), speed**2).ravel())

    function = QFunction(Filters(), (), value=ValueTable(rulers, surface(rulers), "0", 1, 0.9, 1.0))
    smaller = coarsen(function, 2, 1000)
    assert 900 < size(smaller, 2) <= 1000
    angle, speed = smaller.value.rulers
    assert (angle.spacing * angle.nodes, speed.spacing * (speed.nodes - 1)) == pytest.approx((2 * np.pi, 2))
    np.testing.assert_allclose(pack(smaller, 2).function.value.values, surface(smaller.value.rulers), atol=0.005)
    assert coarsen(function, 2, 10) is None


def test_a_shrunk_policy_is_the_one_that_was_measured(learned, tmp_path):
    policy = Learned.of(learned("replay"))
    room = fit(policy, None)[1]["bytes"] * 2 // 3
    packed, facts = fit(policy, room, max_loss=50)
    assert facts["bytes"] <= room < facts["full_bytes"]
    assert facts["loss"]["on"] == "simulator"
    assert facts["loss"]["percent"] == pytest.approx(100 * (facts["loss"]["shrunk"] / facts["loss"]["full"] - 1))
    assert export(learned("replay"), tmp_path / "small.py", max_bytes=room, max_loss=50)["table"] == facts
    with RunReader(learned("replay")) as reader:
        rows = reader.log(0, 1000).values[:, :2]
    wanted = outputs(policy.rig, Policy(policy.rig, packed.function), rows)
    np.testing.assert_array_equal(outputs(policy.rig, python_policy(tmp_path / "small.py"), rows), wanted)


def test_a_table_that_cannot_shrink_well_enough_is_refused(learned, mocker):
    policy = Learned.of(learned("replay"))
    with pytest.raises(InputError, match="cannot be measured"):
        fit(replace(policy, rig=policy.rig.model_copy(update={"sim": None})), 300)
    with pytest.raises(InputError, match="cannot shrink so far"):
        fit(policy, 10)
    idle = Table((Axis("", "T1", np.zeros(0)),), ("Q1",), np.zeros((1, 5)))
    mocker.patch("qloop.controller.export.fit.thin", return_value=QFunction(Filters(), (idle,)))
    with pytest.raises(InputError, match=r"a loss of \d+\.\d%.* the most allowed is 3%"):
        fit(policy, 100)


def test_a_rollout_is_shortened_to_fit_a_board_and_what_cannot_fit_is_refused(learned):
    policy, uno = Learned.of(learned("process")), TARGETS["uno"]
    whole = fit_board(policy, policy.rig, TARGETS["r4"], 3)[1]
    assert (whole["loss"], whole["stages"]) == (None, whole["full_stages"])
    packed, facts = fit_board(policy, policy.rig, TARGETS["r4"]._replace(ram=whole["needs"]["ram"] - 1), 3)
    assert len(packed.function.regulator.lengths) == facts["stages"] < facts["full_stages"]
    assert facts["loss"]["shrunk"] != facts["loss"]["full"]
    assert fit_board(policy, policy.rig, uno._replace(ram=1000), 3)[1]["stages"] == 0
    for change, message in [({"flash": 5000}, "bytes of flash"), ({"ram": 200}, "of RAM"), ({"hertz": 1e3}, "faster")]:
        with pytest.raises(InputError, match=message):
            fit_board(policy, policy.rig, uno._replace(**change), 3)


def test_linear_feedback_is_exported_as_it_was_measured_and_leaves_no_offset_under_a_load(learned, tmp_path):
    policy = Learned.of(learned("process"))
    packed, facts = fit_board(policy, rig := policy.rig, TARGETS["uno"]._replace(ram=1000), 3)
    (header := tmp_path / "policy.h").write_text(c_header(policy, packed, frugal=True))
    exported, measured = CPolicy(rig, header), Policy(rig, packed.function)
    measured._agent = Steering(rig, packed.function, packed.law)
    assert (facts["stages"], facts["needs"]["seconds"] < 0.05) == (0, True)
    assert closed_loop_cost(rig, exported, 2) == pytest.approx(closed_loop_cost(rig, measured, 2), rel=0.005)
    plant, errors = Heater(ambient=17.0), []
    plant.reset(np.random.default_rng(0))
    exported.reset()
    for _ in range(400):
        plant.step(exported(plant.read() | {"target": 52.0}), 5.0)
        errors.append(plant.read()["T1"] - 52)
    assert abs(np.mean(errors[300:])) < 0.2


def test_linear_feedback_takes_an_angle_the_short_way_round():
    law, found = np.array([[0.0, 1.0], [2 * np.pi, 0.0], [-3.0, 0.0]]), np.zeros(1)
    assert steer(law, np.array([2 * np.pi + 0.1, 0.0]), np.zeros(0), found) == 0
    assert found == pytest.approx(1 - 0.3)


@pytest.mark.parametrize("method", ["replay", "process", pytest.param("local", marks=pytest.mark.long)])
def test_a_plain_header_runs_on_small_processors_within_what_it_says_that_it_needs(method, learned, tmp_path):
    policy, header = load_policy(learned(method)), tmp_path / "policy.h"
    result, rig = export(learned(method), header), policy.rig
    assert result["table"]["loss"] is None
    with RunReader(learned(method)) as reader:
        rows = reader.log(0, 12).values[:, : -len(rig.actuators)]
    wanted = outputs(rig, policy, rows)
    boards = {"r4": OnArm(rig, header, "cortex-m4", counting=method == "replay")}
    boards |= {"uno": OnUno(rig, header)} if method != "local" else {}
    for name, board in boards.items():
        needs = result["needs"][name]
        assert (outputs(rig, board, rows) != wanted).sum() <= 1
        assert 0.7 * needs["flash"] < board.flash <= needs["flash"]
        assert board.ram == pytest.approx(needs["ram"], abs=100)
        assert max(board.cycles) <= needs["seconds"] * TARGETS[name].hertz


@pytest.mark.parametrize("method", ["process", pytest.param("local", marks=pytest.mark.long)])
def test_in_32_bits_it_controls_as_well(method, learned, tmp_path):
    policy = load_policy(learned(method))
    export(learned(method), header := tmp_path / "policy.h", max_bytes=10**7)
    single = closed_loop_cost(policy.rig, CPolicy(policy.rig, header, "-DQLOOP_SINGLE=1"), trials=4)
    assert single == pytest.approx(closed_loop_cost(policy.rig, policy, trials=4), rel=0.02)
