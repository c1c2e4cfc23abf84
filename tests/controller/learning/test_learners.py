"""What `online` and `replay` both promise."""

import numpy as np
import pytest
from support.finite import World, finite_rig, learn, peer_q, q_of, random_tables, table_move

from qloop import load_policy
from qloop.controller.learning.methods import make_learner
from qloop.controller.policy.frozen import Policy
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.run import run
from qloop.controller.store.rows import FIRST, LIMITED, LINKED, TERMINAL, TRUNCATED, Step
from qloop.drivers.errors import InputError

both = pytest.mark.parametrize("method", ["online", "replay"])


def feed(learner, *ticks):
    """Each tick is a state, the action applied there, the cost of arriving, its flags and, if given, its mask."""
    for state, action, cost, flags, *mask in ticks:
        learner.choose((float(state), 0.0), mask[0] if mask else learner.actions.all)
        learner.learn(Step.from_flags((), cost, flags), learner.actions.values[action])
    return learner


@pytest.mark.parametrize(("method", "steps"), [("online", 40_000), ("replay", 10_000)])
@pytest.mark.parametrize("seed", range(2))
def test_the_table_converges_to_that_of_an_independent_solver(method, steps, seed):
    tables = random_tables(6, 3, seed)
    learner, _ = learn(finite_rig(6, 3, method=method, discount=0.8), World(table_move(*tables), seed), steps, seed)
    exact = peer_q(*tables, 0.8)
    assert np.abs(q_of(learner) - exact).max() < (0.06 if method == "online" else 0.15)
    assert (exact.max(axis=1) - exact[np.arange(6), q_of(learner).argmax(axis=1)]).max() < 0.02


@pytest.mark.parametrize(
    "options",
    [{"rule": rule} for rule in ("double", "speedy", "watkins", "sarsa", "expected-sarsa")]
    + [{"exploration": "softmax"}],
    ids=str,
)
def test_every_rule_learns_through_the_loop(options):
    tables = random_tables(6, 3, 0)
    learner, _ = learn(finite_rig(6, 3, discount=0.8, **options), World(table_move(*tables)), 15_000)
    assert np.abs(q_of(learner) - peer_q(*tables, 0.8)).max() < 0.3  # of 4; SARSA counts the cost of exploring


def test_online_is_the_textbook_update():
    learner = make_learner(finite_rig(2, 2, method="online", discount=0.5, step_size="1/n"))
    feed(learner, (0, 0, 0, FIRST), (1, 0, 4, LINKED), (0, 1, 2, LINKED), (1, 1, 6, LINKED), (0, 0, 8, LINKED))
    feed(learner, (1, 0, 1, LINKED))
    # Q(0, 0) is first 4, then the mean of that and 1 + 0.5 · min(2, 10).
    assert (-q_of(learner)).tolist() == [[3, 6], [2, 10]]


@both
@pytest.mark.parametrize(("ending", "expected"), [(TERMINAL, 1), (TRUNCATED, 5)])
def test_a_time_limit_bootstraps_and_a_terminal_state_does_not(method, ending, expected):
    learner = make_learner(finite_rig(3, 1, method=method, discount=0.5))
    feed(learner, (1, 0, 0, FIRST), (2, 0, 8, LINKED | TERMINAL), (0, 0, 0, FIRST), (1, 0, 1, LINKED | ending))
    assert -q_of(learner)[0, 0] == pytest.approx(expected)


@both
def test_the_minimum_is_over_the_allowed_actions_and_gaps_are_not_learned(method):
    learner = make_learner(finite_rig(3, 2, method=method, discount=0.5))
    feed(learner, (1, 1, 0, FIRST, 0b10), (2, 0, 8, LINKED | TERMINAL), (0, 0, 0, FIRST), (1, 1, 1, LINKED, 0b10))
    feed(learner, (0, 0, -99, 0))
    assert -q_of(learner)[[0, 1], [0, 1]] == pytest.approx([5, 8])


@both
def test_the_policy_keeps_to_the_masks_seen_and_is_safe_where_it_never_was(method):
    transitions, rewards = random_tables(5, 3, 2)
    masks = np.array([[0, 1, 1], [1, 0, 0], [0, 0, 1], [1, 1, 0], [0, 1, 0]], bool)
    rig = finite_rig(6, 3, method=method)
    learner, _ = learn(rig, World(table_move(transitions, rewards - 5), masks=masks), 500)
    policy = Policy(rig, learner.freeze())
    assert all(masks[state, int(policy({"state": state})["action"])] for state in range(5))
    assert policy({"state": 5}) == {"action": 0}


