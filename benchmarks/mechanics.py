"""The twin on Gymnasium's mechanics: Pendulum-v1 under several gravities, and MountainCar-v0.

The pendulum's yardstick is value iteration on its true dynamics, with the same torques and the same starts.
"""

import argparse
import tempfile

import gymnasium
import numpy as np
from scipy.ndimage import map_coordinates

import qloop

STARTS = 50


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


def learned(name, params, steps, seed):
    """The frozen policy's mean return after so many steps, and the policy."""
    with tempfile.TemporaryDirectory() as folder:
        qloop.run(qloop.load_rig(f"gym:{name}", {"sim.params": params}), folder, steps=steps, seed=seed, sim=True)
        policy = qloop.load_policy(folder)
    env = gymnasium.make(name, **params)

    def decide(observation):
        outputs = list(policy(dict(zip(policy.rig.sensors, observation, strict=True))).values())
        return np.array(outputs) if env.action_space.shape else int(outputs[0])

    return mean_return(env, decide, policy.reset), policy


def known_dynamics(gravity, torques, points=151):
    torques = np.array(torques)

    def q(value, angle, speed):
        angle, speed = angle[..., None], speed[..., None]
        faster = np.clip(speed + (1.5 * gravity * np.sin(angle) + 3 * torques) * 0.05, -8, 8)
        place = [(angle + 0.05 * faster + np.pi) % (2 * np.pi) / (2 * np.pi), (faster + 8) / 16]
        ahead = map_coordinates(value, np.array(place) * (points - 1), order=1, mode="nearest")
        return angle**2 + 0.1 * speed**2 + 0.001 * torques**2 + 0.99 * ahead

    grid = np.meshgrid(np.linspace(-np.pi, np.pi, points), np.linspace(-8, 8, points), indexing="ij")
    value = np.zeros((points, points))
    for _ in range(300):
        value = q(value, *grid).min(axis=-1)

    def decide(o):
        return torques[[q(value, np.arctan2(o[1:2], o[:1]), o[2:]).argmin()]]

    return mean_return(gymnasium.make("Pendulum-v1", g=gravity), decide)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--gravity", type=float, nargs="+", default=[5, 10, 15])
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for gravity in arguments.gravity:
        returns, policies = zip(*(learned("Pendulum-v1", {"g": gravity}, 600, seed) for seed in seeds), strict=True)
        best = known_dynamics(gravity, policies[0].rig.actuators["action"].levels)
        print(
            f"Pendulum-v1, g = {gravity:g}, 600 steps: median {np.median(returns):.1f}, worst {min(returns):.1f}; "
            f"known dynamics {best:.1f}"
        )
    returns = [learned("MountainCar-v0", {}, 6000, seed)[0] for seed in seeds]
    print(f"MountainCar-v0, 6,000 steps: median {np.median(returns):.1f}, worst {min(returns):.1f}")


if __name__ == "__main__":
    main()
