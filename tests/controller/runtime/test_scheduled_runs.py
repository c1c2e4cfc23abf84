import itertools
import sys

import numpy as np
import pytest
from support.rigs import Insistent, Scripted, drive, heater
from support.schedules import room, scheduled

import qloop
from qloop.controller.model.reach import shortfalls
from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.policy.schedules import rig_in_force
from qloop.controller.results.summary import describe_status
from qloop.controller.runtime.gym_env import RigEnv
from qloop.controller.runtime.session import Session
from qloop.controller.store.reader import RunReader
from qloop.drivers.clock import RealClock

WEAR = {"cost": "abs(change(Q1))"}
# Flat out it settles at 70 °C, with lags of 20 periods and 2.
TWIN = Twin(
    "lags",
    ("T1",),
    ("Q1",),
    (State("_a", "T1", "_a + (20 + Q1 / 2 - _a) / 20", 50, 0, 0), State("_b", "T1", "_b + (_a - _b) / 2", 50, 0, 0)),
    {"T1": Reading("_b", 0.1)},
    delay=1,
)


def log_of(run):
    with RunReader(run) as reader:
        return reader.log()


def test_a_run_goes_on_from_its_place_without_the_file(tmp_path):
    (file := tmp_path / "firing.csv").write_text("0s,20\n100s,60\n")
    qloop.run(scheduled(str(file), ramp=True), tmp_path / "run", steps=5)
    file.unlink()
    qloop.run(log_of(tmp_path / "run").rig, tmp_path / "run", steps=3)
    assert log_of(tmp_path / "run").column("target").tolist() == [22, 24, 26, 28, 30, 32, 32, 34, 36, 38]


def test_the_place_is_on_disk_while_the_loop_runs(tmp_path):
    with Session(scheduled(ramp=True), tmp_path) as session:
        loop = session.attach(Scripted([20.0]))
        for _ in range(4):
            loop.sense()
        session.store.flush()
        with RunReader(tmp_path) as reader:
            assert reader.facts["schedule_places"]["of"]["target"]["seconds"] == 15


def test_other_prices_continue_a_run_and_its_table_is_filled_again(tmp_path):
    qloop.run(room([["0s", 0.1], ["50s", 0.2]], repeat="100s"), tmp_path, steps=200)
    rig = room([["0s", 0.1], ["50s", 5]], repeat="100s")
    with Session(rig, tmp_path) as session:
        visits = session.learner.freeze().tables[0].visits
    by_price = visits.reshape(-1, session.learner.freeze().tables[0].axes[-1].size).sum(axis=0)
    assert by_price[0] > 0 and not by_price[1:].any()
    assert qloop.run(rig, tmp_path, steps=10)["steps"] == 210


def test_status_gives_the_time_outside_a_band(tmp_path):
    status = qloop.run(room([["0s", 0.1]]), tmp_path, device=Scripted([29.9] * 56 + [30.1]), steps=60)
    assert [stage["outside"]["T1"] for stage in status["progress"][::5]] == [1, pytest.approx(0.5, abs=0.1)]
    assert "T1 outside its band 100.0% of the time" in describe_status(status) and "off by" not in describe_status(
        status
    )


def test_status_gives_the_time_outside_a_band_with_no_setpoints(tmp_path):
    status = qloop.run(heater(cost="max(0, 30 - T1)", setpoints={}), tmp_path, device=Scripted([31.0]), steps=6)
    assert status["progress"][-1]["outside"] == {"T1": 0}


def test_a_loaded_policy_follows_the_schedule_from_its_reset(tmp_path):
    rig = scheduled([["0s", 25], ["100s", 60]], {"learning__method": "replay"}, repeat="200s")
    qloop.run(rig, tmp_path, steps=3000)
    policy = qloop.load_policy(tmp_path)
    alone = [policy({"T1": 40 + k % 2 / 10}) for k in range(30)]
    policy.reset()
    assert alone == [policy({"T1": 40 + k % 2 / 10, "target": 25 if k < 20 else 60}) for k in range(30)]
    assert alone[19] != alone[29]


def test_each_episode_begins_the_schedule_again():
    log = drive(scheduled(overrides={"episode__steps": 2}, ramp=True), Scripted([20.0]), 4)
    assert log.column("target").tolist() == [24, 28, 32] * 2
    with RigEnv(scheduled(ramp=True)) as env:
        for _ in range(2):
            assert [env.reset()[0][1], env.step(0)[0][1]] == [24, 28]


