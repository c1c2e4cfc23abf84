import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from support.rigs import Scripted, heater

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.gym_env import RigEnv
from qloop.drivers.clock import RealClock
from qloop.drivers.errors import DeviceError, InputError, SafetyTrip

RANGE = {"actuators__Q1__levels": None, "actuators__Q1__range": [0, 100]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["heater", "tank", "pendulum", "gym:Taxi-v4", "gym:Blackjack-v1"])
def test_a_simulated_rig_passes_check_env(name):
    with RigEnv(name) as env:
        check_env(env)


def test_a_rig_on_a_serial_line_passes_check_env():
    pytest.importorskip("pty")
    command = [sys.executable, "-m", "qloop", "board", "heater", "--stepped"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board:
        try:
            with RigEnv("heater", port=board.stdout.readline().strip()) as env:
                check_env(env)
        finally:
            board.terminate()


def test_an_agent_that_wants_full_power_is_held_to_the_limit():
    with RigEnv(heater(sensors__T1__limit={"max": 45})) as env:
        env.reset(seed=0, options={"setpoints": {"target": 40}})
        steps = [env.step(4) for _ in range(300)]
    limited = [i for i, (*_, info) in enumerate(steps[:-1]) if info["limited"]]
    assert limited and all(steps[i + 1][4]["applied"] == 0 for i in limited)
    assert steps[limited[0]][4]["action_mask"].tolist() == [1, 0, 0, 0, 0]
    assert max(observation[0] for observation, *_ in steps) < 52
    assert all(reward == pytest.approx(-abs(observation[0] - 40), abs=1e-4) for observation, reward, *_ in steps)


@pytest.mark.parametrize(
    ("script", "action", "error"),
    [([30, 30, DeviceError("gone")], 4, DeviceError), ([30, 30, np.nan], 4, SafetyTrip), ([30], 9, InputError)],
)
def test_any_error_leaves_the_outputs_safe(script, action, error):
    device = Scripted(script)
    env = RigEnv(heater(), device=device)
    env.reset()
    env.step(4)
    assert device.acts[-1] == 100
    with pytest.raises(error):
        env.step(action)
    assert device.acts[-1] == 0
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(4)


@pytest.mark.parametrize(("rig", "script"), [({"episode.steps": 1}, [30]), ({}, [69, 71])])
def test_the_outputs_are_safe_before_step_returns_at_an_end_or_a_limit(rig, script):
    device = Scripted(script)
    env = RigEnv(load_rig(heater(), rig), device=device)
    env.reset()
    env.step(4)
    assert device.acts[-2:] == [100, 0]
    del env
    assert device.closed


def test_a_real_device_is_kept_alive_while_a_step_waits():
    device, beats = Scripted([30], RealClock()), []
    device.keep_alive = lambda: beats.append(1)
    with RigEnv(heater(period=0.8), device=device) as env:
        env.reset()
        env.step(1)
    assert beats and device.closed


@pytest.mark.filterwarnings("ignore:.*normalized space")
def test_a_rig_with_a_range_has_a_box_of_outputs():
    with RigEnv(heater(**RANGE, actuators__Q1__max_step=40)) as env:
        assert env.action_space == spaces.Box(0, 100, (1,), np.float32)
        check_env(env)
        env.reset(seed=0)
        applied = [env.step(action)[4]["applied"].tolist() for action in (np.float32([12.5]), [1e9], 60, [-5])]
        assert applied == [[12.5], [52.5], [60], [20]]
        for action in ([np.nan], [1, 2], "high", None):
            env.reset()
            with pytest.raises(InputError, match="a number for each of Q1"):
                env.step(action)


def test_an_actuator_with_levels_beside_a_range_takes_the_nearest():
    rig = heater(**RANGE, actuators__fan={"levels": [0, 1], "safe": 0})
    with RigEnv(rig, device=Scripted([30])) as env:
        env.reset()
        assert env.step([30.5, 0.7])[4]["applied"].tolist() == [30.5, 1]


@pytest.mark.parametrize(
    ("imports", "name"), [("gymnasium", "qloop.envs:qloop/Rig-v0"), ("gymnasium, qloop", "qloop/Rig-v0")]
)
def test_it_is_registered(imports, name):
    code = f"import {imports}; print(gymnasium.make('{name}', rig='heater', render_mode='ansi').action_space)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("Discrete(5)\n", "")


def test_it_renders_as_text(capsys):
    for mode in ("ansi", "human", None):
        with RigEnv(heater(setpoints__target__value=45), device=Scripted([30]), render_mode=mode) as env:
            env.reset()
            env.step(1)
            line, printed = "T1 = 30 °C, target = 45, Q1 = 25 %", capsys.readouterr().out.splitlines()
            assert (env.render(), printed[1:]) == (line if mode == "ansi" else None, [line] * (mode == "human"))
    with pytest.raises(InputError, match="choose 'ansi' or 'human'"):
        RigEnv("heater", render_mode="rgb_array")
