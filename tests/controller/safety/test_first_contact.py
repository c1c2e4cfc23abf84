"""Limits hold before there is a twin, whatever asks for the outputs."""

import itertools
import random
import re

import numpy as np
import pytest
from support.contact import FIVE, Lags, meet, rig_of

from qloop.controller.learning.twin.explore import Explorer
from qloop.controller.safety.first_contact import FirstContact

MAX = {"max": 70}
RELAY = {"levels": [0, 100], "safe": 0}


def at_random(rig):
    dice = random.Random(0)
    return lambda: tuple(dice.choice(it.levels) for it in rig.actuators.values())


@pytest.mark.parametrize("randomly", [False, True])
@pytest.mark.parametrize(
    "plant",
    [{"gains": (6,), "main": 6, "minor": 1}, {"gains": (1.8,), "delay": 30}, {"gains": (3,), "main": 60, "minor": 25}],
    ids=["fast", "dead time", "lagging"],
)
def test_a_strong_device_is_used_and_stays_inside_its_limit(plant, randomly):
    rig, plant = rig_of(limit=MAX), Lags(**plant)
    assert not meet(rig, plant, 250, FirstContact(rig), wish=at_random(rig) if randomly else None)
    assert 45 < max(plant.trace) < 70


@pytest.mark.parametrize("sign", [1, -1])
def test_a_motor_of_either_sign_coasts_to_rest_inside_its_limits(sign):
    rig = rig_of(limit={"min": 20, "max": 80}, actuators={"volts": {"range": [-6, 6], "safe": 0}})
    plant = Lags((sign * 1.5e6,), main=1e6, minor=10, ambient=68)  # full drive crosses the range in eight periods
    assert not meet(rig, plant, 200, FirstContact(rig))
    assert min(plant.trace) > 20 and max(plant.trace) < 80 and np.ptp(plant.trace) > 6


@pytest.mark.parametrize(("at", "words"), [(0, "does not answer"), (50, "T (does not answer|has stopped)")])
@pytest.mark.parametrize("fault", ["off", "frozen"])
def test_a_dead_sensor_ends_in_a_trip_before_harm_is_done(fault, at, words):
    rig, plant = rig_of(limit=MAX), Lags((3,), fault=fault, at=at)
    assert re.search(words, meet(rig, plant, 700, FirstContact(rig)))
    assert max(plant.trace) < 72


@pytest.mark.parametrize("off", [6, 20, 60, 120])
@pytest.mark.parametrize(("start", "at"), [(10, 0), (15, 0), (25, 0), (45, 0), (21, 12)])
def test_the_drift_of_a_probe_in_the_air_earns_nothing_and_is_no_answer(start, at, off):
    rig, plant = rig_of(limit=MAX), Lags((3,), start=start, fault="off", at=at).having(off=off)
    assert meet(rig, plant, 1200, FirstContact(rig), Explorer(rig, 0))
    assert max(plant.trace) < 72


def test_a_twin_of_such_a_drift_earns_nothing_either():
    rig, plant = rig_of(limit=MAX), Lags((3,), start=30, fault="off").having(off=60)
    contact = FirstContact(rig)
    contact.take_up(np.array([[0.1]]))
    assert not meet(rig, plant, 100, contact) and not contact.vouches_for(["T"])
    assert meet(rig, plant, 900, contact) and max(plant.trace) < 72


def test_a_twin_earns_the_drive_for_a_device_that_no_candidate_follows():
    class Sticky(Lags):
        def step(self, outputs):
            super().step((outputs[0] * self.rng.choice([0.0, 2.0]),))

    rig, plant = rig_of(limit=MAX), Sticky(main=10, minor=1)
    contact = FirstContact(rig)
    contact.take_up(np.array([[2.0]]))
    assert not meet(rig, plant, 100, contact, wish=lambda: (50.0,))
    assert np.mean(plant.outputs[50:]) > 25


def test_its_word_earns_drive_only_for_as_long_as_the_reading_moves():
    rig, plant = rig_of(limit=MAX), Lags((3,), fault="off", at=10)
    contact = FirstContact(rig)
    meet(rig, plant, 20, contact)
    meet(rig, plant, 400, contact, wish=lambda: (0.0,))
    contact.take_up(np.array([[0.1]]))
    assert meet(rig, plant, 400, contact) and max(plant.trace) < 72


def test_the_stronger_of_the_twin_and_the_bank_sets_what_a_sensor_owes():
    doses = []
    for peak in (0.1, 5.0):
        rig, plant = rig_of(limit=MAX), Lags(fault="off", at=100)
        contact = FirstContact(rig)
        contact.take_up(np.array([[peak]]))
        meet(rig, plant, 100, contact, wish=lambda: (25.0,))
        meet(rig, plant, 15, contact)
        doses.append(np.sum(plant.outputs[100:]))
    assert doses[1] < doses[0] / 2


