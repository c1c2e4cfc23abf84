import json
import math

import numpy as np
import pytest
from support.rigs import heater

from qloop.controller.model.estimator import correct, make_estimator, predict, start
from qloop.controller.model.twin import Reading, State, Twin

LAG = Twin(
    "lags",
    ("T1",),
    ("Q1",),
    (State("_T", "T1", "_T + 0.1 * (_load + _gain * Q1 - _T)", 70, 1, 0), State("_load", "20", "_load", 70, 20, 0.01)),
    {"T1": Reading("_T", 0.05)},
    parameters={"_gain": 0.5},
    delay=3,
)


def test_it_finds_a_load_behind_noise_and_dead_time():
    estimator, rng, true = make_estimator(heater(), LAG), np.random.default_rng(0), 30.0
    outputs = np.r_[np.zeros(3), rng.uniform(0, 100, 200)]
    start(estimator, np.array([true]))
    for t in range(200):
        true += 0.1 * (27 + 0.5 * outputs[t] - true)
        predict(estimator, outputs[[t + 3]])
        correct(estimator, np.array([math.nan if t % 10 == 5 else true + rng.normal(0, 0.05)]))
    assert estimator.point[:2] == pytest.approx([true, 27], abs=0.1)


def test_a_twin_survives_json():
    assert Twin.from_data(json.loads(json.dumps(LAG.to_data()))) == LAG


@pytest.mark.parametrize("load, found", [("_load", True), (None, False)])
def test_a_load_that_has_been_steady_is_followed_soon_after_it_steps(load, found):
    states = State("_T", "T1", "_T + _load - 0.02 * (_T - 20)", 70, 1, 0), State("_load", "0", "_load", 1, 0.1, 1e-5)
    twin = Twin("lags", ("T1",), ("Q1",), states, {"T1": Reading("_T", 0.05, load=load)})
    estimator, rng, true = make_estimator(heater(), twin), np.random.default_rng(0), 20.0
    start(estimator, np.array([true]))
    for t in range(515):
        true += -0.2 * (t >= 500) - 0.02 * (true - 20)
        predict(estimator, np.zeros(1))
        correct(estimator, np.array([true + rng.normal(0, 0.05) + 2 * (t == 490)]))
        assert t != 499 or abs(estimator.point[1]) < 0.002  # a spike is no step
    assert (estimator.point[1] == pytest.approx(-0.2, rel=0.2)) == found


def test_it_does_not_chase_an_inverse_response_to_infinity_when_the_probe_falls():
    states = (
        State("_body", "T1", "_body + _load - 0.017 * (_body - 20)", 45, 15, 0.011),
        State("_lag", "T1", "_lag + 0.018 * (_body - _lag)", 45, 1, 0),
        State("_load", "0", "_load", 0.8, 0.02, 3e-5, load=True),
    )
    twin = Twin("lags", ("T1",), ("Q1",), states, {"T1": Reading("_lag - 0.28 * (_body - _lag)", 0.1, load="_load")})
    estimator = make_estimator(heater(), twin)
    start(estimator, np.array([43.0]))
    for t in range(900):
        predict(estimator, np.zeros(1))
        correct(estimator, np.array([20 + 23 * 0.6 ** max(t - 300, 0)]))
    assert estimator.point[:2] == pytest.approx([20, 20], abs=1)
