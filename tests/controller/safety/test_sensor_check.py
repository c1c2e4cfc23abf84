import math
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from support.faulty import Bench, Block, block_rig, block_twin

from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.rig.actions import Actions
from qloop.controller.safety import tick
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.recall import Testimony as Witnessed

RELAY = {"actuators__Q1__levels": [0, 100]}
COOLER = {"actuators__cool": {"levels": [0, 50, 100], "safe": 0}}
FAULTS = [
    {"fault": "off"},
    {"fault": "off", "cooling": 0.005},
    *({"fault": it} for it in ("frozen", "wild", 44.8, 45.2)),
]


def settled(block=None, rig=None, **twin):
    bench = Bench(block or Block(), rig, **twin)
    assert bench.run(300) is None
    bench.gate.news.clear()
    return bench


@pytest.mark.parametrize(
    "keys", [{}, RELAY, COOLER, {"actuators__Q1__min_on": 15}], ids=["levels", "relay", "two", "dwell"]
)
@pytest.mark.parametrize("gain", [1.5, 2.5])
@pytest.mark.parametrize("fault", FAULTS, ids=str)
def test_a_sensor_that_lies_trips_and_the_limit_holds(fault, gain, keys):
    bench = settled(rig=block_rig(**keys), gain=gain)
    vars(bench.block).update(fault)
    assert "T1" in (bench.run(700) or "")
    assert bench.block.hottest < 70


@pytest.mark.parametrize("keys", [{}, RELAY, COOLER], ids=["levels", "relay", "two"])
@pytest.mark.parametrize("twin", [{"gain": 1.4}, {"gain": 2.8}, {"element": 0.15}, {"element": 0.6}], ids=str)
def test_a_load_is_tested_and_accepted_even_by_a_poor_twin(twin, keys):
    bench = settled(rig=block_rig(**keys), **twin)
    bench.block.leak = 3.0
    course = [bench.run(1) or bench.block.true for _ in range(400)]
    assert not bench.gate.trip
    assert 1 <= bench.tests <= 5
    assert np.mean(course[200:]) == pytest.approx(45, abs=4)  # any one moment may fall in a pulse


@pytest.mark.parametrize(("facts", "trips"), [({}, True), ({"rows": 50}, False), ({"stirred": 50}, False)])
def test_a_weak_answer_fails_unless_the_twin_has_seen_few_pulses(facts, trips):
    bench = Bench(Block(gain=0.6), gain=2.0, **facts)
    assert bool(bench.run(600)) == trips
    assert bench.tests


def test_a_twin_that_has_seen_few_pulses_excuses_silence_for_one_round_only():
    bench = Bench(Block(noise=1.0), block_rig(sensors__T1__limit={"max": 55}), rows=50, noise=1.0)
    assert bench.run(300) is None
    bench.block.fault = "off"
    assert "does not answer" in bench.run(1000)


@pytest.mark.parametrize(("rows", "trips"), [(1000, True), (50, False)])
def test_it_may_have_the_timing_of_an_answer_wrong(rows, trips):
    bench = Bench(Block(gain=1.0), gain=-1.4, rows=rows)
    assert bool(bench.run(600)) == trips
    assert bench.tests


def test_a_weak_answer_will_do_if_the_reading_is_nearer_to_the_limit_than_the_estimate():
    bench = Bench(Block(gain=0.6), gain=2.0)
    bench.wish, bench.block.air = (0.0,), 55.0
    assert bench.run(600) is None
    assert bench.tests


def test_the_gate_says_when_it_brakes():
    bench = Bench(Block())
    bench.wish, braked = (100.0,), []
    for _ in range(30):
        bench.run(1)
        braked.append(bool(bench.gate.found & tick.BRAKED))
    assert braked.index(True) == [outputs == (100.0,) for outputs in bench.applied].index(False)


@pytest.mark.parametrize("rows", [100, 1000])
@pytest.mark.parametrize("gain", [1.8, 2.2])
@pytest.mark.parametrize("periods", [30, 60, 120, 300])
def test_a_probe_that_slips_away_is_not_cleared_by_the_answers_that_it_still_gives(periods, gain, rows):
    bench = settled(gain=gain, rows=rows)
    bench.block.slipping = 1 / periods
    assert bench.run(1000)
    assert bench.block.hottest < 70


def test_nor_by_one_answer_that_noise_makes_look_full():
    for seed in range(20):
        bench = settled(gain=1.8)
        bench.block.slipping, bench.block.rng = 1 / 120, np.random.default_rng(seed)
        assert bench.run(1000)
        assert bench.block.hottest < 70