def test_a_change_is_costed_alike_in_the_loop_in_an_environment_and_in_a_log(tmp_path):
    outputs, costs = [50.0, 50.0, 100.0, 0.0, 0.0], [50, 0, 50, 100]
    assert (
        drive(heater(**WEAR), Scripted([20.0]), 4, Insistent(itertools.cycle(outputs).__next__)).cost[1:].tolist()
        == costs
    )
    with RigEnv(heater(**WEAR)) as env:
        env.reset()
        assert [-env.step(int(output / 25))[1] for output in outputs[:4]] == costs
    (tmp_path / "log.csv").write_text("time,T1,Q1\n" + "".join(f"{5 * k},20,{it}\n" for k, it in enumerate(outputs)))
    qloop.learn(scheduled(overrides=WEAR, ramp=True), [tmp_path / "log.csv"], tmp_path / "run")
    log = log_of(tmp_path / "run")
    assert log.cost[1:].tolist() == costs and log.column("target").tolist() == [24, 28, 32, 36, 40]


@pytest.mark.parametrize(
    ("points", "steep"),
    [
        ([["0s", 20], ["10min", 50], ["15min", 50], ["40min", 30]], []),
        ([["0s", 20], ["1min", 60], ["15min", 60], ["40min", 30]], [1]),
        ([["0s", 20], ["10min", 50], ["15min", 50], ["16min", 25]], [3]),
        ([["0s", 20], ["5min", 69]], [1]),  # it would start well enough
    ],
)
def test_the_ramps_that_a_twin_cannot_follow(points, steep):
    rig = scheduled(points, ramp=True)
    found = shortfalls(rig, TWIN, rig.setpoints["target"].timetable, "T1", np.array([20.0]), 0.0, 0.35)
    assert [it.point for it in found] == steep
    assert all(abs(it.possible) < abs(it.asked) for it in found)


def test_no_ramp_within_the_twins_power_is_reported():
    for seconds in range(150, 1500, 15):  # at 45 °C it can still rise 0.25 °C a second
        rig = scheduled([["0s", 20], [f"{seconds}s", 45]], ramp=True)
        assert not shortfalls(rig, TWIN, rig.setpoints["target"].timetable, "T1", np.array([20.0]), 0.0, 0.35), seconds


def test_a_ramp_that_is_too_steep_is_reported_once_before_it_begins(tmp_path):
    with Session(scheduled([["0s", 20], ["10min", 20], ["11min", 60]], ramp=True), tmp_path) as session:
        for reading in (45.0, 22.0, 22.0):  # at first it has seen nothing of where the ramp is
            session.learner.twin = Twin.from_data(TWIN.to_data())
            session.control(session.attach(Scripted([reading])), 3)
            assert any(kind == "ramp" for kind, _ in session.store.events) == (reading == 22.0)
        (said,) = (message for kind, message in session.store.events if kind == "ramp")
    assert "from 20 to 60 °C at 11min: it asks for 40 °C a minute" in said


def test_on_a_device_a_programme_runs_to_its_end_and_begins_again_when_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules[qloop.run.__module__], "HARDWARE_STEPS", 2)
    rig, said = scheduled([["0s", 20], ["1s", 30, "wait"], ["1.5s", 25]], {"period": 0.1}, ramp=True, within=9), []

    def run(**keys):
        return qloop.run(rig, tmp_path, device=Scripted([20.0] * 15 + [21.5], RealClock()), say=said.append, **keys)

    assert not run()["interrupted"] and log_of(tmp_path).column("target")[-1] == 25 and not said
    run(steps=0)
    assert "--from-start" in said[0]
    run(steps=1, from_start=True)
    assert log_of(tmp_path).column("target")[-1] < 25


def test_the_rig_in_force_has_the_operators_schedule(tmp_path):
    with Session(scheduled(), tmp_path) as session:
        session.schedules.replace("target", b"\xef\xbb\xbf0h;33\r\n1h;44\r\n", ramp=True)
    with RunReader(tmp_path) as reader:
        setpoint = rig_in_force(reader.rig, reader.facts).setpoints["target"]
    assert setpoint.ramp and setpoint.schedule == (("0h", 33), ("1h", 44))


def test_a_sweep_carries_a_schedule_from_a_file(tmp_path):
    (file := tmp_path / "firing.csv").write_text("0s,20\n100s,60\n")
    rig = scheduled(str(file), ramp=True)
    file.unlink()
    result = qloop.sweep(rig, out=tmp_path / "sweep", seeds=1, steps=50, jobs=1)
    assert result["ranking"] and not result["failed"]
