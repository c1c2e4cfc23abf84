"""The process twin: what it finds in a log, and how its policy controls plants that it was not told about."""

import functools
import json
from dataclasses import dataclass, field

import numpy as np
import pytest
from support.faulty import Unlucky

from qloop.controller.learning.twin.learner import TwinLearner
from qloop.controller.learning.twin.process.family import ProcessFamily
from qloop.controller.learning.twin.process.goal import goals_of
from qloop.controller.learning.twin.process.state import Estimator
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.policy.encoder import Encoder
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Axis, Filters
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import FALSE_READING, FIRST, LINKED, Log
from qloop.sim.device import SimDevice
from qloop.sim.plants.heater import Heater

LEVELS = {"levels": [0, 25, 50, 75, 100], "safe": 0}
FREE = {"range": [0, 85]}  # a sensor with no limit
SCHEDULE = np.repeat([45.0, 35, 55, 40, 50, 30, 48, 38], 120)


@dataclass
class Lags:
    """T1' = T1 + (gain · lagged Q1 − balance − leak · (T1 − start)) / 30, after a dead time."""

    gain: float = 0.6
    leak: float = 1.0
    balance: float = 0.0
    start: float = 21.0
    delay: int = 0
    inverse: float = 0.0
    dead_zone: float = 0.0
    wander: float = 0.0  # of a disturbance
    _line: list = field(default_factory=list)

    def reset(self, rng):
        self._rng, self._line, self._lag, self._load, self.y = rng, [0.0] * self.delay, 0.0, 0.0, self.start

    def step(self, outputs, dt):
        self._line.append(max(outputs["Q1"] - self.dead_zone, 0.0) if self.dead_zone else outputs["Q1"])
        gap = self._line.pop(0) - self._lag
        self._load = 0.98 * self._load + self.wander * self._rng.standard_normal()
        push = self.gain * (self._lag - self.inverse * gap) + self._load - self.balance
        self.y += (push - self.leak * (self.y - self.start)) / 30
        self._lag += gap / 5

    def read(self):
        return {"T1": self.y + 0.05 * self._rng.standard_normal()}


class Hot(Heater):
    def reset(self, rng):
        super().reset(rng)
        self.temperatures = [66.0, 28.5, 66.0, 28.5]


def heater(**overrides):
    return load_rig("heater", {key.replace("__", "."): value for key, value in overrides.items()})


def practise(rig, plant, steps=360, prior=None):
    learner, recorder = TwinLearner(rig, 0), Recorder(rig)
    learner.announce = recorder.event
    if prior:
        learner.adopt(prior)
    Loop(rig, SimDevice(rig.spec, plant), recorder).run(learner, steps)
    assert "planner" not in dict(recorder.events), recorder.events
    return learner, recorder


@functools.cache
def trained():
    return practise(heater(), Heater())


def control(learner, plant, targets=SCHEDULE, **others):
    """The first sensor's readings under the frozen policy."""
    policy, readings = Policy(learner.rig, learner.freeze()), []
    plant.reset(np.random.default_rng(1))
    reading = plant.read()
    for target in targets:
        plant.step(policy({**reading, "target": target, **others}), learner.rig.period)
        reading = plant.read()
        readings.append(reading["T1"])
    return np.array(readings)


def settled_error(readings):
    return np.abs(readings - SCHEDULE).reshape(8, 120)[:, 90:].mean()


def test_half_an_hour_on_the_heater_beats_the_best_pi():
    learner, _ = trained()
    assert np.abs(control(learner, Heater()) - SCHEDULE).mean() < 1.5  # the best of 1,000 tunings scores 1.50
    found = learner.describe()["twin"]["sensors"]["T1"]
    assert found["time_constant"] == pytest.approx(140, rel=0.1)
    assert found["actuators"]["Q1"]["dead_time"] <= 5


def test_a_seed_repeats_exactly():
    assert np.array_equal(practise(heater(), Heater(), 100)[1].log().data[:100], trained()[1].log().data[:100])


@pytest.mark.parametrize("change", [{"ambient": 13.0}, {"ambient": 29.0}, {"power1": 150.0}, {"power1": 300.0}])
def test_a_frozen_policy_leaves_no_steady_error_on_a_changed_device(change):
    readings = control(trained()[0], Heater(**change), np.full(300, 45.0))
    assert readings[200:].mean() == pytest.approx(45, abs=0.2)


def test_a_policy_can_start_on_a_hot_device():
    readings = control(trained()[0], Hot(), np.full(100, 45.0))
    assert readings.min() > 44
    assert np.abs(readings[40:] - 45).max() < 0.8


