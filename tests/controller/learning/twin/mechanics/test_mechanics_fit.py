"""Finding a mechanism's equations from a log."""

import json
import math

import numpy as np
import pytest
from support.mechanisms import ANGLE, GRAVITY, log_of, rig_for

from qloop.controller.kernels.native import compiled, run
from qloop.controller.learning.twin.mechanics.fit import fit, has_no_rival, refit
from qloop.controller.learning.twin.mechanics.form import Form
from qloop.controller.learning.twin.mechanics.joints import find_joints, too_many_joints
from qloop.controller.learning.twin.mechanics.motion import MOST_ROWS, Motion
from qloop.controller.learning.twin.mechanics.stepwise import select
from qloop.controller.model.twin import Twin
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.store.rows import Log


def after(twin, **values):
    """The states a period after the named ones; the others begin at 0."""
    point = np.array([values.get(name, 0.0) for name in twin.point])
    run(compiled(twin.step), point, point)
    return dict(zip(twin.point, point, strict=True))


def weights(rig, twin, joint=0):
    return {term: twin.parameters[f"_c{joint}_{i}"] for i, term in enumerate(Form.of(rig, twin).terms[joint])}


def rewritten(log, sensor, change):
    """The log with its first sensor declared, and read, in another way."""
    data = log.data.copy()
    data[:, 4] = change(data[:, 4])
    return Log(load_rig(log.rig, {"sensors.angle": sensor}), data)


@pytest.fixture(scope="module")
def rod():
    return log_of(rig_for("Rod"), 150)


@pytest.mark.parametrize("latency", [0, 1, 2])
def test_gravity_the_motor_friction_and_latency_are_found_from_one_encoder(latency):
    rig = rig_for("Rod", latency=latency)
    twin = fit(log_of(rig, 150))
    found, gravity = weights(rig, twin), 1.5 * GRAVITY / 0.3 * 0.02**2
    assert twin.delay == latency
    assert found["_sin0",] == pytest.approx(gravity, rel=0.02)
    assert found["_u0",] == pytest.approx(0.4 * gravity, rel=0.03)
    assert found["_s0",] == pytest.approx(-(0.02**2), rel=0.3)
    assert len(found) <= 5


def test_dry_friction_holds_a_joint_against_a_small_push():
    twin = fit(log_of(rig_for("Disc"), 200))
    assert after(twin, u=0.04)["_v0"] == pytest.approx(0, abs=1e-12)
    assert after(twin, u=0.07)["_v0"] > 0
    assert twin.facts["rough"]


def test_a_lag_is_told_from_latency():
    log = log_of(rig_for("Lagging"), 300)
    twin = fit(log)
    assert twin.delay == 1
    assert twin.parameters["_lag"] == pytest.approx(2.0, rel=0.25)


def test_two_joints_are_modelled_well_where_they_have_not_been():
    rig = load_rig("cartpole", {"sensors.x.limit": None, "sim.params.track": 0.25})
    log = log_of(rig, 300)
    twin, plant = fit(log), open_simulator(rig).plant
    plant.x, plant.angle, plant.speed, plant.spin, plant.latency = 0.0, 0.3, 0.4, -2.0, 0.0
    plant.step({"motor": 9.0}, 0.02)
    foreseen = after(twin, _q1=0.3, _v0=0.4 * 0.02, _v1=-2.0 * 0.02, motor=9.0)
    assert foreseen["_v0"] / 0.02 - 0.4 == pytest.approx(plant.speed - 0.4, rel=0.05)
    assert foreseen["_v1"] / 0.02 + 2.0 == pytest.approx(plant.spin + 2.0, rel=0.1)
    assert twin.parameters["_coupling"] == pytest.approx(0.15, abs=0.04)

    ((state, side), at), *_ = Form.of(rig, twin).stops.items()
    assert (state, at) == ("_q0", pytest.approx(side * 0.25, abs=0.002))
    struck = after(twin, _q0=at, _q1=math.pi, _v0=side * 0.01)
    assert (struck["_q0"], struck["_v0"]) == (at, 0.0)
    assert struck["_v1"] == pytest.approx(-side * 0.01 * 1.5 / 0.5, rel=0.2)  # the pole swings on


def test_the_furthest_that_a_joint_has_been_is_no_stop():
    rig = load_rig("cartpole", {"sensors.x.limit": None, "sim.params.track": 50, "sensors.x.range": [-5, 5]})
    assert not Form.of(rig, fit(log_of(rig, 150))).stops