@pytest.mark.parametrize("cooling", [0.2, 0.02])
def test_a_probe_that_comes_off_at_any_moment_of_a_test_is_not_cleared_by_it(cooling):
    for moment in range(5, 95):
        bench = Bench(Block(cooling=cooling))
        bench.run(100)
        bench.block.load = -20.0
        bench.run(moment)
        bench.block.fault = "off"
        assert bench.run(900)
        assert bench.block.hottest < 62  # two thirds of the way from the target to the limit


def test_a_reading_that_is_livelier_than_its_twin_passes_even_if_the_twin_has_the_sign_wrong():
    bench = Bench(Block(), gain=-0.5, rows=50)
    assert bench.run(300) is None
    assert any("it answers" in message for _, message in bench.gate.news)


def test_the_limit_allows_for_a_load_that_pushes_towards_it():
    bench = Bench(Block())
    bench.wish, bench.block.air = (0.0,), 62.0
    bench.run(15)
    bench.wish = (100.0,)
    assert bench.run(100) is None
    assert bench.block.hottest < 70.5


def test_a_reading_that_full_pulses_never_stir_gets_no_second_round():
    bench = settled()
    bench.wish, bench.block.fault, bench.gate._witness.pulses["size"] = (0.0,), "frozen", 100.0
    assert bench.run(300)
    assert max(len(list(run)) for (on,), run in groupby(bench.applied[300:]) if on) <= 4


def test_a_frozen_reading_trips_in_the_end_even_if_a_limit_bars_the_pulses():
    bench = Bench(Block(gain=1.0), block_rig(actuators__Q1__safe=25, sensors__T1__limit={"max": 46.5}), gain=1.0)
    bench.wish = (25.0,)
    assert bench.run(400) is None
    bench.block.fault = 44.5
    assert "does not answer" in bench.run(600)


def test_pulses_that_were_once_barred_are_tried_again():
    bench = Bench(Block(), block_rig(actuators__Q1={"range": [0, 100], "safe": 0}), rows=50)
    bench.wish = (0.5,)
    assert bench.run(300) is None
    bench.block.fault = "frozen"
    while bench.gate._witness.test["sensor"] < 0:
        bench.run(1)
    bench.gate._witness.test["cornered"] = True  # as if first contact had held the drive back
    assert "does not answer" in bench.run(1000)


def test_with_no_limit_to_keep_a_weak_answer_will_do():
    bench = settled(rig=block_rig(sensors__T1__limit=None), gain=2.8)
    bench.block.leak = 3.0
    assert bench.run(1000) is None
    assert 1 <= bench.tests <= 2


def test_a_young_twin_that_is_far_too_weak_still_has_a_dead_sensor_tested():
    bench = Bench(Block(gain=1.0, fault="off"), gain=0.1, rows=50)
    assert "does not answer" in bench.run(1000)


def test_but_not_one_that_outruns_it():
    bench = Bench(Block(), gain=0.1, rows=50)
    bench.wish = (5.0,)
    assert bench.run(200) is None
    assert not bench.tests


def test_a_twin_that_could_hardly_move_the_reading_does_not_replace_first_contact():
    gate = Bench(Block(), gain=0.004).gate
    gate.ration()
    gate.end_contact()
    assert gate.contact


def test_a_device_that_agrees_with_its_twin_is_left_alone():
    bench = settled()
    assert bench.run(5000) is None
    assert not bench.gate.news


def test_a_quiet_sensor_is_nudged_ever_more_rarely():
    bench = Bench(Block(noise=0.0))
    bench.wish = (12.0,)
    assert bench.run(5000) is None
    assert 0 < sum(outputs != bench.wish for outputs in bench.applied) < 30
    assert not bench.gate.news


def test_the_limit_allows_for_heat_that_is_on_its_way():
    bench = Bench(Block(gain=6.0), gain=5.0)
    bench.wish = (100.0,)
    assert bench.run(500) is None
    assert 62 < bench.block.hottest < 70.5


def test_warmth_that_was_seen_is_not_forgotten_when_the_probe_falls():
    bench = Bench(Block())
    bench.wish, bench.block.air = (12.0,), 36.0
    bench.run(300)
    bench.wish, bench.block.fault = (100.0,), "frozen"
    bench.block.shown -= 6
    assert bench.run(700)
    assert bench.block.hottest < 70


