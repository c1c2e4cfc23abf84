"""Learning the cost and the end of a task that the device sets."""

import math
from dataclasses import replace

import numpy as np
import pytest
from support.mechanisms import log_of

from qloop.controller.learning.twin.mechanics.fit import fit
from qloop.controller.learning.twin.mechanics.task import with_task
from qloop.controller.rig.expression import Expression
from qloop.controller.rig.load import load_rig
from qloop.controller.store.rows import TERMINAL, Log


def value(twin, text, **values):
    names = (*twin.sensors, *twin.actuators)
    return Expression(text).vectorised(names)([values.get(name, 0.0) for name in names])


def test_a_cost_is_learned_and_stays_within_those_seen():
    log = log_of(load_rig("gym:Pendulum-v1"), 400)
    twin = with_task(fit(log), log, None)
    assert value(twin, twin.cost, state0=math.cos(2), state1=math.sin(2)) == pytest.approx(4, abs=0.1)
    anywhere = dict(zip(twin.sensors, np.random.default_rng(0).normal(0, 20, (3, 1000)), strict=True))
    costs, seen = value(twin, twin.cost, **anywhere), log.cost[log.transitions]
    assert seen.min() <= costs.min() < costs.max() <= seen.max()
    assert with_task(twin, log, twin) is twin


def test_a_cost_leads_on_past_the_best_that_has_been_seen():
    log = log_of(load_rig("gym:Pendulum-v1"), 400)
    twin, least = with_task(fit(log), log, None), log.cost[log.transitions].min()
    angles = math.sqrt(least) - np.array([0.09, 0.06, 0.03])  # nearer the top than it has ever been
    costs = value(twin, twin.cost, state0=np.cos(angles), state1=np.sin(angles))
    assert least <= costs[0] < costs[1] < costs[2]


def test_endings_at_thresholds_are_learned_and_lasting_favours_the_middle():
    log = log_of(load_rig("gym:CartPole-v1"), 400)
    twin = with_task(fit(log), log, None)
    assert [value(twin, twin.done, state2=angle) for angle in (-0.22, -0.2, 0.2, 0.22)] == [1, 0, 0, 1]
    assert -1 == value(twin, twin.cost) < value(twin, twin.cost, state0=1.0) < 0


def test_an_ending_on_two_angles_is_learned_when_it_is_first_met():
    log = log_of(load_rig("gym:Acrobot-v1"), 400)
    twin = with_task(fit(log[:60]), log, None)
    assert (twin.cost, twin.done) == ("1.0", None)
    first, second = np.random.default_rng(0).uniform(-math.pi, math.pi, (2, len(log)))
    ended, data = -np.cos(first) - np.cos(first + second) > 1, log.data.copy()
    data[:, 1] += TERMINAL * ended
    data[:, 4:8] = np.column_stack([np.cos(first), np.sin(first), np.cos(second), np.sin(second)])
    twin = with_task(replace(twin), Log(log.rig, data), twin)
    assert value(twin, twin.done, state0=-1.0, state2=1.0)
    assert not value(twin, twin.done, state0=-1.0, state2=-1.0)
    assert np.mean(value(twin, twin.done, **dict(zip(twin.sensors, data[:, 4:].T, strict=False))) == ended) > 0.98
