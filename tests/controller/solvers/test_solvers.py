import math

import mdptoolbox.example
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support.finite import peer_q, random_tables

from qloop.controller.rig.options import UpdateOptions
from qloop.controller.solvers.exact import optimistic_policy_iteration, policy_evaluation, q_value_iteration
from qloop.controller.solvers.ode import mean_ode
from qloop.controller.solvers.simulated import q_learning, td_evaluation
from qloop.controller.solvers.solution import bellman, error_norm
from qloop.drivers.errors import InputError
from qloop.sim.mdp import MDP

EXACT = {
    "synchronous": q_value_iteration,
    "asynchronous": lambda mdp: q_value_iteration(mdp, asynchronous=True),
    "policies": optimistic_policy_iteration,
}


@pytest.fixture(scope="module")
def small():
    """Six states, where not every state has every action."""
    transitions, rewards = random_tables(6, 3, seed=1)
    allowed = np.ones((6, 3), bool)
    allowed[[0, 2, 2], [1, 0, 2]] = False
    rewards[~allowed] = 50
    return MDP(transitions, rewards=rewards, discount=0.8, allowed=allowed)


@pytest.mark.parametrize("solver", EXACT)
@pytest.mark.parametrize("discount", [0.5, 0.99])
@pytest.mark.parametrize("tables", [random_tables(25, 4, seed=3), mdptoolbox.example.forest(12)])
def test_exact_solvers_agree_with_pymdptoolbox(solver, discount, tables):
    transitions, rewards = tables
    solution = EXACT[solver](MDP(transitions, rewards=rewards, discount=discount))
    assert np.abs(solution.q - peer_q(transitions, rewards, discount)).max() < 1e-8
    assert solution.residual < 1e-10


@pytest.mark.parametrize(
    ("env_id", "value"), [("FrozenLake8x8-v1", 0.41464), ("Taxi-v4", 6.32746), ("CliffWalkingSlippery-v1", -46.35267)]
)
def test_gymnasium_tables_have_their_known_values(env_id, value):
    mdp = MDP.from_gym(env_id)
    assert mdp.start @ q_value_iteration(mdp).values == pytest.approx(value, abs=1e-5)


def test_a_chain_worked_out_on_paper():
    # State 0 may wait for 1 a step, or pay 3 to reach state 1, where the task ends.
    mdp = MDP([[[1, 0], [0, 0]], [[0, 1], [0, 0]]], [[1, 3], [9, 9]], discount=0.9, terminal=[False, True])
    assert q_value_iteration(mdp).q == pytest.approx(np.array([[3.7, 3], [0, 0]]))
    assert policy_evaluation(mdp, [0, 0]).values == pytest.approx([10, 0])


def test_every_layout_of_the_tables_means_the_same():
    transitions, rewards = random_tables(5, 2, seed=0)
    by_outcome = np.repeat(rewards.T[:, :, None], 5, axis=2)
    expected = q_value_iteration(MDP(transitions, rewards=rewards)).q
    sparse = [scipy.sparse.csr_array(it) for it in transitions], [scipy.sparse.csr_matrix(it) for it in by_outcome]
    assert q_value_iteration(MDP(transitions, -by_outcome)).q == pytest.approx(-expected)
    assert q_value_iteration(MDP(sparse[0], rewards=sparse[1])).q == pytest.approx(expected)


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.floats(0, 0.99))
def test_f_is_a_contraction(seed, discount):
    mdp = MDP.random(7, 3, discount=discount, seed=seed)
    one, other = np.random.default_rng(seed).normal(0, 10, (2, 7, 3))
    assert error_norm(bellman(mdp, one), bellman(mdp, other)) <= discount * error_norm(one, other) + 1e-12
    assert error_norm(bellman(mdp, one), bellman(mdp, one + 1)) == pytest.approx(discount, abs=1e-12)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"sampling": "synchronous"},
        {"sampling": "trajectory", "epsilon": 0.5},
        {"sampling": "trajectory", "exploration": "softmax"},
        {"frequencies": np.arange(1, 19).reshape(6, 3)},
        {"step_size": "polynomial", "step_parameter": 0.7},
        {"step_size": "constant", "step_parameter": 0.002},
        {"rule": "double"},
        {"rule": "speedy"},
        {"rule": "speedy", "sampling": "synchronous"},
        {"rule": "speedy", "sampling": "trajectory"},
        {"rule": "watkins", "sampling": "trajectory"},
        {"rule": "sarsa", "epsilon": 0.0},
        {"rule": "expected-sarsa", "epsilon": 0.0},
        {"improve_every": 100},
    ],
    ids=str,
)
def test_simulated_methods_converge_to_the_exact_q(small, how):
    exact = q_value_iteration(small)
    early, late = (error_norm(q_learning(small, steps, **how).q, exact.q) for steps in (500, 400_000))
    assert late < 0.04 and late < early / 5


