"""The explorer on its own, with a plain PI controller where it needs a policy."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.contact import FIVE, Lags, meet, rig_of

from qloop.controller.learning.twin.explore import Explorer
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.first_contact import FirstContact
from qloop.controller.store.rows import FIRST, LINKED, Log, Step

RANGE = {"range": [0, 100], "safe": 0}


def controller(actuators=1, gain=10.0):
    """Drives every actuator alike."""
    integral = 0.0

    def policy(values, shift):
        nonlocal integral
        error = gain * (values[1] + shift[0] - values[0])
        if 0 < error + integral < 100:
            integral += error / 25
        return (min(max(error + integral, 0.0), 100.0),) * actuators

    return policy


def explore(rig, plant, probing, learning=0, policy=None):
    explorer = Explorer(rig, 0)
    meet(rig, plant, probing, explorer=explorer)
    meet(rig, plant, learning, explorer=explorer, policy=policy or controller(len(rig.actuators)))
    return explorer


@pytest.mark.parametrize("cost", ["abs(T - target)", "abs(T / target - 1)", "(T - 45) ** 2"])
@pytest.mark.parametrize(("gain", "ambient"), [(0.6, 21), (-0.6, 69)])
def test_with_no_twin_it_finds_the_sign_and_heads_for_the_target(cost, gain, ambient):
    plant = Lags((gain,), main=60, ambient=ambient)
    explorer = explore(rig_of(cost=cost), plant, 250)
    past = np.sign(gain) * (np.array(plant.trace) - 45)
    assert -1.2 < past.max() < 1.2  # 5% of the way
    assert (explorer.phase, explorer.remaining) == ("probing", None)


def test_the_first_pulse_is_the_smallest_and_the_first_answer_asks_for_a_fit():
    rig, plant = rig_of(), Lags()
    explorer = Explorer(rig, 0)
    while not explorer.wants_fit:
        meet_one(rig, plant, explorer)
    assert next(filter(any, plant.outputs)) == (25,)
    assert len(plant.trace) < 30 and plant.true < 26


def meet_one(rig, plant, explorer):
    values = (plant.read(), 45.0, *(plant.outputs[-1] if plant.outputs else (0.0,)))
    outputs = explorer.choose(values, -1, None, None)
    explorer.learn(Step(values), outputs)
    plant.step(outputs)


@pytest.mark.parametrize(("learning", "band"), [({}, 1.2), ({"band": 6.0}, 6.0)])
def test_excitation_uses_the_band_stays_in_it_and_dies_away(learning, band):
    plant = Lags()
    explorer = explore(rig_of(actuators={"heat": RANGE}, learning=learning), plant, 60, 400)
    errors = np.array(plant.trace) - 45
    assert errors.max() < band and errors[130:].min() > -1.1 * band and np.ptp(errors[130:]) > band / 2
    assert errors[130:300].mean() < -band / 10  # on the side that it came from
    assert (explorer.phase, explorer.remaining) == ("learned", 0)
    assert np.abs(errors[-50:]).max() < 0.15


def test_a_rash_first_policy_is_braked():
    plant = Lags((1.0,), main=100, minor=10)
    explore(rig_of(actuators={"heat": RANGE}), plant, 35, 65, lambda values, shift: (100.0 * (values[0] < 45),))
    assert 44 < max(plant.trace) < 46.5


def test_but_not_one_that_is_getting_nowhere_whatever_the_bank_believes():
    rig, plant = rig_of(actuators={"heat": RANGE}), Lags((-0.6,), main=100)
    explorer = explore(rig, plant, 25)
    plant.gains = (0.0,)
    meet(rig, plant, 100, explorer=explorer, policy=lambda *_: (100.0,))
    assert np.mean(plant.outputs[-20:]) > 90


def test_the_band_is_no_narrower_than_the_noise():
    plant = Lags(minor=8, delay=8).having(noise=0.4)
    assert explore(rig_of(30.0, actuators={"heat": RANGE}), plant, 150, 200)._band.arrived


def test_a_setpoint_that_wanders_is_explored_over_its_range():
    plant = Lags()
    explore(rig_of({"range": [30, 60]}, actuators={"heat": RANGE}), plant, 30, 250)
    assert min(plant.trace[80:]) < 39 and 51 < max(plant.trace) < 62


def test_actuators_that_the_policy_moves_together_are_tried_apart():
    plant = Lags((0.3, 0.3))
    explore(rig_of({"range": [30, 60]}, actuators={"a": RANGE, "b": RANGE}), plant, 40, 200)
    differences = np.diff(plant.outputs[60:])
    assert differences.min() < -30 and differences.max() > 30


@pytest.mark.parametrize("heard", [True, False], ids=["heard by the bank", "only by the twin"])
def test_actuators_that_the_gate_holds_short_of_the_band_are_tried_apart(heard):
    rig, plant = rig_of(actuators={"a": RANGE, "b": RANGE}), Lags((0.2, 0.2))
    explorer = explore(rig, plant, 60 * heard)
    ration = SimpleNamespace(inspect=lambda *_: None, ends=[(0.0, 30.0)] * 2)
    meet(rig, plant, 200, ration, explorer, policy=lambda *_: (100.0, 100.0))
    differences = np.diff(plant.outputs[-150:])
    assert differences.min() < -10 and differences.max() > 10


def test_a_trial_ends_when_the_reading_says_so():
    plant = Lags(seed=10)
    explore(rig_of(actuators={"heat": RANGE}), plant, 60, 200)
    assert max(plant.trace) < 45.6


def test_a_trial_from_short_of_the_band_does_not_run_through_it():
    plant = Lags((0.6, 0.6), seed=11)
    explore(rig_of(actuators={"a": RANGE, "b": RANGE}), plant, 60, 200, lambda *_: (18.5, 18.5))
    assert max(plant.trace) < 46.2


def test_a_first_answer_that_leads_nowhere_is_asked_for_again():
    rig, plant = rig_of(actuators={"heat": RANGE}), Lags((-0.6,))
    explorer = explore(rig, plant, 40)
    plant.gains = (0.6,)
    meet(rig, plant, 400, explorer=explorer)
    assert plant.true == pytest.approx(45, abs=2)


def test_and_one_that_is_heard_after_a_long_wait():
    rig, plant = rig_of(actuators={"heat": RANGE}), Lags((0,), main=10_000)
    explorer = explore(rig, plant, 90)
    plant.gains = (-30,)
    meet(rig, plant, 60, explorer=explorer)
    plant.gains = (180,)
    meet(rig, plant, 300, explorer=explorer)
    assert max(plant.trace) > 44


def test_so_is_one_that_took_all_the_pulses_that_there_were():
    rig, plant = rig_of(actuators={"heat": RANGE}), Lags((-0.6,))
    explorer = explore(rig, plant, 40)
    plant.gains, explorer._trials.doses[:] = (0.6,), 1000.0
    meet(rig, plant, 400, explorer=explorer)
    assert plant.true == pytest.approx(45, abs=2)


def test_a_policy_that_sits_idle_short_of_the_band_is_overruled_while_it_learns():
    plant = Lags()
    explore(rig_of(actuators={"heat": RANGE}), plant, 30, 150, lambda *_: (0.0,))
    assert max(plant.trace[100:]) > 35


def test_pulses_that_the_gate_withholds_are_no_excitation():
    rig, plant, explorer = rig_of(limit={"max": 70}), Lags(main=5000), Explorer(rig_of(), 0)
    meet(rig, plant, 250, FirstContact(rig), explorer, policy=lambda *_: (0.0,))
    assert explorer.phase == "learning"


def test_it_waits_while_a_sensor_is_in_doubt():
    explorer = explore(rig_of(actuators={"heat": RANGE}), Lags(), 60, 100)
    explorer.learn(Step((), doubted=True), (40.0,))
    remaining = explorer.remaining
    for _ in range(30):
        assert explorer.choose((45.0, 45.0, 40.0), -1, lambda *_: (40.0,), None) == (40.0,)
        explorer.learn(Step((), doubted=True), (40.0,))
    assert explorer.remaining >= remaining - 12  # the planned length follows the bank's response time


def test_a_prior_halves_it():
    fresh, primed = (explore(rig_of(actuators={"heat": RANGE}), Lags(), probing, 100) for probing in (30, 0))
    assert primed.remaining + 100 == pytest.approx((fresh.remaining + 100) / 2, rel=0.2)


def test_a_reading_that_freezes_above_the_target_still_ends_in_a_trip():
    rig, plant = rig_of(limit={"max": 70}), Lags(ambient=50, fault="frozen", at=100)  # it never needs heat
    assert "T " in meet(rig, plant, 1000, FirstContact(rig), Explorer(rig, 0))


def test_it_goes_on_from_where_it_was():
    rig = rig_of(actuators={"heat": RANGE})
    first, second = explore(rig, Lags(), 30, 100), Explorer(rig, 0)
    second.restore(json.loads(json.dumps(first.to_data())))
    assert (second.phase, second.remaining) == ("learning", first.remaining)


@pytest.mark.parametrize(("gain", "hold", "phase"), [(0.6, 10, "learned"), (0.6, 200, "probing"), (0, 10, "probing")])
def test_a_log_counts_if_the_outputs_kept_moving_and_the_device_answered(gain, hold, phase):
    rig, plant, rows = rig_of(), Lags((gain,)), []
    for t in range(400):
        rows.append([t, LINKED if t else FIRST, 0, 0, plant.read(), 45, 100 * (t // hold % 2)])
        plant.step(tuple(rows[-1][-1:]))
    explorer = Explorer(rig, 0)
    explorer.absorb(Log(rig, np.array(rows, float)))
    assert explorer.phase == phase


def test_a_rig_with_nothing_continuous_to_follow_is_still_driven():
    table = {"period": 1, "cost": "abs(lamp - on)", "sensors": {"lamp": {"states": 2}}, "actuators": {"heat": FIVE}}
    explorer, outputs, seen = (
        Explorer(Rig.model_validate(table | {"setpoints": {"on": {"value": 1}}}), 0),
        (0.0,),
        set(),
    )
    for _ in range(60):
        outputs = explorer.choose((0.0, 1.0, *outputs), -1, None, None)
        explorer.learn(Step(()), outputs)
        seen.add(outputs)
    assert {(0,), (100,)} <= seen
