"""The twin on mechanisms: swing-ups from encoders alone, one in real time, and Gymnasium's classic tasks.

Pendulum-v1's yardstick is value iteration on its true dynamics, with the same starts.
"""

import argparse
import functools
import resource
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import served
from scipy.ndimage import map_coordinates

import qloop
from qloop.controller.runtime.devices import plant_of
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import LIMITED

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.mechanisms import rig_for

STARTS = 50  # of a Gymnasium task
TRIALS, TRIAL_STEPS = 5, 400  # of a swing-up


def learned(rig, steps, seed):
    """The frozen policy, the seconds of CPU that learning took, and the steps that it spent past a limit."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        qloop.run(rig, folder, steps=steps, seed=seed, sim=True)
        with RunReader(folder) as reader:
            limited = reader.log().marked(LIMITED).sum()
        return qloop.load_policy(folder), time.process_time() - began, limited


def swing_up(policy, start):
    """The mean cost, and whether the last second was spent within 0.3 rad of the top."""
    rig, costs, angles = policy.rig, [], []
    plant, cost = plant_of(rig), rig.cost_expression.function(list(rig.sensors))
    plant.reset(np.random.default_rng(start))
    policy.reset()
    for _ in range(TRIAL_STEPS):
        plant.step(policy(plant.read()), rig.period)
        costs.append(cost([plant.read()[name] for name in rig.sensors]))
        angles.append(abs(plant.read()["angle"]))
    return np.mean(costs), max(angles[-50:]) < 0.3


def encoders(name, seeds, steps):
    rig, rows = qloop.load_rig(name) if name == "cartpole" else rig_for(name), []
    for seed in seeds:
        policy, seconds, limited = learned(rig, steps, seed)
        rows.append((*np.mean([swing_up(policy, 100 + start) for start in range(TRIALS)], axis=0), seconds, limited))
    costs, upright, seconds, limited = np.transpose(rows)
    print(
        f"{name}, {steps} steps: upright in {upright.mean():.0%} of trials; median cost {np.median(costs):.3f}, worst "
        f"{costs.max():.3f}; {limited.sum():.0f} steps past a limit; {np.median(seconds):.0f} s of CPU",
        flush=True,
    )


def real_time(seeds, steps):
    """`qloop run` against `qloop board`, over a pty."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder, served.qloop("board", "cartpole") as board:
            port, began = served.first_line(board), time.time()
            options = "--port", port, "--steps", steps, "--seed", seed, "--out", folder
            with served.qloop("run", "cartpole", *options) as run:
                run.wait()
            with RunReader(folder) as reader:
                log, missed = reader.log(), reader.facts["overruns"]
        fallen = np.flatnonzero(np.abs(log.column("angle")) > 0.3)[-1]
        when = "never" if fallen > len(log) - 100 else f"from {log.wall[fallen] - began:.1f} s after the command"
        largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
        print(f"cartpole over a pty: balancing {when}; {missed} ticks missed; largest process {largest:.0f} MB")


def mean_return(env, decide, begin=lambda: None):
    total = 0.0
    for start in range(STARTS):
        observation, _ = env.reset(seed=10_000 + start)
        begin()
        ended = False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(decide(observation))
            total += reward
            ended = terminated or truncated
    return total / STARTS


def decision(policy, env, observation):
    outputs = list(policy(dict(zip(policy.rig.sensors, observation, strict=True))).values())
    return np.array(outputs) if env.action_space.shape else int(outputs[0])


def task(name, seeds, steps, **params):
    env, returns, seconds = gymnasium.make(name, **params), [], []
    for seed in seeds:
        policy, took, _ = learned(qloop.load_rig(f"gym:{name}", {"sim.params": params}), steps, seed)
        returns.append(mean_return(env, functools.partial(decision, policy, env), policy.reset))
        seconds.append(took)
    known = f"; g = {params['g']}, known dynamics {known_dynamics(params['g']):.1f}" if params else ""
    print(
        f"{name}, {steps} steps: median {np.median(returns):.1f}, worst {min(returns):.1f}{known}; "
        f"{np.median(seconds):.0f} s of CPU",
        flush=True,
    )


def known_dynamics(gravity, points=151):
    torques = np.linspace(-2, 2, 9)

    def q(value, angle, speed):
        angle, speed = angle[..., None], speed[..., None]
        faster = np.clip(speed + (1.5 * gravity * np.sin(angle) + 3 * torques) * 0.05, -8, 8)
        place = [(angle + 0.05 * faster + np.pi) % (2 * np.pi) / (2 * np.pi), (faster + 8) / 16]
        ahead = map_coordinates(value, np.array(place) * (points - 1), order=1, mode="nearest")
        return angle**2 + 0.1 * speed**2 + 0.001 * torques**2 + 0.99 * ahead

    grid = np.meshgrid(np.linspace(-np.pi, np.pi, points), np.linspace(-8, 8, points), indexing="ij")
    value = np.zeros((points, points))
    for _ in range(150):
        value = q(value, *grid).min(axis=-1)

    def decide(o):
        return torques[[q(value, np.arctan2(o[1:2], o[:1]), o[2:]).argmin()]]

    return mean_return(gymnasium.make("Pendulum-v1", g=gravity), decide)


CASES = {
    **{name: functools.partial(encoders, name, steps=450) for name in ("cartpole", "Rod", "Furuta", "Wheel")},
    **{f"Pendulum-{g}": functools.partial(task, "Pendulum-v1", steps=300, g=g) for g in (4, 10, 16)},
    "pty": functools.partial(real_time, steps=2000),
    "CartPole": functools.partial(task, "CartPole-v1", steps=600),
    "MountainCar": functools.partial(task, "MountainCar-v0", steps=6000),
    "MountainCarContinuous": functools.partial(task, "MountainCarContinuous-v0", steps=6000),
    "Acrobot": functools.partial(task, "Acrobot-v1", steps=6000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--steps", type=int, help="of learning, in place of each case's own")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for name in options.cases:
        CASES[name](seeds, **({"steps": options.steps} if options.steps else {}))


if __name__ == "__main__":
    main()