def test_one_over_n_converges_though_slowly():
    mdp = MDP.random(6, 3, discount=0.4)
    assert error_norm(q_learning(mdp, 200_000, step_size="1/n").q, q_value_iteration(mdp).q) < 0.01


@pytest.mark.parametrize("rule", ["sarsa", "expected-sarsa"])
def test_sarsa_learns_the_q_of_the_policy_that_explores(small, rule):
    learned = q_learning(small, 400_000, sampling="trajectory", rule=rule, epsilon=0.6)
    behaviour = 0.6 * small.allowed / small.allowed.sum(1, keepdims=True) + 0.4 * np.eye(3)[learned.policy]
    assert error_norm(learned.q, policy_evaluation(small, behaviour).q) < 0.05
    assert error_norm(learned.q, q_value_iteration(small).q) > 0.2


def test_double_q_does_not_overrate_noise():
    # Every action is a fair coin that pays 1 or -1, so every Q is 0.
    mdp = MDP(np.full((12, 2, 2), 0.5), rewards=np.tile([1.0, -1.0], (12, 2, 1)), discount=0.9)
    plain, double = (q_learning(mdp, 20_000, rule=rule, step_size="constant").q.mean() for rule in ("q", "double"))
    assert plain > 1 and abs(double) < plain / 4


def test_traces_carry_a_reward_back_in_one_episode():
    mdp = MDP([np.eye(6, k=1)], rewards=np.eye(6)[4], discount=0.9, terminal=np.eye(6)[5], start=np.eye(6)[0])
    traced = q_learning(mdp, 5, sampling="trajectory", rule="watkins", trace=0.5)
    assert traced.q[:5, 0] == pytest.approx(0.45 ** np.arange(4, -1, -1))


def test_a_synchronous_sweep_reads_only_the_table_before_it():
    mdp = MDP([np.roll(np.eye(4), -1, axis=1)], [1, 2, 3, 4], discount=0.5)
    assert q_learning(mdp, 4, sampling="synchronous", initial=8).q.ravel().tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize("how", [{}, {"sampling": "trajectory"}, {"rule": "expected-sarsa"}])
def test_td_finds_the_q_of_a_fixed_policy(small, how):
    policy = small.allowed / small.allowed.sum(1, keepdims=True)
    exact = policy_evaluation(small, policy)
    assert exact.residual < 1e-10
    assert error_norm(td_evaluation(small, policy, 400_000, **how).q, exact.q) < 0.05


def test_policy_evaluation_agrees_with_linear_algebra():
    transitions, rewards = random_tables(8, 3, seed=5)
    policy, states = np.arange(8) % 3, np.arange(8)
    expected = np.linalg.solve(np.eye(8) - 0.99 * transitions[policy, states], rewards[states, policy])
    assert np.abs(policy_evaluation(MDP(transitions, rewards=rewards), policy).values - expected).max() < 1e-8


def test_the_iterates_follow_the_ode_more_closely_as_the_step_shrinks(small):
    gaps = []
    for step in (0.05, 0.001):
        path = q_learning(
            small, int(150 / step), sampling="synchronous", step_size="constant", step_parameter=step, record=20
        ).path
        assert path.time[-1] == pytest.approx(10, rel=0.01)
        gaps.append(error_norm(path.q, mean_ode(small, path.time)))
    assert gaps[1] < 0.03 and gaps[1] < gaps[0] / 3


