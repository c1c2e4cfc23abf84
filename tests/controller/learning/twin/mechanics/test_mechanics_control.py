"""Planning, exploring and controlling, on mechanisms."""

from dataclasses import replace

import numpy as np
import pytest
from support.mechanisms import ANGLE, log_of, rig_for, upright

import qloop
from qloop.controller.learning.twin.learner import TwinLearner
from qloop.controller.learning.twin.mechanics.explore import MechanismExplorer
from qloop.controller.learning.twin.mechanics.fit import fit
from qloop.controller.learning.twin.mechanics.journey import Journeys
from qloop.controller.learning.twin.mechanics.reach import with_table
from qloop.controller.learning.twin.mechanics.table import solve, still_fits
from qloop.controller.learning.twin.plan import plan
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.rig.load import load_rig
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import LIMITED, TERMINAL
from qloop.drivers.errors import InputError


def planned(rig, steps=150):
    log = log_of(rig, steps)
    return log, plan(log, np.repeat(log.setpoints[-1:], 1000, axis=0), None, None, None).function


def played(rig, function, steps=300, **keys):
    rig = load_rig(rig, {"episode": None} | keys)
    return log_of(rig, steps, agent_of(rig, function), seed=9)


@pytest.fixture(scope="module")
def rod():
    return planned(rig_for("Rod"))


def test_a_table_swings_up_what_the_regulator_alone_does_worse(rod):
    log, function = rod
    stored = QFunction.from_arrays(function.to_arrays())
    both, alone = played(log.rig, stored), played(log.rig, replace(function, value=None))
    assert upright(both)
    assert both.cost.sum() < 0.95 * alone.cost.sum()
    assert np.abs(both.column("angle")[-50:]).max() < 0.02


def test_the_table_alone_gives_outputs_between_the_levels_of_a_range(rod):
    log, function = rod
    outputs = played(log.rig, replace(function, value=replace(function.value, handover=-np.inf))).outputs
    assert np.abs(outputs).max() == 1
    assert len(np.unique(outputs)) > 10


def test_a_table_is_solved_again_only_if_the_twin_has_changed(rod):
    log, function = rod
    journeys = Journeys(log, replace(function, value=None))
    assert with_table(journeys, function).value.values is function.value.values
    assert not still_fits(journeys, replace(function, twin=fit(log_of(rig_for("Rod", length=0.15), 150))))


def test_a_coarse_table_is_read_further_ahead():
    log = log_of(load_rig("gym:Acrobot-v1"), 300)
    done = "-state0 - state0 * state2 + state1 * state3 > 1"
    for _ in range(2):  # the second twin has seen it swing high
        twin = replace(fit(log), cost=f"0.0 if {done} else 1.0", done=done)
        function = plan(log[:1], np.zeros((1, 0)), twin, None, None).function
        log = log_of(log.rig, 600, agent_of(log.rig, function))
    far, near = (
        log_of(log.rig, 4000, agent_of(log.rig, it)).marked(TERMINAL).sum()
        for it in (function, replace(function, value=replace(function.value, hold=1)))
    )
    assert far > 1.05 * near


def test_there_is_no_table_where_the_regulator_goes_straight_there_and_a_load_leaves_no_error():
    rig = rig_for("Disc", {"setpoints": {"aim": {"value": 1.0}}})
    _, function = planned(rig)
    assert function.value is None
    assert np.abs(played(rig, function, **{"sim.params.load": 0.2}).column("angle")[-50:] - 1).max() < 0.01


def test_a_table_follows_its_setpoint():
    keys = {"cost": "1 - cos(angle - aim)", "setpoints": {"aim": {"range": [-0.3, 0.3]}}}
    log, function = planned(rig_for("Rod", keys))
    table = solve(Journeys(log, replace(function, value=None)))
    function = replace(function, value=replace(table, handover=-np.inf))
    for aim in (-0.25, 0.25):
        angles = played(log.rig, function, **{"setpoints.aim.value": aim}).column("angle")
        assert angles[-50:].mean() == pytest.approx(aim, abs=0.08)


