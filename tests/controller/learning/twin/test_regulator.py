"""The regulator, on twins that are given and so are not to blame."""

import numpy as np
import pytest
from support.twins import FREE, RANGE, SCHEDULE, Lags, control, designed, heater, settled_error, twin_of_lags

from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.policy.qfunction import QFunction

HOLD = np.full(300, 45.0)


def rig_of(**keys):
    return heater(**{"sensors__T1": FREE, "actuators__Q1": RANGE} | keys)


def run(rig, plant=None, targets=SCHEDULE, twin=None, **others):
    return control(rig, designed(rig, twin or twin_of_lags()), plant or Lags(), targets, **others)


def test_a_step_is_taken_flat_out_and_ends_without_overshoot():
    readings, outputs = run(rig_of(), targets=HOLD)
    assert (outputs[:12] == 100).all()
    assert readings.max() < 45.3
    assert np.abs(readings[30:] - 45).mean() < 0.06
    assert np.abs(np.diff(outputs[100:])).mean() < 2


def test_outputs_in_flight_are_counted():
    readings, _ = run(rig_of(), Lags(delay=20), twin=twin_of_lags(delay=20))
    assert settled_error(readings) < 0.1


def test_an_output_at_its_bound_sees_past_a_dead_zone():
    plant, twin = Lags(dead_zone=30), twin_of_lags("Q1 - 0.97 * min(Q1, 30)")
    readings, _ = run(rig_of(), plant, np.repeat([55.0, 25.0], 200), twin)
    assert readings[-50:].mean() == pytest.approx(25, abs=0.3)


def test_it_sets_out_before_a_scheduled_step_and_does_not_lag_a_ramp():
    step = rig_of(setpoints__target={"schedule": [["0s", 30], ["1000s", 50]]})
    assert run(step, targets=[None] * 300)[0, 199] > 36
    ramp = rig_of(setpoints__target={"schedule": [["0s", 21], ["1000s", 61]], "ramp": True})
    readings, _ = run(ramp, targets=[None] * 190)
    assert np.abs(readings - (21 + 0.2 * np.arange(1, 191)))[30:].mean() < 0.08


def test_a_measured_input_is_answered_before_the_error_shows():
    rig = rig_of(sensors__fan={"range": [0, 100]})
    agent = Lookahead(rig, designed(rig, twin_of_lags("Q1 - fan", sensors=("T1", "fan"))))
    for _ in range(100):
        agent.watch((45.0, 0.0, 45.0, 40.0))
    assert agent.choose((45.0, 30.0, 45.0, 40.0), 31)[0] > 55


def test_a_cost_on_effort_is_traded_against_error():
    # At rest T1 = 21 + 0.6 Q1, so the cost is least where the reading is 2.5 short.
    readings, _ = run(rig_of(cost="(T1 - target) ** 2 + 3 * Q1"), targets=HOLD)
    assert readings[200:].mean() == pytest.approx(42.5, abs=0.5)


def test_a_charge_for_change_steadies_the_output():
    free, charged = (run(rig_of(cost=f"abs(T1 - target) + {it} * abs(change(Q1))"))[1] for it in (0, 0.5))
    assert np.abs(np.diff(charged)).sum() < 0.6 * np.abs(np.diff(free)).sum()


def test_heat_is_stored_while_it_is_cheap_and_the_band_is_kept():
    price = {"schedule": [["0s", 0.002], ["150s", 0.01]], "repeat": "300s"}
    rig = rig_of(cost="price * Q1 + max(0, 40 - T1) + max(0, T1 - 50)", setpoints={"price": price})
    readings, outputs = run(rig, targets=[None] * 360)[:, 120:]
    dear = np.arange(240) % 60 >= 30
    assert outputs[dear].mean() < 0.4 * outputs[~dear].mean()
    assert ((readings < 39.9) | (readings > 50.1)).mean() < 0.03


def test_opposing_actuators_do_not_fight():
    class Cooled(Lags):
        def step(self, outputs, dt):
            super().step({"Q1": outputs["Q1"] - outputs["cool"]}, dt)

    rig = rig_of(actuators__cool=RANGE)
    readings, heat, cool = run(rig, Cooled(), twin=twin_of_lags("Q1 - cool", actuators=("Q1", "cool")))
    assert settled_error(readings) < 0.1
    assert cool.max() == 100
    assert np.minimum(heat, cool).reshape(8, 120)[:, 60:].mean() < 0.5


@pytest.mark.parametrize("keys", [{}, {"actuators__Q1__max_step": 10.0}])
def test_the_plan_itself_keeps_inside_a_limit(keys):
    rig, plant = rig_of(sensors__T1=FREE | {"limit": {"max": 50}}, **keys), Lags()
    agent, outputs, readings = Lookahead(rig, designed(rig, twin_of_lags())), (0.0,), []
    plant.reset(np.random.default_rng(0))
    for _ in range(150):
        before, outputs = outputs, agent.choose((plant.read()["T1"], 55.0, *outputs), 31)
        assert abs(outputs[0] - before[0]) <= keys.get("actuators__Q1__max_step", 100) + 1e-9
        plant.step({"Q1": outputs[0]}, 5)
        readings.append(plant.y)
    assert 49 < readings[-1] <= max(readings) < 50.1


def test_a_noisier_sensor_gets_no_busier_an_output():
    class Noisy(Lags):
        def read(self):
            return {"T1": self.y + self._rng.standard_normal()}

    twin = twin_of_lags(drift=0.1)
    twin.readings["T1"] = twin.readings["T1"]._replace(noise=1.0)
    assert np.abs(np.diff(run(rig_of(), Noisy(), HOLD, twin)[1, 100:])).mean() < 4


def test_the_forecast_is_what_then_happens():
    rig = rig_of(setpoints__target__value=45.0)
    function = designed(rig, twin_of_lags(delay=3))
    agent = Lookahead(rig, function)
    assert agent.forecast() is None
    agent.choose((21.0, 45.0, 0.0), 31)
    assert agent.forecast()[:60, 0] == pytest.approx(control(rig, function, Lags(delay=3), HOLD[:60])[0], abs=1)


def test_outputs_during_false_readings_reach_the_estimate():
    rig = rig_of()
    agent = Lookahead(rig, designed(rig, twin_of_lags()))
    agent.watch((21.0, 45.0, 0.0))
    for _ in range(20):
        agent.skip((100.0,))
    assert agent.estimator.point[0] > 40


def test_a_policy_survives_being_stored():
    rig = rig_of()
    function = designed(rig, twin_of_lags())
    stored = QFunction.from_arrays(function.to_arrays())
    assert np.array_equal(control(rig, stored, Lags(), HOLD), control(rig, function, Lags(), HOLD))


def test_thrift_does_not_leave_a_tank_empty():
    filled = "(_y + (Q1 - 60) / 10)"
    states = (State("_y", "T1", f"{filled} + 0.98 * max(21 - {filled}, 0)", 70, 0.1, 0.01),)
    rig = rig_of(actuators__spare=RANGE)
    twin = Twin("lags", ("T1",), ("Q1", "spare"), states, {"T1": Reading("_y", 0.05)})
    (effort, _) = designed(rig, twin).regulator.effort
    assert 0 < 0.6 * effort < 45 - 21  # so holding 45, at 60%, costs less than lying empty
