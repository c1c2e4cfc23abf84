"""The twin method from end to end: probing, fitting, planning and swapping."""

import functools
import os
import re
import signal
from dataclasses import replace

import numpy as np
import psutil
import pytest
from support.contract import eventually
from support.twins import (
    FREE,
    LEVELS,
    RANGE,
    SCHEDULE,
    Lags,
    control,
    designed,
    heater,
    practise,
    settled_error,
    twin_of_lags,
)

from qloop.controller.learning.twin.identify import Identified
from qloop.controller.learning.twin.learner import TwinLearner
from qloop.controller.learning.twin.plan import plan
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.sim.plants.heater import Heater

HOLD = np.full(300, 45.0)


class Hot(Heater):
    def reset(self, rng):
        super().reset(rng)
        self.temperatures = [66.0, 28.5, 66.0, 28.5]


class Drifting(Heater):
    def __init__(self, change):
        super().__init__()
        self.change, self.steps = change, 0

    def step(self, outputs, dt):
        self.steps += 1
        vars(self).update(self.change if self.steps == 400 else {})
        super().step(outputs, dt)


@functools.cache
def trained():
    return practise(heater(), Heater())


def readings_under(learner, plant, targets=SCHEDULE, **others):
    return control(learner.rig, learner.freeze(), plant, targets, **others)[0]


def test_half_an_hour_on_the_heater_beats_the_best_pi():
    learner, _ = trained()
    assert np.abs(readings_under(learner, Heater()) - SCHEDULE).mean() < 1.5  # the best of 1,000 tunings scores 1.50
    facts = learner.describe()
    assert facts["phase"] == "learned"
    assert facts["twin"]["error"]["T1"] < 0.5
    assert not any("cause" in note for note in facts["notes"])


def test_a_seed_repeats_exactly():
    assert np.array_equal(practise(heater(), Heater(), 100)[1].log().data[:100], trained()[1].log().data[:100])


def test_a_snapshot_gives_the_same_policy():
    learner, other = trained()[0], TwinLearner(heater(), 0)
    other.restore(learner.snapshot())
    assert np.array_equal(readings_under(other, Heater(), HOLD), readings_under(learner, Heater(), HOLD))
    assert other.describe() == learner.describe()


@pytest.mark.parametrize("change", [{"ambient": 13.0}, {"ambient": 29.0}, {"power1": 150.0}, {"power1": 300.0}])
def test_a_frozen_policy_leaves_no_steady_error_on_a_changed_device(change):
    assert readings_under(trained()[0], Heater(**change), HOLD)[200:].mean() == pytest.approx(45, abs=0.2)


def test_a_policy_can_start_on_a_hot_device():
    readings = readings_under(trained()[0], Hot(), HOLD[:100])
    assert readings.min() > 44
    assert np.abs(readings[40:] - 45).max() < 0.8


