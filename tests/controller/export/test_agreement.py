"""Exported policies decide as `Policy` does."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.exported import CPolicy, micropython_outputs, outputs, python_policy, write_both
from support.faulty import Block, block_rig, block_twin
from support.schedules import FIRING

from qloop.controller.export.export import export
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.value_table import Ruler, ValueTable
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.store.reader import RunReader

NO_FILTERS = Filters()


def rig_of(sensors, actuators, **more):
    return Rig.model_validate({"period": 1.0, "cost": "0", "sensors": sensors, "actuators": actuators} | more)


def random_table(rig, axes, actuators=None, masked=False, seed=0):
    actuators, rng = tuple(actuators or rig.actuators), np.random.default_rng(seed)
    shape = math.prod(axis.size for axis in axes), math.prod(len(rig.actuators[it].levels) for it in actuators)
    return Table(tuple(axes), actuators, 500 + rng.normal(size=shape), rng.random(shape) < 0.6 if masked else None)


def exported(rig, function, rows, folder):
    """The outputs in C, Python and MicroPython."""
    header, module = write_both(rig, function, folder)
    return [
        outputs(rig, CPolicy(rig, header), rows),
        outputs(rig, python_policy(module), rows),
        micropython_outputs(rig, module, rows),
    ]


def assert_agree(rig, tables, rows, folder, filters=NO_FILTERS):
    function = QFunction(filters, tuple(tables))
    wanted = outputs(rig, Policy(rig, function), rows)
    assert len(np.unique(wanted, axis=0)) > 1
    for got in exported(rig, function, rows, folder):
        np.testing.assert_array_equal(got, wanted)
    return wanted


def wander(seed, low, high, count=4000):
    """Tenths that creep, race, rest and jump about a range and beyond it, with false readings among them."""
    rng = np.random.default_rng(seed)
    speeds = np.repeat(rng.choice([0, 0.002, -0.002, 0.02, -0.02, 0.08, -0.08], count // 10), 10)
    speeds[50::130] = 0.5
    turns = np.cumsum(speeds + 0.003 * rng.normal(size=count) * (speeds != 0))
    values = (low + (high - low) * (1.3 - np.abs(turns % 3.2 - 1.6))).round(1)
    false = rng.random(count) < 0.01
    values[false] = rng.choice([math.nan, math.inf, -math.inf, -1270.0, 9e9], false.sum())
    return np.append(low, values[1:])


@pytest.mark.parametrize("method", ["online", "replay", "process", pytest.param("local", marks=pytest.mark.long)])
def test_a_learned_policy_gives_the_same_outputs_on_recorded_readings(method, learned, tmp_path):
    policy = load_policy(learned(method))
    with RunReader(learned(method)) as reader:
        log = reader.log(0, 400 if policy.function.regulator else 5000)
    rows = np.hstack([log.readings, log.setpoints])
    export(learned(method), tmp_path / "policy.h", max_bytes=10**6)
    export(learned(method), tmp_path / "policy.py")
    wanted = outputs(policy.rig, policy, rows)
    assert len(np.unique(wanted)) > 2
    np.testing.assert_array_equal(outputs(policy.rig, python_policy(tmp_path / "policy.py"), rows), wanted)
    np.testing.assert_array_equal(micropython_outputs(policy.rig, tmp_path / "policy.py", rows[:100]), wanted[:100])
    # C is given the setpoints as floats, which can tip a near tie.
    assert (outputs(policy.rig, CPolicy(policy.rig, tmp_path / "policy.h"), rows) != wanted).sum() <= 2


@pytest.mark.parametrize(
    "limit",
    [
        {"min": 20.1, "max": 70.3, "patience": 6},
        {"min": 20.1, "max": 70.3, "patience": 2, "margin": 9},
        {"max": 40, "patience": 3},
    ],
)
def test_limits_and_false_readings(limit, tmp_path):
    sensors = {"T": {"range": [0, 100], "limit": limit, "max_jump": 30}, "door": {"states": 2, "limit": {"max": 0.5}}}
    rig = rig_of(sensors, {"Q": {"levels": [0, 0.1, 0.7], "safe": 0.1}}, setpoints={"aim": {"range": [30, 60]}})
    rng = np.random.default_rng(0)
    door = np.repeat(rng.choice([0, 1, math.nan], 2000, p=[0.96, 0.03, 0.01]), 2)
    rows = np.column_stack([wander(1, 0, 100), door, rng.choice([45.5, 50, math.nan], 4000, p=[0.5, 0.49, 0.01])])
    table = random_table(rig, [Axis("", "T - aim", np.linspace(-50, 50, 30), True), Axis("", "Q", np.array([0.05]))])
    table.q[:, 1] += 100  # so the safe output is always the gate's doing
    wanted = assert_agree(rig, [table], rows, tmp_path)
    assert 0.1 < (wanted == np.float32(0.1)).mean() < 0.9


def test_paces_conditions_masks_and_several_tables(tmp_path):
    sensors = {"T": {"range": [0, 100], "limit": {"max": 110}}, "a": {"range": [0, 36], "wrap": True, "max_jump": 5}}
    actuators = {
        "Q": {"levels": [-0.3, 0, 0.1, 0.2, 0.3], "safe": 0, "max_step": 0.3, "allow": "Q <= 0.1 or sqrt(T) < 9"},
        "fan": {"levels": [0, 1, 2], "safe": 0, "min_on": 3, "min_off": 5, "allow": "1 / (fan - 2 * (a > 30)) != 7"},
    }
    rig = rig_of(sensors, actuators)
    filters = Filters((("_mean", "T"),), (("_gap", "T - _mean"), ("_mean", "_mean + 0.3 * _gap + Q"), ("_idle", "1")))
    gap = Axis("", "_gap", np.array([-9.0, -2, 0, 1, 8]), True)
    tables = [
        random_table(rig, [gap, Axis("", "a", np.arange(3.0, 36, 3)), Axis("", "T", np.array([0.0, 99]), True)], ["Q"]),
        random_table(rig, [Axis("", "_mean", np.linspace(0, 100, 9), True)], ["fan", "Q"], masked=True, seed=1),
        random_table(rig, [Axis("", "fan", np.array([0.5, 1.5])), Axis("", "a", np.array([1.0]), True)], ["fan"], True),
    ]
    with np.errstate(invalid="ignore"):
        rows = np.column_stack([wander(2, 0, 100), (wander(3, 0, 36) % 36).round(1)])
    assert_agree(rig, tables, rows, tmp_path, filters)


def test_readings_on_the_edges_of_bins_fall_on_the_same_side_though_c_takes_floats(tmp_path):
    rig = rig_of({"T": {"range": [0, 100]}}, {"Q": {"levels": list(range(300)), "safe": 0}})
    rig = rig.model_validate(rig.model_dump(exclude_defaults=True) | {"setpoints": {"aim": {"value": 45.3}}})
    axes = [Axis("", "T", np.arange(400, 500, 7) / 10), Axis("", "T - aim", np.arange(-50, 50, 9) / 10)]
    rows = np.column_stack([np.arange(390, 510) / 10, np.full(120, 45.3)])
    assert_agree(rig, [random_table(rig, axes, masked=True)], rows, tmp_path)


def test_every_operator_and_function(tmp_path):
    texts = [
        "sin(x) * cos(y) + tan(x / 9) - tanh(y) + atan2(x, y)",
        "exp(-abs(x)) + log(1 + y ** 2) - sqrt(abs(x * y))",
        "x % 0.7 + y % -1.3 + floor(x) / 4",
        "(x < y) / ((x >= y) + 1) - (not x) + (x > 0 and y > 0) * 2 - (x == y or 0 <= y <= 1) + (+x if x * y else -pi)",
        "min(x, y, 1) + max(x, -y)",
    ]
    rig = rig_of({name: {"range": [-9, 9]} for name in "xy"}, {"u": {"levels": list(range(7)), "safe": 0}})
    tables = [random_table(rig, [Axis("", it, np.linspace(-4, 4, 40), True)], seed=i) for i, it in enumerate(texts)]
    assert_agree(rig, tables, np.random.default_rng(0).uniform(-3, 3, (1000, 2)).round(1), tmp_path)


def test_a_feature_that_is_not_defined_gives_the_safe_outputs_and_spoils_nothing(tmp_path):
    rig = rig_of({"x": {"range": [-9, 9]}}, {"u": {"levels": [0, 1], "safe": 0}})
    filters = Filters((("_mean", "log(x)"),), (("_mean", "(_mean + log(x)) / 2"),))
    table = Table((Axis("", "_mean", np.array([])),), ("u",), np.array([[1.0, 0.0]]))
    for got in exported(rig, QFunction(filters, (table,)), np.array([[1.0], [-1], [2], [0], [3]]), tmp_path):
        assert got.ravel().tolist() == [1, 0, 1, 0, 1]


def block_policy(rig):
    m = len(rig.actuators)
    rest = (45.0, 24.0, 0.0, 45.0, 12.0, 0.0)[: 4 + m]
    regulator = Regulator(rig.cost, 0.1, (1, 1, 2, 4, 8, 16), rest, (45.0,), (0.1,), (1e-4,) * m, (0.1,) * m, (4.0,))
    return QFunction(NO_FILTERS, (), block_twin(rig), regulator)


def assert_agree_in_closed_loop(rig, function, folder, given=lambda t: [], steps=150):
    """On the readings of a block under `Policy`, which has a false reading, and is later opened to the air."""
    policy, block, rows, faults = Policy(rig, function), Block(), [], []
    for t in range(steps):
        block.leak = 1.0 if t < 80 else 2.5
        rows.append([math.nan if t == 30 else block.read()["T1"], *given(t)])
        block.step(policy(dict(zip(rig.names, rows[-1], strict=False))))
        faults.append(policy.fault)
    wanted = outputs(rig, policy, rows := np.array(rows))
    assert len(np.unique(wanted)) > 3
    assert [t for t, fault in enumerate(faults) if fault] == [30]
    for got in exported(rig, function, rows, folder):
        np.testing.assert_allclose(got, wanted, atol=1e-3)
    return wanted


def test_continuous_outputs_with_rates_a_changeover_and_a_correction(tmp_path):
    heat = {"range": [0, 100], "safe": 0, "max_step": 40, "changeover": {"cool": 15}}
    rig = block_rig(actuators={"Q1": heat, "cool": {"levels": [0, 100], "safe": 0, "min_on": 10}})
    function = block_policy(rig)
    table = random_table(rig, [Axis("", "T1", np.arange(20.0, 60, 5))])
    corrected = replace(function, tables=(replace(table, q=table.q - 500),))
    wanted = assert_agree_in_closed_loop(rig, corrected, tmp_path, lambda t: [45 if t < 50 else 35])
    assert not np.isin(wanted[:, 0], rig.actuators["Q1"].levels).all()


def test_a_table_of_v_hands_over_to_the_regulator(tmp_path):
    rig = block_rig()
    rulers = Ruler("_T", 15.0, 5.0, 14), Ruler("_element", 0.0, 50.0, 5)
    values = np.float32(np.abs(np.add.outer(np.arange(15, 85, 5), np.arange(5) * 6.0) - 48).ravel() ** 2)
    function = replace(block_policy(rig), value=ValueTable(rulers, values, rig.cost, 3, 0.98, 100.0, handover=30.0))
    wanted = assert_agree_in_closed_loop(rig, function, tmp_path, lambda t: [45])
    assert (wanted != assert_agree_in_closed_loop(rig, block_policy(rig), tmp_path, lambda t: [45])).any()


@pytest.mark.parametrize("read_out", [False, True])
def test_a_schedule_is_followed_and_foreseen_even_when_the_caller_reads_it_out(read_out, tmp_path):
    points = (
        [*FIRING[:2], ["100s", 60, "wait"], ["300s", 35]] if not read_out else [["0s", 30], ["60s", 40], ["300s", 50]]
    )
    rig = block_rig(setpoints={"target": {"schedule": points, "ramp": not read_out}})
    given = (lambda t: [30 if t < 12 else 40 if t < 60 else 50]) if read_out else lambda t: []
    wanted = assert_agree_in_closed_loop(rig, block_policy(rig), tmp_path, given)
    assert not read_out or wanted[54:60].mean() > 2 * wanted[40:50].mean()  # it heats before the step


def test_times_of_day_need_the_time(tmp_path):
    rig = block_rig(setpoints={"target": {"schedule": [["06:00", 50], ["22:00", 16]]}})
    header, module = write_both(rig, block_policy(rig), tmp_path)
    in_c = CPolicy(rig, header, more="void at(uint32_t t, int32_t ahead) { qloop_set_time(&one, t, ahead); }")
    in_python, midnight = python_policy(module), 20_000 * 86_400
    for policy, set_time in ((in_c, in_c.c.at), (in_python, in_python.set_time)):
        assert policy({"T1": 21}) == {"Q1": 0}
        assert "time has not been set" in policy.fault
        for hour, ahead, wanted in ((12, 0, 100), (23, 0, 0), (23, -2, 100), (5, 3, 100)):
            policy.reset()
            set_time(midnight + hour * 3600, ahead * 3600)
            assert (policy({"T1": 21})["Q1"], policy.fault) == (wanted, None)


def test_the_fault_is_given_when_load_policy_gives_one(tmp_path):
    rig = block_rig()
    header, module = write_both(rig, function := block_policy(rig), tmp_path)
    for policy in (Policy(rig, function), CPolicy(rig, header), python_policy(module)):
        faults = [(policy({"T1": it, "target": 45}), policy.fault)[1] for it in (69, -127, 71, 69.5, 67)]
        assert [it and it[:12] for it in faults] == [None, "a false read", "past a limit", "past a limit", None]
