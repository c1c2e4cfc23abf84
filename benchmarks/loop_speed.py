"""Steps per CPU second through the whole loop, recording on, beside table-rl and the bare environment."""

import argparse
import tempfile
from collections import deque
from itertools import islice

import gymnasium
from finite import cpu_seconds, table_rl_steps

import qloop


def ours(env_id, steps, method="online"):
    with tempfile.TemporaryDirectory() as folder:
        qloop.run(qloop.load_rig(f"gym:{env_id}", {"learning.method": method}), folder, steps=steps)


def peer(env_id, steps):
    deque(islice(table_rl_steps(env_id, 0), steps), maxlen=0)


def bare(env_id, steps):
    env = gymnasium.make(env_id)
    env.reset(seed=0)
    for step in range(steps):
        _, _, terminated, truncated, _ = env.step(step * step // 7 % 4)
        if terminated or truncated:
            env.reset()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    contenders = {"qloop online": ours, "table-rl": peer, "bare env.step": bare}
    for env_id in ("FrozenLake8x8-v1", "Taxi-v4"):
        ours(env_id, 10)
        rates = dict.fromkeys(contenders, 0.0)
        for _ in range(arguments.repeats):
            for name, contender in contenders.items():
                rates[name] = max(rates[name], arguments.steps / cpu_seconds(contender, env_id, arguments.steps))
        figures = ", ".join(f"{name} {rate / 1e3:.0f}k" for name, rate in rates.items())
        print(f"{env_id}: {figures}; {rates['qloop online'] / rates['table-rl']:.2f} times table-rl")


if __name__ == "__main__":
    main()
