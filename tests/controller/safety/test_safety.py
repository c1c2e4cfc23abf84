import itertools
import math
import random

import numpy as np
import pytest
from support.rigs import Insistent, Scripted, drive, heater

from qloop.controller.rig.actions import Actions
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.safety.gate import Gate
from qloop.controller.store.rows import FALSE_READING, LIMITED
from qloop.drivers.errors import InputError, SafetyTrip

CALM = [40.0] * 12


def test_past_a_limit_outputs_are_safe_until_the_reading_is_well_inside():
    log = drive(heater(), Scripted([69, 70.5, 69.9, 69, 68, 68]), 5)
    assert log.column("Q1").tolist() == [100, 0, 0, 0, 100, 0]
    assert log.marked(LIMITED).tolist() == [False, True, True, True, False, False]


@pytest.mark.parametrize(
    ("script", "message"),
    [([69, 72], "has stayed past"), (range(69, 200, 2), "keeps moving away"), ([90], "limit.patience")],
)
def test_a_crossing_that_lasts_or_grows_trips(script, message):
    device = Scripted(script)
    with pytest.raises(SafetyTrip, match=message):
        drive(heater(), device, 500)
    assert not any(device.acts[2:])


def test_a_crossing_that_recedes_slowly_does_not_trip():
    log = drive(heater(), Scripted(np.linspace(80, 60, 600)), 500)
    assert log.marked(LIMITED).sum() >= 300
    assert log.column("Q1")[-2] == 100


def test_full_power_cannot_take_the_heater_far_past_its_limit():
    rig = heater(sensors__T1__limit={"max": 50})
    assert 50 < drive(rig, open_simulator(rig), 2000).column("T1").max() < 53


@pytest.mark.parametrize("false", [math.nan, math.inf, -127, 85, 55])
def test_a_false_reading_is_recorded_but_not_learned(false):
    log = drive(heater(), Scripted([*CALM, false, 40]), 20)
    assert np.flatnonzero(log.marked(FALSE_READING)).tolist() == [12]
    assert not {12, 13} & set(log.transitions)
    assert log.column("Q1")[12] == (0 if false > 70 else 100)


@pytest.mark.parametrize("false", [math.nan, -127, 85])
def test_a_sensor_that_stays_false_makes_outputs_safe_and_then_trips(false):
    device = Scripted([*CALM, false])
    with pytest.raises(SafetyTrip, match="false readings in a row"):
        drive(heater(), device, 100)
    assert not any(device.acts[15:])


@pytest.mark.parametrize("script", [[40.0], [84, 84.5, 85, 85, 86, 90, 93], [16, 14, 10, 7]])
def test_repeats_and_readings_out_of_range_are_not_false(script):
    assert not drive(heater(sensors__T1__limit={"max": 200}), Scripted(script), 30).marked(FALSE_READING).any()


def test_a_false_first_reading_is_soon_outvoted():
    log = drive(heater(), Scripted([85, 21]), 20)
    assert log.column("Q1")[[0, -2]].tolist() == [0, 100]


def test_a_device_that_really_jumps_comes_to_be_believed():
    jumps = random.Random(1)
    log = drive(heater(), Scripted([*CALM, lambda: jumps.uniform(15, 65)]), 200)
    assert log.marked(FALSE_READING).sum() < 8


def test_rate_and_dwell_limits_hold_against_a_agent_that_ignores_it():
    rig = heater(actuators__Q1__max_step=25, actuators__Q1__min_on=20, actuators__Q1__min_off=12)
    wishes = random.Random(0)
    outputs = drive(rig, Scripted([40]), 2000, Insistent(lambda: wishes.choice([0, 0, 100]))).column("Q1")[:-1]
    assert np.abs(np.diff(outputs)).max() == 25
    spells = [(on, len(list(ticks))) for on, ticks in itertools.groupby(outputs > 0)][:-1]
    assert min(length for on, length in spells if on) == 4
    assert min(length for on, length in spells if not on) == 3


def test_outputs_between_levels_keep_to_max_step_too():
    wishes = random.Random(0)
    agent = Insistent(lambda: wishes.uniform(0, 100))
    outputs = drive(heater(actuators__Q1__max_step=50), Scripted([40]), 500, agent).column("Q1")[:-1]
    assert np.abs(np.diff(outputs)).max() <= 50
    assert len(set(outputs)) > 100


def test_a_limit_overrules_rate_and_dwell_limits():
    rig = heater(actuators__Q1__max_step=25, actuators__Q1__min_on=500)
    assert drive(rig, Scripted([69, 69, 69, 71]), 5).column("Q1").tolist() == [25, 50, 75, 0, 0, 0]


