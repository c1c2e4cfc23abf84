"""`qloop solve`, and the files that it reads and writes."""

import json
import re

import numpy as np
import pytest
from support.finite import peer_q, random_tables

from qloop.controller.solvers.solve import METHODS, solve
from qloop.drivers.errors import InputError
from qloop.sim.mdp import MDP
from qloop.sim.mdp_file import load_mdp

P, R = random_tables(5, 2, seed=0)


def test_the_command_solves_a_file_whose_states_differ_in_their_actions(cli, tmp_path):
    allowed = np.ones((5, 2), bool)
    allowed[3, 0] = False
    np.savez(tmp_path / "mdp.npz", P=P, R=R, allowed=allowed, discount=0.5)
    result = cli("solve", "mdp.npz", "--discount", 0.9, "-o", "q.npz", "--json").json
    expected = peer_q(P, np.where(allowed, R, -1e3), 0.9)
    assert result["values"] == pytest.approx(expected.max(axis=1), abs=1e-8)
    assert result["q"][3][0] is None
    assert np.load(tmp_path / "q.npz")["policy"].tolist() == result["policy"] == expected.argmax(axis=1).tolist()


def test_the_command_simulates_a_gymnasium_table_and_says_what_its_step_size_is_good_for(cli):
    options = ("--param", "is_slippery=false", "--method", "q-learning", "--set", "step_size=constant")
    text = cli("solve", "gym:FrozenLake-v1", *options, "--steps", 50_000).stdout
    assert f"really worth {0.99**5:.8g}" in text and "does not meet the conditions" in text


@pytest.mark.parametrize("method", METHODS)
def test_every_method_reaches_its_answer(method):
    result = solve(
        MDP(P, rewards=R, discount=0.7), method, {"steps": 100_000} if "q-l" in method or method == "td" else {}
    )
    mixed = P.mean(axis=0), R.mean(axis=1)
    evaluated = np.linalg.solve(np.eye(5) - 0.7 * mixed[0], mixed[1])
    expected = evaluated if method in ("td", "evaluation") else peer_q(P, R, 0.7).max(axis=1)
    assert result["values"] == pytest.approx(expected, abs=0.02 if result["simulated"] else 1e-8)
    assert not result["simulated"] or result["errors"]["even"] <= result["errors"]["sup"] <= result["bound"]
    json.dumps(result, allow_nan=False)


def test_the_plot_sets_the_iterates_beside_both_odes_and_keeps_names_as_text(tmp_path):
    np.savez(tmp_path / "a&b.npz", P=P, cost=R, discount=0.8)
    solve(tmp_path / "a&b.npz", "trajectory-q-learning", {"steps": 20_000}, plot=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    figures = [json.loads(text) for text in re.findall(r'<script type="application/json">(.*?)</script>', page)]
    curves = {trace["name"]: trace["y"] for figure in figures for trace in figure["data"]}
    for name in ("iterates", "mean ODE", "ODE weighted by visits", "sup norm", "fluid limit"):
        assert curves[name][-1] < curves[name][0] / 5
    assert "a&amp;b.npz" in page


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"P": P * 1.1, "R": R}, "mdp.npz: state 0, action 0: the probabilities sum to 1.1"),
        ({"P": P, "R": R, "discount": 1.5}, "discount is 1.5"),
        ({"P": P, "R": R, "cost": R}, "either costs or rewards"),
        ({"P": P, "rewrd": R}, "did you mean 'reward'"),
        ({"R": R}, "needs an array P"),
        ({"P": np.array([None]), "R": R}, "plain arrays"),
    ],
)
def test_a_wrong_file_is_explained(arrays, message, tmp_path):
    np.savez(tmp_path / "mdp.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_mdp(tmp_path / "mdp.npz")


def test_other_files_are_neither_read_nor_overwritten(tmp_path):
    (tmp_path / "notes.npz").write_text("hello")
    np.savez(tmp_path / "mdp.npz", P=P, R=R)
    with pytest.raises(InputError, match=r"not an \.npz"):
        load_mdp(tmp_path / "notes.npz")
    with pytest.raises(InputError, match="No such file"):
        load_mdp(tmp_path / "absent.npz")
    with pytest.raises(InputError, match="name a new file"):
        solve(tmp_path / "mdp.npz", out=tmp_path / "mdp.npz")
    assert load_mdp(tmp_path / "mdp.npz").states == 5


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("value-iteratoin", {}, "did you mean 'value-iteration'"),
        ("value-iteration", {"rule": "double"}, "rule means nothing to value-iteration"),
        ("q-learning", {"horizon": "long"}, "horizon"),
    ],
)
def test_wrong_settings_are_explained(method, settings, message):
    with pytest.raises(InputError, match=message):
        solve(MDP(P, R), method, settings)
