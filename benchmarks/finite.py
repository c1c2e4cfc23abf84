"""Finite problems: transitions until the policy is good, beside table-rl; table speed; memory on many states."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache

import gymnasium
import numpy as np

from qloop.controller.learning.methods import make_learner
from qloop.controller.policy.agent import Agent
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.run import run
from qloop.controller.solvers.exact import policy_evaluation, q_value_iteration
from qloop.controller.solvers.simulated import q_learning
from qloop.controller.store.recorder import Recorder
from qloop.sim.mdp import MDP

LENGTHS = {"FrozenLake8x8-v1": 50_000, "Taxi-v4": 8_000, "CliffWalkingSlippery-v1": 20_000}
DISCOUNT, GOOD = 0.99, 0.05


class Judge:
    """The exact shortfall of a policy, as a share of the optimal value."""

    def __init__(self, env_id):
        self.mdp = MDP.from_gym(env_id, DISCOUNT)
        self.best = self.mdp.start @ q_value_iteration(self.mdp).values
        self._shortfall = cache(self._shortfall)

    def __call__(self, costs):
        return self._shortfall(tuple(np.where(self.mdp.allowed, costs, np.inf).argmin(axis=1).tolist()))

    def _shortfall(self, policy):
        value = self.mdp.start @ policy_evaluation(self.mdp, policy, tolerance=1e-4).values
        return (self.best - value) / abs(self.best)


class Watched(Agent):
    """A learner whose frozen policy is judged at each mark."""

    def __init__(self, learner, judge, marks):
        self.learner, self.judge, self.marks, self.steps, self.curve = learner, judge, set(marks), 0, []

    def choose(self, values, allowed):
        return self.learner.choose(values, allowed)

    def learn(self, step, outputs):
        self.learner.learn(step, outputs)
        self.steps += step.linked
        if step.linked and self.steps in self.marks:
            self.curve.append(self.judge(self.learner.freeze().tables[0].q))


def ours(env_id, judge, marks, seed):
    rig = load_rig(f"gym:{env_id}")
    agent = Watched(make_learner(rig, seed), judge, marks)
    with open_simulator(rig, seed) as device:
        Loop(rig, device, Recorder(rig, keep=1), seed).run(agent, marks[-1])
    return agent.curve


def table_rl_steps(env_id, seed):
    """Yields table-rl's Q after each transition, with step size 0.1 and ε 0.1."""
    from table_rl.explorers import ConstantEpsilonGreedy
    from table_rl.learners import QLearning
    from table_rl.step_size_schedulers.basic_step_size_schedulers import ConstantStepSize

    np.random.seed(seed)
    env = gymnasium.make(env_id)
    states, actions = env.observation_space.n, env.action_space.n
    agent = QLearning(states, actions, ConstantStepSize(0.1), ConstantEpsilonGreedy(0.1, actions), DISCOUNT)
    state, _ = env.reset(seed=seed)
    while True:
        state, reward, terminated, truncated, _ = env.step(agent.act(state, True))
        agent.observe(state, reward, terminated, truncated, True)
        if terminated or truncated:
            state, _ = env.reset()
        yield agent.q


def peer(env_id, judge, marks, seed):
    due = set(marks)
    return [judge(-q) for step, q in zip(range(1, marks[-1] + 1), table_rl_steps(env_id, seed)) if step in due]  # noqa: B905


def marks_to(steps):
    """Every 500 transitions to 10,000, every 1,000 to 50,000, then every 5,000."""
    every = [*range(500, 10_000, 500), *range(10_000, 50_000, 1000), *range(50_000, steps, 5000)]
    return [mark for mark in every if mark < steps] + [steps]


def needed(marks, curve):
    """The first mark from which the policy stays good."""
    return np.append(marks, np.inf)[max(np.flatnonzero(np.array(curve) > GOOD), default=-1) + 1]