def test_allow_rules_out_actions():
    rig = heater(actuators__Q1__allow="Q1 <= 50 or T1 < 41")
    assert drive(rig, Scripted([40, 42, 40]), 3).column("Q1").tolist() == [100, 50, 100, 0]


def test_a_real_device_needs_a_limit():
    device = Scripted([40])
    device.simulated = False
    with pytest.raises(InputError, match='limits = "none"'):
        drive(heater(sensors__T1__limit=None), device, 3)
    assert not device.acts
    assert len(drive(heater(sensors__T1__limit=None, limits="none"), device, 3)) == 4


def continuous(**keys):
    return heater(actuators__Q1={"range": [0, 100], "safe": 0} | keys)


def test_a_range_is_clipped_to_max_step_and_not_snapped_to_a_level():
    assert drive(continuous(max_step=7), Scripted([40]), 3, Insistent(lambda: 17.0)).column("Q1").tolist() == [
        7,
        14,
        17,
        0,
    ]


def test_a_range_is_clipped_to_what_allow_permits():
    outputs = drive(continuous(allow="Q1 <= T1 + 2"), Scripted([40, 41]), 2).column("Q1")
    assert outputs[:2] == pytest.approx([42, 43], abs=0.05)
    assert (outputs[:2] <= [42, 43]).all()


@pytest.mark.parametrize("wish", [math.nan, math.inf, -5.0])
def test_a_wish_that_is_no_output_gives_the_safe_one(wish):
    assert not drive(continuous(), Scripted([40]), 3, Insistent(lambda: wish)).column("Q1").any()


def test_changeover_keeps_an_actuator_safe_until_the_other_has_rested():
    rig = heater(actuators__cool={"levels": [0, 1], "safe": 0}, actuators__Q1__changeover={"cool": 15})
    gate, wishes, outputs = Gate(rig, Actions(rig)), random.Random(0), []
    for _ in range(1000):
        gate.inspect((40.0,), (45.0,))
        outputs.append(gate.admit((0.0, 1.0) if wishes.random() < 0.15 else (100.0, 0.0)))
    heat, cool = np.array(outputs).T
    rested = np.convolve(cool, np.ones(4))[: len(cool)] == 0
    assert cool.any()
    assert np.array_equal(heat[3:] > 0, rested[3:])
    assert not all(gate.admit((100.0, 1.0)))


def test_the_gate_says_why_an_output_is_held_back():
    rig = heater(actuators__Q1__min_off=20)
    gate = Gate(rig, Actions(rig))
    for reading, reason in [(69.0, "min_off: 20 s to go"), (69.0, "min_off: 15 s to go")]:
        gate.inspect((reading,), (45.0,))
        gate.admit((100.0,))
        assert gate.why((100.0,)) == {"Q1": reason}


def test_a_reading_far_outside_its_range_is_false_from_the_first():
    device = Scripted([-127])
    with pytest.raises(SafetyTrip, match="widen its range"):
        drive(heater(), device, 100)
    assert not any(device.acts)


@pytest.mark.parametrize(("bridges", "shown"), [(True, 100.0), (False, math.nan)])
@pytest.mark.parametrize("false", [math.nan, -127.0])
def test_a_sensor_that_is_not_needed_may_step_and_may_fail(false, bridges, shown):
    rig = heater(sensors__fan={"range": [0, 100]})
    gate = Gate(rig, Actions(rig), bridges=bridges)
    assert all(gate.inspect((40.0, fan), (45.0,)) for fan in [0.0] * 20 + [100.0] + [false] * 50)
    assert gate.readings == pytest.approx((40.0, shown), nan_ok=True)
    assert gate.admit((100.0,)) == (100.0,)
    assert gate.news == [("false reading", "fan failed; control goes on without it")]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sensors__T1__limit__max": 700}, "far outside"),
        ({"sensors__T1__limit__wait": True}, "limit.wait is gone"),
        ({"sensors__T1__driven_by": "Q1"}, "driven_by is gone"),
        ({"actuators__Q1__changeover": {"Q1": 5}}, "no other actuator"),
    ],
)
def test_a_mistaken_key_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        heater(**keys)


def test_a_loop_with_no_twin_finds_its_way_in_from_below_a_minimum():
    rig = heater(sensors__T1__limit={"min": 30, "max": 70}, sensors__T1__answer_within=None)
    assert drive(rig, open_simulator(rig), 300).column("T1")[-1] > 60
