"""The shell round the twins: swapping, checking, falling back and rolling back."""

import os
import signal

import numpy as np
import psutil
import pytest
from support.contract import eventually

from qloop.controller.learning.twin.family import Plan
from qloop.controller.learning.twin.learner import TwinLearner
from qloop.controller.learning.twin.solve import Transitions
from qloop.controller.policy.frozen import load_policy
from qloop.controller.policy.qfunction import Axis, Filters, QFunction, Table
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.run import run
from qloop.controller.store.recorder import Recorder
from qloop.sim.device import SimDevice


def test_sweeps_reach_the_fixed_point_worked_out_on_paper():
    # From 1, action 0 stays at a cost of 1, and action 1 goes halfway to the free state 0 at a cost of 1.2.
    transitions = Transitions([Axis("x", "x", np.array([0.0, 1.0]), True)], np.array([[[0], [0]], [[1], [0.5]]]))
    q = transitions.solve(np.array([[0, 0], [1, 1.2]]), 0.5, tolerance=1e-12)
    assert q == pytest.approx(np.array([[0, 0], [1.8, 1.6]]))


def test_the_pendulum_is_swung_up_after_three_episodes(tmp_path):
    rig = load_rig("pendulum")
    run(rig, tmp_path, steps=400, sim=True)
    assert run(rig, tmp_path, steps=200, sim=True)["learner"]["policy"] == "twin"
    policy, device = load_policy(tmp_path), open_simulator(rig, 9)
    device.plant.angle = 3.0
    for tick in range(1, 200):
        device.act(policy(device.observe()))
        device.clock.sleep_until(tick * rig.period)
    assert abs(device.observe()["angle"]) < 0.2


class Scrambled:
    """Each action throws the reading to a place that no smooth model predicts."""

    def reset(self, rng):
        self.rng, self.x = rng, 0
        self.moves = np.random.default_rng(3).integers(10, size=(10, 3))

    def step(self, outputs, dt):
        self.x = self.moves[self.x, int(outputs["u"])]

    def read(self):
        return {"x": self.x + 0.5}


class Dial(Scrambled):
    """A count that wraps round. While it rests, a smooth twin fits every reading."""

    def step(self, outputs, dt):
        self.x = (self.x + (0, 1, 3)[int(outputs["u"])]) % 10


@pytest.mark.parametrize("plant", [Scrambled, pytest.param(Dial, marks=pytest.mark.long)])
def test_measured_transitions_win_where_the_twin_is_wrong(tmp_path, plant):
    table = {
        "period": 1,
        "cost": "abs(x - 7.5)",
        "sensors": {"x": {"range": [0, 10], "max_jump": 10}},
        "actuators": {"u": {"levels": [0, 1, 2], "safe": 0}},
    }
    rig = Rig.model_validate(table)
    result = run(rig, tmp_path, steps=6000, device=SimDevice(rig.spec, plant()))
    assert result["learner"]["policy"] == "measured"
    assert any("Measured transitions win" in note for note in result["learner"]["notes"])


def constant(q):
    return QFunction(Filters(), (Table((Axis("T1", "T1", np.array([45.0])),), ("Q1",), np.array(q, float)),))


def test_a_table_that_does_worse_is_rolled_back(mocker):
    thermostat, broken = constant([[1, 1, 1, 0, 1], [0, 1, 1, 1, 1]]), constant([[0, 1, 1, 1, 1]] * 2)

    def plan(rig, seed, log, steps, fresh, previous, prior):
        function = thermostat if steps < 1500 else broken
        return Plan({}, function), previous is None or previous.function is not function

    mocker.patch("qloop.controller.learning.twin.learner._plan", plan)
    rig = load_rig("heater", {"setpoints.target.value": 45})
    learner, recorder = TwinLearner(rig, 0), Recorder(rig)
    learner.family.explore = lambda values, allowed, steps, plan, greedy, best: best
    learner.family.interval = lambda steps: 50
    Loop(rig, open_simulator(rig), recorder).run(learner, 2400)
    cost = recorder.log().cost
    assert cost[1500:1800].max() > 5
    assert cost[-400:].mean() < 1
    assert learner.describe()["rollbacks"] == 1
    assert learner.freeze() is thermostat


def test_a_planner_that_dies_is_replaced_and_the_loop_goes_on():
    rig, said, before = load_rig("pendulum"), [], set(psutil.Process().children())
    learner = TwinLearner(rig, 0)
    learner.announce = lambda kind, message: said.append(kind)
    loop = Loop(rig, open_simulator(rig), Recorder(rig))

    def workers():
        return [it for it in set(psutil.Process().children()) - before if "popen_loky" in " ".join(it.cmdline())]

    try:
        learner.prepare(realtime=True)
        assert eventually(workers)
        os.kill(workers()[0].pid, signal.SIGKILL)
        assert eventually(lambda: loop.run(learner, 1) or learner.plan, 120)
    finally:
        learner.close()
    assert said == ["planner"]
    assert not workers()