@both
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-6, 0), (1e6, 0), (1, -100), (1, 100)])
def test_a_limit_is_avoided_however_well_it_pays(method, scale, shift):
    def move(state, action, rng):
        return min(state + 1, 3) if action else max(state - 1, 0), 0.0, False

    rig = finite_rig(4, 2, {"limit": {"max": 2.5, "margin": 0.1}}, method=method, discount=0.9)
    rig = load_rig(rig, {"reward": f"{scale} * (10 * (state == 3) + state / 10) + {shift}"})
    learner, log = learn(rig, World(move), 4000)
    assert q_of(learner)[:3].argmax(axis=1).tolist() == [1, 1, 0]
    assert log.marked(LIMITED)[-2000:].mean() < (0.05 if method == "online" else 0.003)


@both
def test_looking_at_a_learner_does_not_change_it(method):
    def table(look):
        learner, world = make_learner(finite_rig(8, 3, method=method), 1), World(table_move(*random_tables(8, 3, 1)))
        for _ in range(10):
            learn(learner.rig, world, 100, learner=learner)
            look(learner)
        return q_of(learner)

    assert np.array_equal(table(lambda it: None), table(lambda it: (it.freeze(), it.snapshot(), it.describe())))


@both
def test_a_snapshot_and_the_log_each_give_the_table_back(method):
    rig = finite_rig(8, 3, method=method)
    learner, log = learn(rig, World(table_move(*random_tables(8, 3, 1)), limit=50), 2000)
    restored, absorbed = make_learner(rig), make_learner(rig)
    restored.restore(learner.snapshot())
    absorbed.absorb(log)
    assert np.array_equal(q_of(restored), q_of(learner))
    assert restored.describe() == learner.describe()
    assert q_of(absorbed) == pytest.approx(q_of(learner), abs=1e-5)


@both
def test_status_says_whether_it_has_converged(method):
    rig, world = finite_rig(6, 3, method=method, discount=0.5), World(table_move(*random_tables(6, 3, 0)))
    learner, _ = learn(rig, world, 10)
    early = learner.describe()
    late = learn(rig, world, 8000, learner=learner)[0].describe()
    assert early["coverage"] < 0.9 and (late["pairs_tried"], late["coverage"]) == (18, 1)
    assert late["policy_changes"] <= 1
    assert late["error_bound"] == 2 * late["bellman_residual"] < 0.1
    assert "observed model" in late["notes"][2]


def test_online_goes_on_trying_every_action_and_breaks_ties_evenly():
    rig = finite_rig(1, 4, method="online")
    _, log = learn(rig, World(lambda state, action, rng: (0, float(action == 2), False)), 8000)
    assert np.bincount(log.outputs[-3000:, 0].astype(int)).min() > 10
    fresh = make_learner(finite_rig(1, 4, epsilon=0.0))
    chosen = [int(*fresh.choose((0.0, 0.0), 0b1111)) for _ in range(4000)]
    assert np.bincount(chosen) == pytest.approx([1000] * 4, rel=0.1)


@pytest.mark.parametrize(("method", "steps"), [("online", 40_000), ("replay", 10_000)])
def test_the_heater_is_learned_on_bins(method, steps, tmp_path):
    rig = load_rig("heater", {"learning.method": method, "sensors.T1.answer_within": "never"})  # the learner alone
    progress = run(rig, tmp_path, steps=steps, sim=True)["progress"]
    errors = [stage["error"]["T1"] for stage in progress]
    assert np.mean(errors[-2:]) < min(3, 0.6 * errors[0])


@pytest.mark.parametrize(
    ("learning", "message"),
    [
        ({"method": "replay", "rule": "double"}, "rule belongs to"),
        ({"trace": 0.5}, "watkins"),
        ({"temperature": 1.0}, "softmax"),
        ({"step_parameter": 0.5}, "step_size"),
        ({"rule": "sarza"}, "did you mean 'sarsa'"),
    ],
)
def test_options_that_would_do_nothing_are_refused(learning, message):
    with pytest.raises(InputError, match=message):
        load_rig("heater", {"learning": learning})


@both
def test_a_range_is_learned_as_its_even_levels_would_be(method, tmp_path):
    # First contact and test pulses would use the outputs between the levels.
    listed = load_rig("tank", {"learning.method": method, "sensors.level.answer_within": "never"})
    table = listed.model_dump(by_alias=True, exclude_defaults=True)
    ranged = load_rig(Rig.model_validate(table | {"actuators": {"pump": {"range": [0, 100], "safe": 0}}}))
    outputs = []
    for name, rig in {"listed": listed, "ranged": ranged}.items():
        run(rig, tmp_path / name, steps=3000, sim=True)
        policy = load_policy(tmp_path / name)
        outputs.append([policy({"level": level, "target": 20})["pump"] for level in np.linspace(12, 28, 100)])
    assert outputs[0] == outputs[1]
    assert np.mean(outputs[1][:50]) > np.mean(outputs[1][50:])