def test_pulses_never_switch_on_what_a_person_has_left_off():
    bench = settled()
    bench.gate.manual, bench.wish, bench.block.fault = True, (0.0,), "frozen"
    bench.run(500)
    assert bench.tests == 1
    assert set(bench.applied[300:]) == {(0.0,)}


def test_clearing_a_trip_does_not_clear_the_sensor():
    bench = settled()
    bench.block.fault = "off"
    for _ in range(5):
        assert "does not answer" in bench.run(300)
        bench.gate.clear()
    assert bench.block.hottest < 70
    bench.block.fault = None
    assert bench.run(400) is None
    assert "it answers" in bench.gate.news[-1][1]


@pytest.mark.parametrize(("air", "allowed"), [(80.0, {(0, 0), (0, 50), (0, 100)}), (17.0, {(25, 0), (100, 0)})])
def test_past_a_limit_only_what_pushes_back_is_allowed(air, allowed):
    rig = block_rig(sensors__T1__limit={"min": 20, "max": 70}, **COOLER)
    gate, actions = Bench(Block(), rig, gain=0.5, air=air).gate, Actions(rig)
    gate.inspect((air,), (45.0,))
    found = {outputs for action, outputs in enumerate(actions.values) if gate.allowed >> action & 1}
    assert gate.limited
    assert allowed <= found
    assert not any(outputs[air < 45] for outputs in found)


def test_a_cure_that_is_slow_is_not_switched_off():
    bench = Bench(Block(gain=0.1, air=5.0), block_rig(sensors__T1__limit={"min": 20}), gain=0.1, air=5.0)
    assert bench.run(1000) is None
    assert bench.gate.limited
    assert bench.block.true > 14


def test_a_cure_that_carries_the_reading_far_out_of_its_range_is_switched_off():
    bench = Bench(Block(gain=-1.0, leak=0.0), block_rig(sensors__T1__limit={"min": 20}), gain=0.1, rows=50)
    assert "past its min" in bench.run(1000)
    assert bench.block.coldest > -40


def test_the_steps_of_a_measured_input_are_believed():
    rig = block_rig(sensors__fan={"range": [0, 100], "limit": {"max": 101}})
    gate = Gate(rig, Actions(rig))
    gate.trust(Witnessed(rig, block_twin(rig)))
    assert all(gate.inspect((21.0, fan), (45.0,)) for fan in [0.0] * 20 + [100.0] * 5)


def test_a_device_that_would_fall_over_is_checked_only_for_a_frozen_reading():
    rig = block_rig()
    falling = State("_x", "T1", "_x + 0.1 * (_x - 45) + 0.02 * (Q1 - 50)", 70, 1, 0.05)
    twin = Twin("lags", ("T1",), ("Q1",), (falling,), {"T1": Reading("_x", 0.05)})
    gate, rng, x = Gate(rig, Actions(rig)), np.random.default_rng(0), 45.0
    gate.trust(Witnessed(rig, twin))
    for t in range(800):
        if t < 500:
            reading = x + rng.normal(0, 0.05)
            assert not gate.trip
            assert not gate.news
        gate.inspect((reading,), (45.0,))
        x += 0.1 * (x - 45) + 0.02 * (gate.admit((50 - 25 * (reading - 45),))[0] - 50) + rng.normal(0, 0.05)
    assert "does not answer" in gate.trip


def thermostat(rig):
    q = np.ones((2, 5))
    q[0, 1] = q[1, 0] = 0
    return Policy(
        rig, QFunction(Filters(), (Table((Axis("T1", "T1", np.array([45.0])),), ("Q1",), q),), block_twin(rig))
    )


@pytest.mark.parametrize("fault", ["off", "frozen", 44.0, -127.0, math.nan])
def test_a_frozen_policy_is_safe_and_says_why_until_the_sensor_answers_again(fault):
    policy, block = thermostat(block_rig()), Block()

    def run(steps):
        for _ in range(steps):
            block.step(outputs := policy(block.read()))
            assert not (policy.fault and outputs["Q1"])
            yield policy.fault

    assert not any(run(200))
    block.fault = fault
    assert "T1" in next(filter(None, run(200)))
    assert all(run(20))
    block.fault = None
    assert not any(list(run(300))[-200:])
    assert block.true == pytest.approx(45, abs=3)
    assert block.hottest < 70


def test_a_policy_with_no_twin_still_says_why_it_is_safe():
    checked = thermostat(block_rig())
    policy = Policy(checked.rig, replace(checked.function, twin=None))
    policy({"T1": 72})
    assert policy.fault == "past a limit: T1 read 72"
    policy({"T1": 60, "target": math.nan})
    assert "target" in policy.fault
