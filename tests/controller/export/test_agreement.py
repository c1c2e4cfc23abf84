"""Exported policies decide as `Policy` does."""

import math

import numpy as np
import pytest
from support.exported import CPolicy, micropython_outputs, outputs, python_policy

from qloop.controller.export import code
from qloop.controller.export.export import export
from qloop.controller.export.fit import Learned, fit
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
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
    learned = Learned("", rig, function, True, 0)
    packed, _ = fit(learned, None)
    (header := folder / "policy.h").write_text(code.c_header(learned, packed))
    (module := folder / "policy.py").write_text(code.python_module(learned, packed))
    return [
        outputs(rig, CPolicy(rig, header), rows),
        outputs(rig, python_policy(module), rows),
        micropython_outputs(module, rows),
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
    with RunReader(learned("local" if method == "local" else "replay")) as reader:
        log = reader.log()
    rows = np.hstack([log.readings, log.setpoints])
    export(learned(method), tmp_path / "policy.h", max_bytes=10**6)
    export(learned(method), tmp_path / "policy.py")
    wanted = outputs(policy.rig, policy, rows)
    assert len(np.unique(wanted)) > 2
    np.testing.assert_array_equal(outputs(policy.rig, python_policy(tmp_path / "policy.py"), rows), wanted)
    np.testing.assert_array_equal(micropython_outputs(tmp_path / "policy.py", rows[:1000]), wanted[:1000])
    # C is given the setpoints as floats, which can tip a near tie.
    assert (outputs(policy.rig, CPolicy(policy.rig, tmp_path / "policy.h"), rows) != wanted).sum() <= 2


@pytest.mark.parametrize(
    "limit",
    [
        {"min": 20.1, "max": 70.3, "patience": 6},
        {"min": 20.1, "max": 70.3, "patience": 2, "margin": 9, "wait": False},
        {"max": 40, "patience": 3, "wait": True},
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