def learning(arguments):
    curves = {}
    for env_id, length in LENGTHS.items():
        judge = Judge(env_id)
        for name, learn, seeds, steps in (
            ("qloop", ours, arguments.seeds, arguments.steps or length),
            ("table-rl", peer, arguments.peer_seeds, arguments.steps or 200_000),
        ):
            if not seeds:
                continue
            marks = marks_to(steps)
            found = [learn(env_id, judge, marks, arguments.first_seed + seed) for seed in range(seeds)]
            counts = [needed(marks, curve) for curve in found]
            curves[env_id, name] = marks, np.array(found)
            median, worst = (f"{n:,.0f}" if n < np.inf else f"over {steps:,}" for n in (np.median(counts), max(counts)))
            print(f"{env_id:<24} {name:<9} {seeds:>2} seeds: median {median}, worst {worst}", flush=True)
    return curves


def draw(curves, file):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    plots = dict(zip(LENGTHS, figure.subplots(1, len(LENGTHS), sharey=True), strict=True))
    for (env_id, name), (marks, found) in curves.items():
        plot, colour = plots[env_id], "#2b7bd6" if name == "qloop" else "#e8772e"
        low, middle, high = 100 * np.percentile(found.clip(1e-3, 2), [25, 50, 75], axis=0)
        plot.fill_between(marks, low, high, color=colour, alpha=0.2, linewidth=0)
        plot.loglog(marks, middle, color=colour, label=f"{name}, {len(found)} seeds")
    for env_id, plot in plots.items():
        plot.axhline(100 * GOOD, color="grey", linestyle=":")
        plot.set(title=env_id, xlabel="transitions")
        plot.yaxis.set_major_formatter("{x:g}%")
        plot.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("short of optimal (median, quartiles)")
    figure.axes[0].legend(frameon=False, loc="lower left")
    figure.savefig(file, dpi=110)


def table_speed():
    import mdptoolbox.mdp

    for states, actions in ((10, 3), (64, 4), (500, 6)):
        rng = np.random.default_rng(0)
        transitions = np.zeros((actions, states, states))
        for share in (0.5, 0.25, 0.25):  # these sum exactly, as pymdptoolbox insists
            transitions += share * np.eye(states)[rng.integers(states, size=(actions, states))]
        rewards = rng.random((states, actions))
        theirs = mdptoolbox.mdp.QLearning(transitions, rewards, DISCOUNT, n_iter=20_000)
        base = 20_000 / cpu_seconds(theirs.run)
        mdp, rates = MDP(transitions, rewards=rewards), []
        for sampling in ("asynchronous", "synchronous", "trajectory"):
            q_learning(mdp, 1, sampling=sampling)
            rate = 2_000_000 / cpu_seconds(q_learning, mdp, 2_000_000, sampling=sampling)
            rates.append(f"{sampling} {rate / 1e6:.1f}M ({rate / base:.0f}×)")
        print(f"{states} × {actions} table, steps a second: pymdptoolbox {base / 1e3:.0f}k; {', '.join(rates)}")


def cpu_seconds(function, *arguments, **more):
    start = time.process_time()
    function(*arguments, **more)
    return time.process_time() - start


class Wide(gymnasium.Env):
    """Each pair leads to one of three states that lie anywhere."""

    observation_space, action_space = gymnasium.spaces.Discrete(100_000), gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = hash((self.state, action, int(3 * self.np_random.random()))) % 100_000
        return self.state, float(self.state % 100 == 0), False, False, {}


def memory(steps):
    gymnasium.register("Wide-v0", Wide)
    with tempfile.TemporaryDirectory() as folder:
        facts = run("gym:Wide-v0", folder, steps=steps)["learner"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"replay on 100,000 states and 6 actions, {steps:,} steps: {facts['states_seen']:,} seen, peak {peak:.0f} MB, "
        f"{time.process_time():.0f} s, Q within {facts['error_bound']:.2g} on the observed model"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["learning", "speed", "memory"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peer-seeds", type=int, default=2)
    parser.add_argument("--steps", type=int, help="of every run; 200000 for the full check")
    parser.add_argument("--plot", help="an image to draw the learning curves in")
    arguments = parser.parse_args()
    if arguments.only in (None, "learning"):
        curves = learning(arguments)
        if arguments.plot:
            draw(curves, arguments.plot)
    if arguments.only in (None, "speed"):
        table_speed()
    if arguments.only == "memory":
        memory(arguments.steps or 1_000_000)
    elif arguments.only is None:  # in a process of its own, so that the peak is its own
        subprocess.run([sys.executable, __file__, "--only", "memory"], check=True)


if __name__ == "__main__":
    main()