CASES = {
    "dead time": (Lags(delay=20), {}),
    "cooler": (Lags(gain=-0.6, start=70), {}),
    "inverse response": (Lags(inverse=1.0, delay=3), {}),
    "dead zone": (Lags(gain=0.9, dead_zone=30), {"actuators__Q1": RANGE}),
    "disturbed": (Lags(wander=0.5), {}),
    "drains when safe": (Lags(leak=0, balance=25, start=40), {}),
    "safe in the middle": (Lags(leak=0, gain=20, start=40), {"actuators__Q1": {"range": [-1, 1], "safe": 0}}),
    "on and off": (Heater(), {"actuators__Q1__levels": [0, 100]}),
    "max_step": (Heater(), {"actuators__Q1__max_step": 25.0}),
    "two heaters": (Heater(), {"actuators__Q2": LEVELS}),
    "episodes": (Heater(), {"episode": {"steps": 60}}),
    "another spelling": (Heater(), {"cost": "abs(T1 / target - 1)"}),
    "discounted": (Heater(), {"cost": "(T1 - target) ** 2", "learning__discount": 0.9}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_settles_on_each_setpoint(case):
    plant, keys = CASES[case]
    learner, _ = practise(heater(sensors__T1=FREE, **keys), plant)
    assert settled_error(readings_under(learner, plant)) < 0.3


def test_an_actuator_that_does_nothing_is_left_safe():
    rig = heater(actuators__vent={"levels": [0, 1], "safe": 1}, actuators__fixed={"levels": [3], "safe": 3})
    assert set(control(rig, practise(rig, Heater())[0].freeze(), Heater(), HOLD)[2]) == {1}


def test_a_limit_on_another_sensor_is_kept():
    rig = heater(sensors__T2={"range": [15, 85], "limit": {"max": 25}}, setpoints__target__value=55.0)
    log = practise(rig, Heater())[1].log()
    assert 24 < log.column("T2")[-100:].mean() <= log.column("T2").max() < 26


@pytest.mark.parametrize("change", [{"ambient": 13.0}, {"power1": 140.0}])
def test_it_recovers_from_drift_at_a_fixed_setpoint(change):
    rig = heater(setpoints__target__value=45.0)
    learner, recorder = practise(rig, Drifting(change), 900)  # time for a test of the sensor too
    assert np.abs(recorder.log().column("T1")[-200:] - 45).mean() < 0.3
    assert np.abs(readings_under(learner, Heater(**change), np.full(200, 35.0))[100:] - 35).mean() < 0.3


def test_a_device_that_does_not_respond_gets_no_twin_and_says_so():
    facts = practise(heater(sensors__T1=FREE), Lags(gain=0.0), 200)[0].describe()
    assert (facts["phase"], facts["policy"]) == ("probing", "safe")
    assert any("no response of T1" in note for note in facts["notes"])


def test_a_prior_controls_at_once():
    rig = heater(setpoints__target__value=45.0, actuators__Q1__levels=[0, 10, 40, 100])
    readings = practise(rig, Heater(power1=130), prior=trained()[0].twin)[1].log().column("T1")
    assert readings[40] > 43
    assert np.abs(readings[-100:] - 45).mean() < 0.3


def planned(mocker, rig, twin, in_force=None):
    mocker.patch("qloop.controller.learning.twin.plan.identify", return_value=Identified(twin, {}, []))
    return plan(Recorder(rig).log(), np.full((512, 1), 45.0), None, in_force, None)


def test_a_policy_that_rehearses_worse_does_not_take_over(mocker):
    rig, twin = heater(), twin_of_lags()
    good = designed(rig, twin)
    sluggish = replace(good.regulator, wear=(1e9,))
    assert planned(mocker, rig, twin, replace(good, regulator=sluggish)).function
    mocker.patch("qloop.controller.learning.twin.plan.design", return_value=sluggish)
    assert planned(mocker, rig, twin, good).function is None


@pytest.mark.parametrize(
    ("keys", "drive", "verdict"),
    [
        ({}, "-Q1", "no better than doing nothing"),
        ({"actuators__Q1__levels": [0, 100]}, "Q1", "chatters.*no level holds"),
    ],
)
def test_a_poor_policy_is_reported_with_its_cause(mocker, keys, drive, verdict):
    (note,) = planned(mocker, heater(**keys), twin_of_lags(drive)).facts["verdict"]
    assert re.search(verdict, note)


def test_a_planner_that_dies_is_replaced_and_the_loop_goes_on():
    rig, said, before = heater(), [], set(psutil.Process().children())
    learner = TwinLearner(rig, 0)
    learner.announce = lambda kind, message: said.append(kind)
    loop = Loop(rig, open_simulator(rig), Recorder(rig))

    def workers():
        return [it for it in set(psutil.Process().children()) - before if "popen_loky" in " ".join(it.cmdline())]

    try:
        learner.prepare(realtime=True)
        assert eventually(workers)
        os.kill(workers()[0].pid, signal.SIGKILL)
        loop.run(learner, 100)
        assert eventually(lambda: loop.run(learner, 1) or learner.twin, 200)
    finally:
        learner.close()
    assert said == ["planner"]
    assert not workers()
