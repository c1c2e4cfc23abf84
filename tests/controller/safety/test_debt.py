"""A debt on its own: the readings and what the bank believes are scripted."""

from types import SimpleNamespace

import numpy as np
import pytest

from qloop.controller.safety.debt import Debt


class Account:
    """A limit of 70, and a device to which a period of full drive adds 1. It is driven whenever the debt allows."""

    def __init__(self, drift=0.0, seconded=False):
        self.bank = SimpleNamespace(drives=[None], still=[0], spans=[100], white=[0.1], time_to_answer=8)
        self.bank.outcome, self.bank.drift = lambda efforts: self.bank.readings, lambda: [drift]
        self.debt, self.seconded, self.effort, self.doses = Debt(self.bank, 0, 1, 70.0), seconded, 0.0, []

    def show(self, readings, effort=1.0, peak=1.0):
        """Returns the dose given meanwhile."""
        for reading in readings:
            self.bank.readings = [reading]
            resting = self.debt.account(np.array([self.effort]), np.array([peak]), self.seconded)[0] > 0
            self.effort = 0.0 if resting else effort
            self.doses.append(self.effort)
        return sum(self.doses[-len(readings) :])


@pytest.mark.parametrize(("seconded", "dose"), [(False, 30), (True, 45)])
def test_a_dead_sensor_gets_half_the_room_and_then_tries_which_grow_if_a_twin_is_watching(seconded, dose):
    account = Account(seconded=seconded)
    assert account.show([40.0] * 400) == dose
    assert account.debt.defaulted


def test_the_extremes_of_noise_pay_nothing():
    account = Account()
    account.show([40.0] * 50 + [39.6, 40.0, 40.4] + [40.0] * 5)
    assert account.debt.overdue


@pytest.mark.parametrize(("slope", "believed"), [(0.0, False), (-0.1, False), (0.1, True)])
def test_news_that_the_sign_is_the_other_way_needs_a_rise_since_a_probe_that_is_off_falls(slope, believed):
    account = Account()
    account.show([40.0] * 5, effort=0.0)
    assert (account.show(40 + slope * np.arange(60), peak=-1.0) > 50) == believed


def test_news_that_the_drive_does_push_this_way_counts_at_once():
    account = Account()
    account.show([40.0] * 5, peak=-1.0)
    assert account.show([40.0] * 400) < 35


def test_it_is_forgiven_no_more_than_the_drive_on_which_it_rose():
    account = Account(drift=-5.0)
    account.show(np.linspace(30, 40, 100), effort=0.1)
    assert account.show([40.0] * 400) < 45


def test_a_fall_that_a_try_only_slows_pays_when_it_gathers_speed_again():
    account, level = Account(), 40.0
    for _ in range(600):
        level += account.effort - 1.0
        account.show([level])
        assert not account.debt.defaulted


@pytest.mark.parametrize(("later", "dose"), [(6.0, 3), (1.0, 15)])
def test_a_rise_that_was_a_wild_guess_is_not_kept(later, dose):
    account = Account()
    account.show([40.0] * 5, effort=0.0, peak=10.0)
    assert account.show([40.0] * 400, peak=later) == pytest.approx(dose, abs=3)


def test_no_more_is_on_its_way_than_has_been_given():
    account = Account()
    account.bank.outcome = lambda efforts: [500.0]
    assert account.show([40.0] * 400) == 30


@pytest.mark.parametrize(("then", "now", "pays"), [(3.0, 0.1, True), (0.3, 0.2, False), (0.1, 0.3, False)])
def test_a_rise_must_clear_the_noise_then_and_now_unless_the_first_was_far_too_high(then, now, pays):
    account = Account()
    account.bank.white = [then]
    account.show([40.0] * 40)
    account.bank.white = [now]
    account.show([41.8])
    assert account.debt.overdue != pays
