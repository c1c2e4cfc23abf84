import json
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.logged import Block, follow, gain_of, history, log_of, noisy, regulate, respond, rig_with, steps

from qloop.controller.learning.twin import identify as module
from qloop.controller.learning.twin.identify import identify
from qloop.controller.model.prediction import free_run_error
from qloop.controller.model.twin import Twin
from qloop.controller.store.rows import DOUBTED

LATER = (500, 600, 750, 900)


def wandering(t):
    return (45, 55, 38, 50, 34)[t // 60 % 5]


def steady(t):
    return wandering(t) if t < 300 else 45


@cache
def established(target):
    return identify(Block().run(400, regulate(target)), None).twin


def after(target, **changes):
    """What becomes of an established twin when the device changes, which it does at row 450."""
    return history(Block(**changes).run(LATER[-1], regulate(target)), LATER, established(target))


def test_a_few_dozen_gentle_steps_give_a_first_twin():
    twin = identify(Block().run(50, follow(0.2 * steps(50, hold=6))), None).twin
    assert twin.facts["sensors"]["y"]["sources"]["u"]["rate"] == pytest.approx(2.0, rel=0.3)


def test_it_is_pure_and_the_twin_survives_json():
    log = Block().run(120, regulate(wandering))
    before, twin = log.data.copy(), identify(log, None).twin
    assert identify(log, None).twin == twin
    assert np.array_equal(log.data, before)
    stored = Twin.from_data(json.loads(json.dumps(twin.to_data())))
    longer = Block().run(160, regulate(wandering))
    assert identify(longer, stored).error == identify(longer, twin).error


@pytest.mark.parametrize("kind", ["noise", "wander", "swing", "feedback", "constant"])
def test_a_log_with_no_response_gives_no_twin_and_says_so(kind):
    rows = np.arange(500)
    wander = np.cumsum(noisy(0 * rows, 1))
    readings = {"noise": 0 * rows, "swing": 3 * np.sin(rows / 23) + 3 * np.sin(rows / 131 + 1)}.get(kind, wander)
    readings = np.full(500, 20.0) if kind == "constant" else noisy(20 + readings)
    outputs = {"swing": np.sin(rows / 23 + 1) > 0, "feedback": np.clip(0.5 + 0.3 * (20 - readings), 0, 1)}
    for found in history(log_of(readings, outputs.get(kind, steps(500))), (40, 150, 500)):
        assert found.twin is None
        assert found.notes == ["The log shows no response of y to u."]


def test_the_reported_error_is_that_of_a_free_run_on_other_readings():
    def drafty(seed):
        block = Block(load=lambda t: 3 * math.sin(t / 37 + seed) + 2 * math.sin(t / 13 - seed))
        return block.run(600, follow(steps(600, seed)), seed)

    found = identify(drafty(0), None)
    assert found.twin.readings["y"].noise == pytest.approx(0.05, rel=0.3)
    assert 0.5 < found.error["y"] / free_run_error(found.twin, drafty(1))["y"] < 2
    assert f"misses y by {found.error['y']:.2g}" in found.notes[-1]


def test_a_young_twin_gives_way_to_a_better_one():
    found = history(Block(delay=3).run(300, regulate(wandering)), (45, 60, 100, 160, 300))
    assert found[-1].twin.facts["rows"] >= 100
    assert gain_of(found[-1].twin) == pytest.approx(60, rel=0.02)


def test_a_twin_that_is_borne_out_is_kept_without_a_fit(mocker):
    twin, log = established(wandering), Block().run(1500, regulate(wandering))
    mocker.patch.dict(module.FORMS, clear=True)
    for size in (500, 1500):
        found = identify(log[:size], twin)
        assert found.twin is twin
        assert found.error["y"] < 0.1


def test_a_challenger_that_is_worse_on_held_out_rows_is_refused(mocker):
    worse = identify(Block(gain=lambda t: 55.0).run(200, regulate(wandering)), None).twin
    mocker.patch.dict(module.FORMS, {"lags": module.Form(lambda *_: worse, lambda *_: worse)})
    assert identify(Block().run(700, regulate(wandering)), established(wandering)).twin is established(wandering)


@pytest.mark.parametrize("target", [steady, wandering])
@pytest.mark.parametrize(
    "load",
    [
        lambda t: -20.0 * (t > 450),
        lambda t: -70 * math.exp(min(450 - t, 0) / 25) * (t > 450),
        lambda t: -15.0 * (t > 450 and t // 70 % 2),
    ],
    ids=["draught", "cold food", "doors"],
)
def test_a_load_is_not_put_down_to_the_gain(target, load):
    for found in after(target, load=load):
        assert gain_of(found.twin) == pytest.approx(60, rel=0.03)
        assert not found.drifted


@pytest.mark.parametrize("target", [steady, wandering])
@pytest.mark.parametrize(
    "probe",
    [
        lambda t, true, last: true if t < 450 else last,
        lambda t, true, last: true if t < 450 else last + (20 - last) / 8 + 0.03 * math.sin(t * t),
        lambda t, true, last: true if t < 450 else last + (20 - last) / 150 + 0.03 * math.sin(t * t),
    ],
    ids=["frozen", "off", "loosening"],
)
def test_a_failed_probe_teaches_nothing(target, probe):
    for found in after(target, probe=probe):
        assert found.twin is established(target)


def test_a_young_twin_learns_from_the_rows_before_a_frozen_one_and_no_others():
    log = Block().run(300, follow(steps(300, hold=6)))
    log.readings[50:] = log.readings[50]
    young = identify(log[:30], None).twin
    assert all(it.twin.facts["rows"] == 51 for it in history(log, (90, 130, 200, 300), young))


def test_a_twin_does_not_give_way_to_one_that_only_suits_an_upset():
    found = after(wandering, load=lambda t: -12.0 * (t > 450 and t // 45 % 2))
    assert all(it.twin is established(wandering) for it in found)


def test_a_challenger_gains_nothing_by_expecting_more_of_the_load(mocker):
    twin = established(wandering)
    wary = replace(twin, states=tuple(it._replace(drift=0.003) if it.load else it for it in twin.states))
    calm = replace(twin, states=tuple(it._replace(drift=1e-6) if it.load else it for it in twin.states))
    mocker.patch.dict(module.FORMS, {"lags": module.Form(lambda *_: wary, lambda *_: wary)})
    assert identify(Block(load=lambda t: 0.6 * math.sin(t / 60)).run(750, regulate(wandering)), calm).twin is calm


def test_drift_is_followed():
    found = after(wandering, gain=lambda t: 60.0 if t < 450 else 42.0)
    assert [it.drifted for it in found].count(True) == 1
    assert gain_of(found[1].twin) == pytest.approx(42, rel=0.1)
    assert gain_of(found[-1].twin) == pytest.approx(42, rel=0.03)


def test_drift_is_found_though_the_new_twin_misses_by_more_than_usual():
    def target(t):
        return 78 if 400 <= t < 600 else wandering(t)

    log = Block(gain=lambda t: 60.0 if t < 450 else 50.0).run(700, regulate(target), seed=1)
    assert identify(log, established(wandering)).drifted


def test_a_compromise_between_before_and_after_does_not_take_the_place_of_drift(mocker):
    twin, log = established(wandering), Block(gain=lambda t: 60.0 if t < 450 else 42.0).run(600, regulate(wandering))
    mocker.patch.object(module, "_earned", return_value=True)
    assert identify(log[:500], twin).twin is twin
    assert identify(log, twin).drifted


@pytest.mark.parametrize("alive", [True, False])
def test_a_young_twin_learns_from_doubted_rows_only_if_they_show_a_response(alive):
    def probe(t, true, last):
        return true if alive or t < 100 else last + (20 - last) / 8 + 0.03 * math.sin(t * t)

    control = follow(steps(250, hold=8))
    young, log = identify(Block(gain=lambda t: 150.0).run(45, control), None).twin, Block(probe=probe).run(250, control)
    log.data[100:, 1] += DOUBTED
    assert module._doubted(log, young).any() != alive
    assert (identify(log, young).twin is not young) == alive


def test_doubted_rows_teach_nothing():
    log = Block(gain=lambda t: 60.0 if t < 450 else 42.0).run(750, regulate(wandering))
    log.data[450:, 1] += DOUBTED
    assert gain_of(identify(log, established(wandering)).twin) == pytest.approx(60, rel=0.02)


def test_an_established_sign_turns_when_each_move_of_the_output_says_so():
    outputs = np.r_[established_outputs(), steps(300, 2, hold=10)]
    log = Block(gain=lambda t: 60.0 if t < 400 else -15.0).run(700, follow(outputs))
    assert gain_of(identify(log, established(wandering)).twin) < 0


def test_one_event_does_not_turn_an_established_sign():
    prior = established(wandering)
    log = Block(gain=lambda t: -15.0).run(80, lambda t, reading: float(t > 50))
    assert gain_of(identify(log, None).twin) < 0
    assert gain_of(identify(log, None, prior).twin) > 0


def test_the_dip_of_an_inverse_response_does_not_settle_the_sign():
    u = np.zeros(200)
    u[6:30:4] = 0.1, 0.2, 0.3, 0.5, 1, 1
    y = respond(lambda y, a, u: [y + (20 + 60 * (2 * a - u) - y) / 100, a + (u - a) / 40], [20, 0], u)
    first, last = history(log_of(noisy(y, noise=0.02), u), (40, 200))
    assert first.twin.facts["signs"]["y"] == {"u": -1}
    assert last.twin.facts["sensors"]["y"]["sources"]["u"]["rate"] > 0


def test_nor_do_many_rows_if_an_inverse_response_explains_those_better_too():
    u = np.r_[np.zeros(6), steps(144, hold=3), np.full(50, 0.5), np.zeros(60)]
    y = respond(lambda y, a, u: [y + (20 + 60 * (2 * a - u) - y) / 100, a + (u - a) / 40], [20, 0], u)
    log = log_of(noisy(y, noise=0.02), u)
    hasty = identify(log[:20], None).twin
    hasty = replace(hasty, facts=hasty.facts | {"rows": 250, "until": log.time[249]})
    assert hasty.facts["signs"]["y"] == {"u": -1}
    assert identify(log, hasty).twin.facts["sensors"]["y"]["sources"]["u"]["rate"] > 0


def established_outputs():
    return Block().run(400, regulate(wandering)).column("u")


def test_a_prior_serves_at_once_and_counts_until_it_is_overruled():
    prior = established(wandering)
    log = Block(gain=lambda t: 35.0).run(250, follow(np.r_[np.zeros(20), 0.02 * steps(30, hold=6), steps(200)]))
    first, hardly, later = history(log, (0, 45, 250), prior=prior)
    assert first.twin.parameters == prior.parameters
    assert hardly.twin.facts["sensors"]["y"]["time_constant"] == pytest.approx(30, rel=0.3)
    assert gain_of(later.twin) == pytest.approx(35, rel=0.03)


def test_a_quiet_window_does_not_undo_what_is_known():
    def drafts(t):
        return 2 * math.sin(t / 50) + math.sin(t / 17)

    log = Block(load=drafts).run(1600, regulate(steady))
    twin = identify(log[:400], None).twin
    for end in (1000, 1300, 1600):
        twin = identify(log[end - 600 : end], twin).twin
    assert gain_of(twin) == pytest.approx(60, rel=0.15)


def test_a_sensor_that_does_not_respond_is_named_as_an_input():
    u, outside = steps(400), 5 + 4 * np.sin(np.arange(400) / 23)
    y = respond(lambda y, u, out: [y + (out + 30 * u - y) / 15], [5.0], u, outside)
    found = identify(log_of(noisy(np.c_[y, outside]), u, rig_with(("y", "outside"))), None)
    assert found.twin.inputs == ("outside",)
    assert found.notes[-1] == "The log shows no response of outside to u, so it is taken as a measured input."