@pytest.mark.parametrize(
    ("plant", "keys"),
    [
        (Lags(delay=20), {}),
        (Lags(gain=-0.6, start=70), {}),
        (Lags(inverse=1.0, delay=3), {}),
        (Lags(gain=0.9, dead_zone=30), {}),
        (Lags(wander=0.5), {}),
        (Lags(leak=0, balance=25, start=40), {}),
        (Lags(leak=0, gain=20, start=40), {"actuators__Q1": {"levels": [-1, -0.5, 0, 0.5, 1], "safe": 0}}),
        (Heater(), {"actuators__Q1__levels": [0, 100]}),
        (Heater(), {"actuators__Q1__max_step": 25.0}),
        (Heater(), {"actuators__Q2": LEVELS}),
        (Heater(), {"episode": {"steps": 60}}),
        (Heater(), {"cost": "abs(T1 / target - 1)"}),
        (Heater(), {"cost": "(T1 - target) ** 2", "learning__discount": 0.9}),
    ],
    ids=[
        "dead time",
        "cooler",
        "inverse response",
        "dead zone",
        "disturbed",
        "drains when safe",
        "safe in the middle",
        "on and off",
        "max_step",
        "two actuators",
        "episodes",
        "no difference in the cost",
        "squared error",
    ],
)
def test_it_settles_on_each_setpoint(plant, keys):
    learner, _ = practise(heater(sensors__T1=FREE, **keys), plant)
    assert settled_error(control(learner, plant)) < 0.3
    assert not learner.plan.wrong


def test_the_dead_time_is_found_and_the_filters_predict_across_it():
    learner, recorder = practise(heater(sensors__T1=FREE), Lags(delay=9))
    twin, log = Twin.from_arrays(learner.plan.twin), recorder.log()
    response, estimator = twin.responses["T1"], Estimator(twin, "T1", 0)
    assert response.delays[0] in (9, 10)
    filters = Filters(tuple(estimator.start), tuple(estimator.update))
    encoder = Encoder(log.rig.names, filters, [Axis("ahead", estimator.ahead, np.zeros(1))])
    ahead = response.low + response.span * np.array([encoder.encode(row)[0] for row in log.values.tolist()])
    assert np.abs(ahead[: -response.delays[0]] - log.column("T1")[response.delays[0] :]).max() < 0.5


def test_a_cost_on_effort_is_traded_against_error():
    # At rest T1 = 21 + 0.6 Q1, so the cost is least where the reading is 2.5 short.
    learner, _ = practise(heater(cost="(T1 - target) ** 2 + 3 * Q1"), Heater())
    assert control(learner, Heater(), np.full(300, 45.0))[200:].mean() == pytest.approx(42.5, abs=0.6)


def test_a_setpoint_that_is_a_price_is_heeded_live():
    learner, _ = practise(heater(cost="(T1 - target) ** 2 + price * Q1", setpoints__price={"range": [0, 6]}), Heater())
    for price, best in ((0.0, 45), (6.0, 40)):  # the grid is coarse so far from the setpoint
        assert control(learner, Heater(), np.full(300, 45.0), price=price)[200:].mean() == pytest.approx(best, abs=1.7)


def test_an_actuator_that_does_nothing_is_left_safe():
    rig = heater(actuators__vent={"levels": [0, 1], "safe": 1}, actuators__fixed={"levels": [3], "safe": 3})
    policy = Policy(rig, practise(rig, Heater())[0].freeze())
    assert {policy({"T1": reading, "target": 45})["vent"] for reading in np.linspace(30, 60, 100)} == {1}


def test_a_swift_integrator_with_dead_time_is_probed_inside_its_limit():
    rig = heater(actuators__Q1={"levels": [-1, 0, 1], "safe": 0}, sensors__T1__limit__max=60)
    assert practise(rig, Lags(leak=0, gain=60, start=40, delay=5))[1].log().column("T1").max() < 60


@pytest.mark.parametrize(
    ("cost", "constant", "weights"),
    [
        ("abs(T1 - target)", 0, {"target": 1}),
        ("abs(T1 - target) > 2", 0, {"target": 1}),
        ("(T1 - target - 3) ** 2", 3, {"target": 1}),
        ("max(0, 40 - T1) + max(0, T1 - 50)", 45, {}),
        ("T1 < 40", 40, {}),
        ("-T1", 85, {}),
        ("log(T1 - 30) ** 2", 31, {}),
    ],
)
def test_the_goal_is_read_from_the_cost(cost, constant, weights):
    (goal,) = goals_of(heater(cost=cost))
    assert goal.constant == pytest.approx(constant, abs=0.05)
    assert goal.weights == pytest.approx(weights, abs=0.01)


@pytest.mark.parametrize("keys", [{}, {"actuators__Q1__max_step": 25.0}, {"actuators__Q1__min_on": 20.0}])
def test_a_setpoint_past_the_limit_is_approached_but_the_limit_is_kept(keys):
    learner, recorder = practise(heater(sensors__T1__limit__max=50, **keys), Heater())
    assert recorder.log().column("T1").max() < 50.5
    assert 48 < control(learner, Heater(), np.full(200, 55.0)).max() < 50.1


def test_a_limit_on_another_sensor_is_kept():
    rig = heater(sensors__T2={"range": [15, 85], "limit": {"max": 25}}, setpoints__target__value=55.0)
    log = practise(rig, Heater())[1].log()
    assert 24 < log.column("T2")[-100:].mean() <= log.column("T2").max() < 25.2


