"""Gymnasium environments as devices."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.finite import learn

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.run import run
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.store.rows import TERMINAL, TRUNCATED
from qloop.drivers.errors import DeviceError, InputError


class Echo(gymnasium.Env):
    """Insists on actions from its own space, and shows observations from the other."""

    def __init__(self, shows, takes, reward=0.0, info=None):
        self.observation_space, self.action_space, self.reward, self.info = shows, takes, reward, info or {}

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), self.reward, False, False, self.info


@pytest.fixture
def echo():
    def register(*arguments, **more):
        gymnasium.register("Echo-v0", lambda: Echo(*arguments, **more))
        return load_rig("gym:Echo-v0", {"learning.method": "online"})

    yield register
    gymnasium.registry.pop("Echo-v0", None)


def log_of(rig, steps, seed=0):
    with open_simulator(rig, seed) as device:
        return learn(rig, device, steps, seed)[1]


def test_the_device_gives_what_the_environment_does():
    log = log_of(load_rig("gym:FrozenLake-v1", {"sim.params.max_episode_steps": 7}), 400, seed=3)
    env = gymnasium.make("FrozenLake-v1", max_episode_steps=7)
    env.reset(seed=3)
    ended = True
    for row in range(len(log)):
        state, reward, terminated, truncated = (
            (env.reset()[0], 0, False, False) if ended else env.step(int(log.outputs[row - 1, 0]))[:4]
        )
        assert (log.readings[row, 0], -log.cost[row]) == (state, reward)
        assert (log.marked(TERMINAL)[row], log.marked(TRUNCATED)[row]) == (terminated, truncated)
        ended = terminated or truncated
    assert log.marked(TERMINAL).any() and log.marked(TRUNCATED).any()


def test_taxi_is_only_ever_given_actions_that_its_mask_allows():
    log, taxi = log_of(load_rig("gym:Taxi-v4"), 500), gymnasium.make("Taxi-v4").unwrapped
    assert all(taxi.action_mask(int(log.readings[i - 1, 0]))[int(log.outputs[i - 1, 0])] for i in log.transitions)


def test_blackjack_is_learned_from_a_tuple(tmp_path):
    run("gym:Blackjack-v1", tmp_path, steps=6000)
    policy = load_policy(tmp_path)
    assert [policy({"state0": hand, "state1": 10, "state2": 0})["action"] for hand in (20, 21)] == [0, 0]
    assert sum(policy({"state0": hand, "state1": 10, "state2": 0})["action"] for hand in (9, 10, 11)) == 3


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (spaces.Discrete(3, start=-1), 1),
        (spaces.MultiDiscrete([2, 3]), 2),
        (spaces.MultiBinary(2), 2),
        (spaces.Box(-np.inf, np.inf, (2,)), 2),
        (spaces.Box(0.1, 0.7, (1, 1)), 1),
        (spaces.Box(1, 4, (2,), np.int32), 2),
        (spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Box(0, 1, (2,)))]), 3),
    ],
    ids=str,
)
def test_any_space_can_be_read_and_driven(echo, space, count):
    rig = echo(space, space)
    assert len(rig.sensors) == len(rig.actuators) == count
    log = log_of(rig, 60)
    assert len(log.transitions) == 60 and len(np.unique(log.outputs, axis=0)) > 1
    for name, sensor in rig.sensors.items():
        assert sensor.ends[0] <= log.column(name).min() <= log.column(name).max() <= sensor.ends[1] < 10


def test_a_mask_of_several_parts(echo):
    mask = (np.array([0, 1], np.int8), np.array([1, 0, 1], np.int8))
    log = log_of(echo(spaces.Discrete(2), spaces.MultiDiscrete([2, 3]), info={"action_mask": mask}), 50)
    assert np.unique(log.outputs[:-1], axis=0).tolist() == [[1, 0], [1, 2]]


def test_a_rig_file_names_the_signals_and_has_its_own_cost(tmp_path):
    (tmp_path / "car.toml").write_text(
        'period = 1.0\ncost = "abs(speed)"\n[sim]\nplant = "gym:MountainCar-v0"\nparams = { max_episode_steps = 20 }\n'
        "[sensors.place]\nrange = [-1.2, 0.6]\n[sensors.speed]\nrange = [-0.07, 0.07]\n"
        '[actuators.push]\nlevels = [0, 2]\nsafe = 0\n[learning]\nmethod = "online"\n'
    )
    log = log_of(load_rig(tmp_path / "car.toml"), 60)
    assert log.marked(TRUNCATED).sum() == 3
    assert np.array_equal(log.cost[log.transitions], np.abs(log.column("speed")[log.transitions]))


def test_a_module_in_the_working_folder_can_register_the_environment(tmp_path, monkeypatch):
    (tmp_path / "my_lakes.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Pond-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv', kwargs={'desc': ['SFG']})"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert run("gym:my_lakes:Pond-v0", steps=20)["steps"] == 20


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("gym:FrozenLak-v1", {}, "did you mean 'FrozenLake-v1'"),
        ("gym:no_such_module:Lake-v0", {}, "no_such_module"),
        ("gym:FrozenLake-v1", {"sim.params.colour": 1}, "colour"),
        ("gym:FrozenLake-v1", {"sensors.state.states": 9}, "states = 16"),
        ("gym:FrozenLake-v1", {"sensors.more.states": 9}, "has 1 and the rig has 2"),
        ("gym:FrozenLake-v1", {"actuators.action.levels": [0, 7]}, "remove the level 7"),
    ],
)
def test_a_wrong_environment_is_explained(source, overrides, message):
    with pytest.raises(InputError, match=message):
        open_simulator(load_rig(source, overrides))


def test_what_a_table_cannot_hold_is_refused(echo):
    with pytest.raises(InputError, match="too large"):
        echo(spaces.Box(0, 255, (96, 96, 3), np.uint8), spaces.Discrete(2))
    gymnasium.registry.pop("Echo-v0")
    with pytest.raises(DeviceError, match="reward of nan"):
        log_of(echo(spaces.Discrete(2), spaces.Discrete(2), reward=np.nan), 5)


def test_a_missing_extra_is_named():
    code = "import sys, qloop; sys.modules['gymnasium'] = None; qloop.load_rig('gym:Taxi-v4')"
    assert "qloop[gym]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_box_is_a_range_but_a_run_with_levels_is_continued_with_them(tmp_path):
    rig = load_rig("gym:Pendulum-v1", {"learning.method": "online"})
    assert rig.actuators["action"].range == (-2, 2)
    stored = load_rig(rig, {"actuators.action": {"levels": [-2, 0, 2], "safe": 0}})
    run(stored, tmp_path, steps=20)
    assert run(rig, tmp_path, steps=20)["steps"] == 40
    assert load_policy(tmp_path).rig.actuators["action"].levels == (-2, 0, 2)