def test_a_table_keeps_within_limits_that_its_cost_ignores():
    free = load_rig("cartpole", {"cost": "1 - cos(angle)", "sensors.x.limit": None})
    log, function = planned(free, 300)
    function = replace(function, regulator=replace(function.regulator, rest=(0.0, *function.regulator.rest[1:])))
    limited = load_rig(free, {"sensors.x.limit": {"min": -0.2, "max": 0.2}})
    furthest = []
    for rig in (free, limited):
        journeys = Journeys(replace(log, rig=rig), function)
        furthest.append(np.abs(journeys.play_with(solve(journeys)).path[:, 0]).max())
    assert furthest[1] < 0.2 < furthest[0]


class Exploring(Agent):
    """The explorer, with a fixed twin and policy."""

    def __init__(self, rig, twin=None, policy=None):
        self.explorer, self.twin, self.policy = MechanismExplorer(rig, 0), twin, policy

    def choose(self, values, allowed):
        return self.explorer.choose(values, allowed, self.policy and (lambda: self.policy(values)), self.twin)


def test_shakes_grow_to_full_drive_on_a_long_track_and_stay_gentle_on_a_short_one():
    for end, full in ((0.45, True), (0.04, False)):
        rig = load_rig("cartpole", {"sensors.x.limit": {"min": -end, "max": end}})
        log = log_of(rig, 120, Exploring(rig))
        assert np.abs(log.outputs[:8]).max() < 2
        assert (np.abs(log.outputs).max() == 12) == full
        assert np.abs(log.column("x")).max() < end


def test_a_ball_that_random_currents_would_leave_on_its_post_is_prised_off():
    rig = rig_for("Magnet", {"actuators": {"u": {"range": [0, 1.9], "safe": 0}}})
    assert log_of(rig, 100, Exploring(rig)).column("gap").min() < 12.4


def test_random_outputs_leave_room_to_brake():
    rig = load_rig("cartpole", {"sensors.x.limit": {"min": -0.2, "max": 0.2}})
    twin = fit(log_of(load_rig(rig, {"sensors.x.limit": None}), 200))
    log = log_of(rig, 240, Exploring(rig, twin, lambda values: (float(np.clip(-100 * values[0], -12, 12)),)))
    assert np.abs(log.outputs).max() > 6
    assert not log.marked(LIMITED).any()


def test_a_prize_that_chance_would_miss_is_found_by_pumping_and_then_won():
    rig = load_rig("gym:MountainCarContinuous-v0")
    learner = TwinLearner(rig, 2)
    assert log_of(rig, 400, learner, seed=2).marked(TERMINAL).any()
    assert log_of(rig, 300, agent_of(rig, learner.freeze())).cost.sum() < -80


def test_four_joints_are_refused_at_once(tmp_path):
    rig = rig_for("Rod", {"sensors": dict.fromkeys(("angle", "b", "c", "d"), ANGLE)})
    with pytest.raises(InputError, match=r"4 joints \(angle, b, c, d\), and a mechanism may have 2, since"):
        qloop.run(rig, tmp_path, sim=True, steps=10)


@pytest.mark.long
def test_the_cart_pole_is_balancing_within_nine_seconds_and_never_meets_a_limit(tmp_path):
    status = qloop.run("cartpole", tmp_path, sim=True, steps=450)
    with RunReader(tmp_path) as reader:
        log = reader.log()
    assert upright(log)
    assert not log.marked(LIMITED).any()
    assert status["phase"] == "learned"


@pytest.mark.long
@pytest.mark.parametrize("plant", ["Furuta", "Wheel"])
def test_other_mechanisms_swing_up(plant):
    rig = rig_for(plant)
    learner = TwinLearner(rig, 0)
    log_of(rig, 450, learner)
    assert upright(played(rig, learner.freeze(), 400))