def test_a_force_that_falls_with_the_square_of_a_gap_is_found():
    rig = rig_for("Magnet")
    twin = fit(log_of(rig, 400))
    for gap in (7.0, 11.0):  # at the current that holds the ball there
        assert abs(after(twin, _q0=gap, u=gap / 8)["_v0"]) < 0.05 * after(twin, _q0=gap)["_v0"]


@pytest.mark.parametrize(
    ("sensor", "change", "turn"),
    [
        ({"range": ANGLE["range"]}, lambda a: a, math.tau),
        ({"range": [-4, 4]}, lambda a: a, math.tau),
        ({"range": [0, 360], "wrap": True}, lambda a: np.degrees(a) % 360, 360),
    ],
)
def test_an_angle_is_an_angle_however_it_is_declared(rod, sensor, change, turn):
    twin = fit(rewritten(rod, sensor, change))
    assert twin.states[0].turn == pytest.approx(turn)
    assert after(twin, _q0=turn / 4)["_v0"] == pytest.approx(0.0196 * turn / math.tau, rel=0.06)


def test_an_angle_that_counts_turns_is_known_by_its_cost(rod):
    log = rewritten(rod, {"range": [-20, 20]}, np.unwrap)
    assert not find_joints(log)[0].turn
    (joint,) = find_joints(Log(load_rig(log.rig, {"cost": "1 - cos(angle)"}), log.data))
    assert (joint.turn, joint.wraps) == (math.tau, False)


def test_a_cosine_a_sine_and_a_speed_are_one_joint():
    log = log_of(load_rig("gym:Pendulum-v1"), 60)
    (joint,) = find_joints(log)
    assert (joint.sensors, joint.speed) == (("state0", "state1"), "state2")
    assert weights(log.rig, fit(log)) == pytest.approx({("_u0",): 3 * 0.05**2, ("_sin0",): 15 * 0.05**2}, rel=1e-3)


def test_a_wave_along_a_track_is_found():
    log = log_of(rig_for("Rod", {"cost": "abs(angle)"}, strength=1.2), 150)
    twin = fit(rewritten(log, {"range": [-900, 900]}, lambda a: 7 * np.unwrap(a)))
    assert twin.parameters["_rate0"] == pytest.approx(1 / 7, rel=0.02)


def test_noise_and_slow_processes_are_not_mechanisms(rod):
    assert fit(rewritten(rod, ANGLE, lambda a: np.random.default_rng(0).normal(0, 0.01, len(a)))) is None
    heater = log_of(load_rig("heater", {"sensors.T1.answer_within": "never"}), 100)
    assert fit(heater) is None
    assert not has_no_rival(heater, None)


def test_a_young_log_of_a_likely_mechanism_is_left_to_no_other_form(rod):
    assert has_no_rival(rod[:20], None)
    assert not has_no_rival(log_of(rod.rig, 300), None)


def test_a_stored_twin_can_be_refitted(rod):
    twin = Twin.from_data(json.loads(json.dumps(fit(rod).to_data())))
    stronger = log_of(rig_for("Rod", strength=0.5), 100)
    assert weights(rod.rig, refit(stronger, twin))["_u0",] == pytest.approx(0.5 * 0.0196, rel=0.03)


def test_of_a_long_log_the_rows_that_move_are_kept(rod):
    still = np.tile(rod.data[-2], (2 * MOST_ROWS, 1))
    log = Log(rod.rig, np.vstack([rod.data[:-1], still]))
    motion = Motion(log, find_joints(log))
    assert len(motion.position) <= MOST_ROWS
    assert np.count_nonzero(np.nan_to_num(motion.step)) > 130


def test_three_joints_are_reported_with_the_reason(rod):
    sensors = {name: {"range": [-9, 9]} for name in "abc"}
    rig = load_rig(rod.rig, {"sensors": sensors, "cost": "a + b + c"})
    walks = np.random.default_rng(0).normal(0, 0.01, (len(rod), 3)).cumsum(axis=0)
    log = Log(rig, np.column_stack([rod.data[:, :4], walks, rod.outputs]))
    assert fit(log) is None
    assert "3 joints (a, b, c)" in too_many_joints(log)[0]


def test_stepwise_regression_finds_a_few_terms_among_many_despite_outliers():
    random = np.random.default_rng(0)
    columns = random.normal(size=(200, 60))
    columns[:, 0] = columns[:, 7] - columns[:, 31] + 0.5 * random.normal(size=200)  # the best alone, but needless
    target = 2 * columns[:, 7] - 2 * columns[:, 31] + 0.01 * random.normal(size=200)
    target[::40] += 30
    found = select(columns, target, np.full(60, 12.0), 200)
    assert found.chosen == [7, 31]
    assert found.weights == pytest.approx([2, -2], abs=0.01)