def test_a_minimum_counts_only_once_it_has_been_met():
    learner, _ = practise(heater(sensors__T2={"range": [15, 85], "limit": {"min": 28}}), Heater())
    assert settled_error(control(learner, Heater())) < 0.3
    assert control(learner, Hot(), np.full(200, 40.0))[100:].min() > 60  # T2 begins above 28, and is kept there


def test_each_of_two_heaters_gets_its_own_table_whatever_their_order():
    rig = heater(
        cost="abs(T1 - target) + abs(T2 - other)",
        sensors__T2=FREE,
        actuators={"Q2": LEVELS, "Q1": LEVELS},
        setpoints__other={"range": [30, 48]},
    )
    learner, plant = practise(rig, Heater(), 500)[0], Heater()
    assert [table.actuators for table in learner.freeze().tables[:2]] == [("Q1",), ("Q2",)]
    control(learner, plant, np.full(200, 50.0), other=35.0)
    assert plant.temperatures[2:] == pytest.approx([50, 35], abs=0.5)


@pytest.mark.parametrize("at", [400, 650, pytest.param(6000, marks=pytest.mark.long)])
@pytest.mark.parametrize("change", [{"ambient": 13.0}, {"ambient": 29.0}, {"power1": 140.0}])
def test_it_recovers_from_drift_at_a_fixed_setpoint(change, at):
    rig = heater(setpoints__target__value=45.0, sensors__T1__limit__max=50)
    learner, recorder = practise(rig, Unlucky(at, change), at + 360)
    assert np.abs(recorder.log().column("T1")[-200:] - 45).mean() < 0.3
    assert np.abs(control(learner, Heater(**change), np.full(200, 35.0))[100:] - 35).mean() < 0.3


def test_a_steady_device_is_not_fitted_for_ever():
    learner, recorder = practise(heater(setpoints__target__value=45.0), Heater(), 6000)
    assert Twin.from_arrays(learner.plan.twin).fitted < 4500
    assert not recorder.events
    assert np.abs(recorder.log().column("T1")[-2000:] - 45).max() < 0.6


def test_a_device_that_does_not_respond_gets_no_twin():
    assert practise(heater(sensors__T1=FREE), Lags(gain=0.0), 200)[0].plan is None


def test_a_prior_controls_at_once_and_measurements_overrule_it():
    rig = heater(setpoints__target__value=45.0, actuators__Q1__levels=[0, 10, 40, 100])
    learner, recorder = practise(rig, Heater(power1=130), prior=trained()[0].plan.twin)
    assert np.abs(recorder.log().column("T1")[80:] - 45).mean() < 0.3
    assert learner.family.predict(learner.plan.twin, recorder.log())[-1, 0] == pytest.approx(45, abs=1)


def test_a_free_run_uses_the_first_reading_and_no_other():
    learner, _ = trained()
    log = practise(heater(), Heater(ambient=24), 200)[1].log()
    predicted = learner.family.predict(learner.plan.twin, log)
    assert np.sqrt(np.mean((predicted - log.readings) ** 2)) < 0.4
    blind = Log(log.rig, log.data.copy())
    blind.readings[1:] = 0.0
    assert np.array_equal(learner.family.predict(learner.plan.twin, blind), predicted)


def test_a_log_may_begin_on_a_device_at_work():
    learner, recorder = practise(heater(), Hot())
    assert np.abs(learner.family.predict(learner.plan.twin, recorder.log()) - recorder.log().readings).max() < 0.8
    assert Twin.from_arrays(learner.plan.twin).responses["T1"].rest == pytest.approx(21, abs=3)


def test_gaps_and_false_readings_do_not_spoil_the_fit():
    rig, data = trained()[1].rig, trained()[1].log().data.copy()
    data[[0, 50, 200], 4], data[[0, 50, 200], 1] = (np.nan, -127, 85), (FALSE_READING | FIRST, *[FALSE_READING] * 2)
    data[[1, 51, 201, 305], 1] = FIRST, 0, 0, 0
    log = Log(rig, np.delete(data, range(302, 305), axis=0))
    assert log.marked(LINKED).sum() == len(log) - 7
    plan = ProcessFamily(rig, 0).plan(log, len(log), len(log), None, None)
    assert plan.facts["sensors"]["T1"]["misfit"] < 0.2


def test_the_twin_is_stored_with_names_and_serves_as_a_plant():
    learner, recorder = trained()
    stored = json.loads(learner.plan.twin["process"].tobytes())
    assert stored["responses"]["T1"]["resolution"] == pytest.approx(0.3223, abs=0.002)
    assert {"gain", "delay", "lags", "drive"} <= set(stored["responses"]["T1"]["paths"]["Q1"])
    plant, log = learner.family.plant(learner.plan.twin), recorder.log()
    plant.reset(np.random.default_rng(0))
    for reading, output in zip(log.column("T1"), log.column("Q1"), strict=True):
        assert plant.read()["T1"] == pytest.approx(reading, abs=0.7)
        for part in (1.5, 3.5):
            plant.step({"Q1": output}, part)
