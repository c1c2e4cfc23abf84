import numpy as np
import pytest
from support.contact import FIVE, Lags, rig_of

from qloop.controller.model.bank import Bank


def follow(plant, outputs, bank=None):
    bank = bank or Bank(rig_of(actuators={f"u{j}": FIVE for j in range(len(plant.gains))}), ["T"])
    for each in outputs:
        plant.step(each)
        bank.add((plant.read(),), each)
    return bank


def pulses(steps, actuators=1, seed=0):
    held = np.random.default_rng(seed).choice([0, 100], (steps // 5, actuators)).repeat(5, axis=0)
    return [(0,) * actuators] * 6 + list(map(tuple, held.tolist()))


@pytest.mark.parametrize("delay", [0, 7, 25])
def test_it_finds_signs_strengths_and_dead_time(delay):
    bank = follow(Lags((0.6, -0.3, 0), delay=delay), pulses(150, 3))
    assert bank.peaks[0] == pytest.approx([1.7, -0.85, 0], abs=0.2)
    assert bank.response_time == pytest.approx(delay + 3, abs=2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("main", [20, 170])
def test_a_device_that_is_settling_by_itself_has_not_answered(main, seed):
    assert not follow(Lags((0,), main, start=60, seed=seed), pulses(120, seed=seed)).signs.any()


def test_the_zigzag_of_a_quick_device_is_not_noise():
    bank = follow(Lags(main=6, minor=0.3), [(100.0 * (t % 3 == 0),) for t in range(100)])
    assert bank.white[0] < 1  # where it moves by 6 in a period


def test_a_tank_that_has_run_empty_leaves_no_false_forecast():
    plant = Lags((0,), main=12, ambient=0, start=70)
    plant.read = lambda: max(Lags.read(plant), 20 + plant.rng.normal(0, 0.04))
    bank = follow(plant, [(25.0 * (t % 8 == 6),) for t in range(60)])
    assert not bank.signs.any() and bank.noise[0] < 0.1


def test_the_outcome_counts_what_is_still_in_flight():
    plant = Lags((2,), main=200, delay=10)
    bank = follow(plant, pulses(100) + [(100,)] * 15)
    start, foreseen = bank.readings[0], bank.outcome(np.zeros(1))[0]
    assert foreseen > start + 2
    assert bank.restrain([100], np.array([-np.inf]), bank.readings + 2) == [0]
    follow(plant, [(0,)] * 40, bank)
    assert foreseen == pytest.approx(max(plant.trace), abs=0.25 * (max(plant.trace) - start))


def test_a_restart_keeps_the_gains_and_not_the_level():
    bank = follow(Lags(), pulses(60))
    bank.restart()
    follow(Lags(start=70, ambient=50), pulses(20, seed=1), bank)
    assert bank.peaks[0, 0] == pytest.approx(1.7, rel=0.25) and bank.noise[0] < 0.5


@pytest.mark.parametrize(("delay", "wait"), [(7, 20), (50, 64)])
def test_an_answer_is_waited_for_twice_as_long_as_it_takes_up_to_a_bound(delay, wait):
    assert follow(Lags(delay=delay), pulses(200)).time_to_answer == pytest.approx(wait, abs=4)
