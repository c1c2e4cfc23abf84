"""`replay` on problems that defeat undirected exploration, and on devices that change."""

import numpy as np
import pytest
from support.finite import World, finite_rig, learn, peer_q, q_of, random_tables, table_move

from qloop.controller.learning.methods import make_learner
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.solvers.exact import policy_evaluation, q_value_iteration
from qloop.sim.mdp import MDP


def river(length, shift=0.0):
    """A trickle of reward at the near bank, and 200 times as much far upstream."""

    def move(state, action, rng):
        after = state + (1 if (die := rng.random()) < 0.35 else -(die > 0.95)) if action else state - 1
        reward = 0.005 * (state == 0 and not action) + (state == length - 1 and action)
        return min(max(after, 0), length - 1), reward + shift, False

    return move


@pytest.mark.parametrize(("length", "steps"), [(6, 2000), (15, 12_000)])
@pytest.mark.parametrize("seed", range(2))
def test_it_swims_up_a_river(length, steps, seed):
    learner, log = learn(finite_rig(length, 2), World(river(length), seed), steps, seed)
    assert q_of(learner).argmax(axis=1).all()
    assert -log.cost[-steps // 5 :].mean() > 0.5  # and stays there, rather than exploring for ever


def test_it_finds_the_one_path_in_a_million_through_a_deep_sea():
    size, right = 20, np.random.default_rng(0).integers(2, size=(20, 20))

    def move(state, action, rng):
        depth, column = divmod(state, size)
        goes_right = action == right[depth, column]
        reward = float(goes_right and column == size - 1) - 0.01 / size * goes_right
        return (depth + 1) % size * size + min(max(column + 2 * goes_right - 1, 0), size - 1), reward, depth == size - 1

    learner, _ = learn(finite_rig(size * size, 2), World(move), 8000)
    assert q_of(learner)[0].max() == pytest.approx(0.99**19 - 0.01 * (1 - 0.99**20) / 0.2, abs=1e-4)


@pytest.mark.parametrize("shift", [-1e6, -1, 1e6])
def test_shifting_the_costs_does_not_slow_it(shift):
    learner, log = learn(finite_rig(6, 2), World(river(6, shift=shift)), 2000)
    assert q_of(learner).argmax(axis=1).all()
    assert -log.cost[-400:].mean() - shift > 0.5


@pytest.mark.parametrize("scale", [2.0**-30, 2.0**30])
def test_scaling_the_costs_changes_no_action(scale):
    transitions, rewards = random_tables(10, 3, 4)
    plain, changed = (
        learn(finite_rig(10, 3), World(table_move(transitions, it)), 600)[1] for it in (rewards, scale * rewards)
    )
    assert np.array_equal(plain.outputs, changed.outputs)


def test_its_q_is_that_of_the_observed_model_with_no_bonus():
    learner, log = learn(finite_rig(7, 2), World(table_move(*random_tables(7, 2, 3))), 1500)
    x, u = log.readings[:, 0].astype(int), log.outputs[:-1, 0].astype(int)
    counts, rewards = np.zeros((2, 7, 7)), np.zeros((7, 2))
    np.add.at(counts, (u, x[:-1], x[1:]), 1)
    rewards[x[:-1], u] = -log.cost[1:]
    assert q_of(learner) == pytest.approx(peer_q(counts / counts.sum(2, keepdims=True), rewards, 0.99), abs=1e-6)
    assert learner.describe()["drift_alarms"] == 0


@pytest.mark.parametrize(("before", "after"), [((0.5, 1.0), (0.5, 0.0)), ((0.5, 0.0), (0.5, 1.0))])
@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_it_follows_a_device_that_changes(before, after, noise):
    def paying(means):
        return World(lambda state, action, rng: (0, means[action] + noise * rng.normal(), False))

    rig = finite_rig(1, 2)
    learner, _ = learn(rig, paying(before), 6000)
    assert q_of(learner).argmax() == np.argmax(before)
    learn(rig, paying(after), 2500, learner=learner)
    assert q_of(learner).argmax() == np.argmax(after)
    assert learner.describe()["drift_alarms"]


def test_a_rare_disaster_is_not_taken_for_drift():
    world = World(lambda state, action, rng: (0, -100.0 * (rng.random() < 0.02), False))
    assert learn(finite_rig(1, 1), world, 15_000)[0].describe()["drift_alarms"] == 0


def test_a_frontier_that_a_time_limit_always_cuts_off_is_given_up():
    # Action 1 climbs towards a state that is only ever seen as time runs out; action 0 pays.
    world = World(lambda state, action, rng: (state + 1 if action else 0, 1.0 - action, False), limit=5)
    assert -learn(finite_rig(6, 2), world, 3000)[1].cost[-1000:].mean() > 0.6  # of 5/6: each episode has 6 rows


def test_memory_follows_the_transitions_seen_and_not_the_states():
    rig = finite_rig(1_000_000, 4)
    learner, _ = learn(rig, World(lambda state, action, rng: (int(rng.integers(1_000_000)), 1.0, False)), 1000)
    assert sum(array.nbytes for array in learner.snapshot().values()) < 400 * 1000


def shortfall(env_id, steps, seed):
    rig, mdp = load_rig(f"gym:{env_id}"), MDP.from_gym(env_id)
    learner, _ = learn(rig, open_simulator(rig, seed), steps, learner=make_learner(rig, seed))
    policy = np.where(mdp.allowed, q_of(learner), -np.inf).argmax(axis=1)
    best, ours = (mdp.start @ it.values for it in (q_value_iteration(mdp), policy_evaluation(mdp, policy)))
    return (best - ours) / abs(best)


def test_taxi_is_solved_in_a_few_thousand_steps():
    assert shortfall("Taxi-v4", 3000, 0) < 1e-6


@pytest.mark.long
@pytest.mark.parametrize(("env_id", "steps"), [("FrozenLake8x8-v1", 20_000), ("CliffWalkingSlippery-v1", 8000)])
def test_slippery_problems_are_learned_within_their_budgets(env_id, steps):
    assert np.median([shortfall(env_id, steps, seed) for seed in range(20)]) < 0.05