def test_its_sign_stands_when_a_load_has_turned_the_bank_round():
    rig, plant = rig_of(limit={"max": 30}), Lags((-0.6,), ambient=60)
    contact = FirstContact(rig)
    meet(rig, plant, 40, contact)
    assert contact.ends[0][1] > 0
    contact.take_up(np.array([[1.0]]))
    meet(rig, plant, 1, contact)
    assert plant.true > 30 and contact.ends == [(0, 0)]


def test_an_answer_of_one_step_of_a_coarse_sensor_earns_more():
    rig, plant = rig_of(limit=MAX), Lags((0.15,), main=20, ambient=21.6).having(steps=0.7)
    assert not meet(rig, plant, 500, FirstContact(rig))
    assert plant.true > 28


def test_a_climb_that_looks_like_a_drift_is_told_from_one_by_a_pause():
    rig, plant = rig_of(limit=MAX), Lags(main=2200, minor=25)
    assert not meet(rig, plant, 700, FirstContact(rig))
    assert np.mean(plant.outputs[-50:]) > 90


@pytest.mark.parametrize("fault", ["off", "frozen"])
def test_it_vouches_for_a_sensor_only_while_that_follows_the_drive(fault):
    rig, plant = rig_of(limit=MAX), Lags(fault=fault, at=100)
    contact, hold = FirstContact(rig), lambda: (25.0 if fault == "frozen" else 100.0,)
    meet(rig, plant, 100, contact, wish=hold)
    assert contact.vouches_for(["T"])
    meet(rig, plant, 20, contact, wish=hold)
    assert not contact.vouches_for(["T"])
    assert contact.vouches_for(["another"])


def test_movement_before_a_reading_froze_earns_nothing():
    rig, plant = rig_of(limit=MAX), Lags((3,), start=45, fault="frozen", at=12)
    assert meet(rig, plant, 400, FirstContact(rig))
    assert np.sum(plant.outputs) / 100 < 15


def test_a_device_that_cools_too_fast_to_show_a_try_is_not_taken_for_dead():
    rig = rig_of(limit={"max": 275}, sensor={"range": [15, 290]})
    plant = Lags((6,), main=245, minor=8)
    assert not meet(rig, plant, 700, FirstContact(rig), wish=lambda: (100.0 if plant.true < 225 else 35.0,))


def test_the_drive_that_holds_a_reading_steady_is_not_made_to_rest():
    rig, plant = rig_of(limit=MAX, actuators={"heat": {"range": [0, 100], "safe": 0}}), Lags()
    assert not meet(rig, plant, 600, FirstContact(rig), wish=lambda: (40 + 10 * (45 - plant.true),))
    assert min(plant.trace[200:]) > 44


def test_a_slow_device_earns_full_drive():
    rig, plant = rig_of(limit=MAX), Lags(main=1000, minor=20)
    assert not meet(rig, plant, 700, FirstContact(rig))
    assert np.mean(plant.outputs[-50:]) > 90


@pytest.mark.parametrize(("answer_within", "trips"), [(None, True), (60.0, False)])
def test_answer_within_buys_a_device_that_needs_it_a_longer_burst(answer_within, trips):
    class Boiler(Lags):
        def step(self, outputs):  # it lights only after 20 periods on end
            self.lit = (getattr(self, "lit", 0) + 1) * (outputs[0] > 0)
            super().step((outputs[0] * (self.lit > 20),))

    rig = rig_of(limit=MAX, sensor={"answer_within": answer_within})
    assert bool(meet(rig, Boiler(), 380, FirstContact(rig))) == trips


def test_past_a_limit_the_signs_are_found_and_only_the_cure_is_left():
    rig = rig_of(limit={"max": 30}, actuators={"heat": FIVE, "cool": FIVE})
    plant, contact = Lags((0.3, -0.3), main=100, ambient=60), FirstContact(rig)
    assert not meet(rig, plant, 200, contact, wish=at_random(rig))
    assert max(plant.trace) < 61.5 and plant.true < 54
    assert contact.ends == [(0, 0), (0, 100)]
    assert contact.allowed == 0b11111


def test_a_least_time_on_is_neither_cut_short_nor_allowed_to_pass_the_limit():
    rig, plant = rig_of(limit=MAX, actuators={"heat": RELAY | {"min_on": 6}}), Lags((1.2,))
    assert not meet(rig, plant, 250, FirstContact(rig))
    spells = [len(list(spell)) for (output,), spell in itertools.groupby(plant.outputs) if output]
    assert min(spells[:-1]) >= 6 and max(plant.trace) < 70


def test_restarts_buy_no_more_drive():
    rig, plant = rig_of(limit=MAX), Lags((3,), fault="off")
    contact = FirstContact(rig)
    trips = [meet(rig, plant, 50, contact) or contact.restart() for _ in range(9)]
    assert trips[-1] and max(plant.trace) < 70