def test_uneven_visits_follow_the_weighted_ode_and_not_the_plain_one(small):
    uneven = np.arange(1, 19).reshape(6, 3) ** 2
    how = {"frequencies": uneven, "step_size": "constant", "step_parameter": 0.0005, "initial": 10}
    path = q_learning(small, 300_000, record=20, **how).path
    assert error_norm(path.q, mean_ode(small, path.time, 10, frequencies=uneven)) < 0.3
    assert error_norm(path.q, mean_ode(small, path.time, 10)) > 2


def test_the_ode_ends_at_the_exact_q_and_its_fluid_limit_at_zero(small):
    assert error_norm(mean_ode(small, [1e9])[0], q_value_iteration(small).q) < 1e-5
    times, far = np.array([0, 1, 5, 20]), np.random.default_rng(0).normal(size=(6, 3))
    fluid = mean_ode(small, times, far, fluid=True)
    sizes = np.abs(fluid[:, small.allowed]).max(axis=1)
    assert (sizes <= sizes[0] * np.exp(-0.2 * times) + 1e-7).all()
    assert error_norm(mean_ode(small, times, 1e6 * far) / 1e6, fluid) < 1e-4


def test_norms():
    q, reference = [[3.0, 0.0], [0.0, math.inf]], [[0.0, 4.0], [0.0, math.inf]]
    assert error_norm(q, reference) == 4
    assert error_norm(q, reference, 2) == pytest.approx(5 / math.sqrt(3))
    assert error_norm(q, reference, 1, [[3, 1], [0, 9]]) == pytest.approx(3.25)
    assert error_norm(q, reference, 5000) == pytest.approx(4, rel=1e-3)


def test_which_step_sizes_meet_the_conditions():
    def converges(kind, parameter=None):
        return UpdateOptions(step_size=kind, step_parameter=parameter).step_converges(0.9)

    assert converges("1/n") and converges("rescaled") and converges("polynomial", 0.51)
    assert not converges("polynomial", 0.5) and not converges("constant")


def test_a_seed_repeats_and_recording_changes_nothing(small):
    for sampling in ("asynchronous", "synchronous", "trajectory"):
        plain = q_learning(small, 30_000, sampling=sampling, seed=4).q
        assert np.array_equal(plain, q_learning(small, 30_000, sampling=sampling, seed=4, record=9).q)
        assert not np.array_equal(plain, q_learning(small, 30_000, sampling=sampling, seed=5).q)


STAY = np.array([np.eye(3), np.eye(3)])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MDP(STAY * 0.9, np.ones(3)), "state 0, action 0: the probabilities sum to 0.9"),
        (lambda: MDP(STAY * 2 - STAY[:, ::-1], np.ones(3)), "negative"),
        (lambda: MDP(STAY, np.ones(3), discount=1), "discount is 1"),
        (lambda: MDP(STAY, np.ones(3), discount=math.nan), "discount is nan"),
        (lambda: MDP(STAY, np.ones(3), allowed=[[1, 1], [0, 0], [1, 0]]), "state 1 has no action"),
        (lambda: MDP(STAY, [1, math.nan, 1]), "state 1, action 0: a cost or reward is not finite"),
        (lambda: MDP(STAY.transpose(1, 0, 2), np.ones(3)), "transpose"),
        (lambda: MDP(STAY, np.ones((2, 3))), r"must have \(3, 2\)"),
        (lambda: MDP(STAY), "either costs or rewards"),
        (lambda: MDP([[["a"]]], [1]), "real numbers"),
        (lambda: MDP.from_gym("CartPole-v1"), "has no table"),
        (lambda: q_learning(MDP(STAY, np.ones(3)), rule="duoble"), "did you mean 'double'"),
        (lambda: q_learning(MDP(STAY, np.ones(3)), rule="watkins"), "trajectory"),
        (lambda: policy_evaluation(MDP(STAY, np.ones(3)), [0, 2, 0]), "state 1"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()
