import math

import numpy as np
import pytest
from support.logged import Block, crossed_tanks, follow, gain_of, log_of, noisy, regulate, respond, rig_with, steps

from qloop.controller.kernels.native import compiled, run
from qloop.controller.learning.twin.lags.fit import fit, nodes_of
from qloop.controller.model.prediction import free_run, free_run_error
from qloop.controller.store.rows import FALSE_READING, FIRST, LINKED, Log


def root(depth):
    return math.sqrt(max(depth, 0))


# Each is a step of the state, whose first element is read, and that state at rest.
PLANTS = {
    "a cooler": (lambda y, u: [y + (80 - 50 * u - y) / 20], [80]),
    "three lags": (lambda y, a, b, u: [y + (20 + a - y) / 25, a + (b - a) / 9, b + (60 * u - b) / 5], [20, 0, 0]),
    "inverse response": (lambda y, a, u: [y + (20 + 60 * (1.8 * a - 0.8 * u) - y) / 30, a + (u - a) / 8], [20, 0]),
    "an integrator": (lambda y, a, u: [y + a - 0.5, a + (u - a) / 4], [50, 0]),
    "ringing": (lambda y, v, u: [y + v, 0.9 * v + 0.04 * (30 + 30 * u - y)], [30, 0]),
    "a dead zone": (lambda y, u: [y + (20 + 80 * max(u - 0.25, 0) - y) / 20], [20]),
    "a valve curve": (lambda y, u: [y + (20 + 60 * u * u - y) / 20], [20]),
    "radiation": (lambda y, u: [y + 3 * u - 0.02 * (y - 20) - 6e-4 * (y - 20) ** 2], [20]),
    "two tanks": (lambda y, a, u: [y + 0.6 * (root(a) - root(y)), a + 5 * u - 0.6 * root(a)], [0, 0]),
    "a floor": (lambda y, u: [max(y + 3 * (u - 0.6), 10)], [10]),
    "a wall": (lambda y, w, u: [y + 4 * u - 0.1 * (y - w) - 0.02 * (y - 20), w + (y - w) / 80], [20, 20]),
}


@pytest.mark.parametrize("name", PLANTS)
def test_a_plant_is_foreseen_from_its_outputs_alone(name):
    first, second = (log_of(noisy(respond(*PLANTS[name], steps(500, k)), k), steps(500, k)) for k in (1, 2))
    twin = fit(first, None)
    assert free_run_error(twin, second)["y"] < 0.03 * second.readings.std()
    assert len(twin.states) <= 5


def test_a_plain_plant_gets_a_plain_twin_with_its_dead_time_and_noise():
    twin = fit(Block(delay=9).run(300, follow(steps(300))), None)
    assert twin.delay in (8, 9)
    assert [it.load for it in twin.states] == [False, False, True]
    assert twin.readings["y"].noise == pytest.approx(0.05, rel=0.15)
    assert gain_of(twin) == pytest.approx(60, rel=0.01)
    assert twin.facts["notes"][0].startswith("In the twin, y has a time constant of 29.")


def test_a_dead_zone_keeps_a_slope():
    twin = fit(log_of(noisy(respond(*PLANTS["a dead zone"], steps(400))), steps(400)), None)
    step, moved = compiled(twin.step), []
    for output in (0.0, 0.1, 0.2, 0.5):
        point = np.r_[20.0, np.zeros(len(twin.point) - 2), output]
        run(step, point, point)
        moved.append(point[0])
    assert np.all(np.diff(moved) > 0)
    assert moved[2] - moved[0] < 0.15 * (moved[3] - moved[0])


@pytest.mark.parametrize(
    ("sensor", "stops"),
    [({"range": [0, 50]}, True), ({"range": [0, 100]}, False), ({"range": [0, 50], "limit": {"max": 55}}, False)],
    ids=["at the end of the range", "inside it", "short of a limit"],
)
def test_a_reading_that_dwells_is_taken_for_a_stop_only_where_that_can_hide_no_harm(sensor, stops):
    readings = noisy(respond(lambda y, u: [min(y + (20 + 60 * u - y) / 30, 50)], [20], steps(400)))
    twin = fit(log_of(readings, steps(400), rig_with({"y": sensor})), None)
    assert any(name.startswith("_ceiling") for name in twin.parameters) == stops


def test_a_twin_of_a_little_of_the_range_is_sane_over_all_of_it():
    low, high = (log_of(noisy(respond(*PLANTS["radiation"], u)), u) for u in (0.1 * steps(200), np.ones(200)))
    foreseen = free_run(fit(low, None), high)[:, 0]
    assert np.all(np.diff(foreseen) > -1e-6)
    assert 0.7 < (foreseen[-1] - 20) / (high.readings[-1, 0] - 20) < 2.5


def test_rounding_counts_as_noise():
    log = Block().run(300, regulate(lambda t: 45))
    log.readings[:] = np.round(log.readings * 2) / 2
    assert fit(log, None).readings["y"].noise == pytest.approx(0.5 / math.sqrt(12), rel=0.25)


def test_coupled_loops_with_dead_times_of_their_own():
    def heaters(seed):
        u, v = steps(500, seed), steps(500, seed + 10, hold=27)
        late, later = np.r_[np.zeros(2), u[:-2]], np.r_[np.zeros(5), v[:-5]]
        a = respond(lambda y, c, u, v: [y + (20 + 50 * u + c - y) / 25, c + (15 * v - c) / 10], [20, 0], late, later)
        b = respond(lambda y, v: [y + (20 + 40 * v - y) / 15], [20], later)
        return log_of(noisy(np.c_[a, b], seed), np.c_[u, v], rig_with("ab", "uv"))

    twin = fit(heaters(0), None)
    assert twin.delay == 2
    assert gain_of(twin, "a", "u") == pytest.approx(50, rel=0.03)
    assert list(twin.facts["sensors"]["b"]["sources"]) == ["v"]
    assert max(free_run_error(twin, heaters(1)).values()) < 0.15


def test_a_sensor_that_shares_the_causes_does_not_stand_in_for_them():
    twin = fit(crossed_tanks(np.c_[steps(150, hold=12), steps(150, hold=12)]), None)
    assert [set(it["sources"]) for it in twin.facts["sensors"].values()] == [{"u", "v"}] * 2


def test_tanks_that_have_drained_are_taken_for_tanks():
    pulses = np.zeros((70, 2))
    pulses[30::8, 0] = pulses[34::8, 1] = np.linspace(0.3, 1, 5)
    nodes = nodes_of(fit(crossed_tanks(pulses, seed=1), None))
    assert ["bottom" in it.body.values for it in nodes.values()] == [True, True]


def test_a_hidden_tank_is_not_taken_to_be_empty_above_a_full_one():
    twin = fit(crossed_tanks(np.c_[steps(200, hold=12), steps(200, 9, hold=17)]), None)
    assert max(free_run_error(twin, crossed_tanks(np.zeros((40, 2)))).values()) < 3


def test_an_inverse_response_behind_two_lags():
    def move(y, a, b, u):
        return [y + (20 + 60 * (2 * b - a) - y) / 100, a + (u - a) / 12, b + (a - b) / 26]

    u, other = steps(200), steps(300, 9, hold=60)
    twin = fit(log_of(noisy(respond(move, [20, 0, 0], u)), u), None)
    assert free_run_error(twin, log_of(noisy(respond(move, [20, 0, 0], other), 9), other))["y"] < 0.3


def test_a_poor_first_twin_does_not_hide_the_response():
    u = np.zeros(300)
    u[[10, 22, 44, 45, 46, *range(56, 61), *range(88, 97)]] = 1
    y = respond(lambda y, a, u: [y + (20 + 60 * (2 * a - u) - y) / 90, a + (u - a) / 42], [20, 0], np.roll(u, 7))
    log = log_of(np.round(noisy(y, noise=0.06) / 1.2) * 1.2, u)
    first = fit(log[:80], None)
    assert gain_of(first) < 0 < gain_of(fit(log, first))


def test_a_sensor_on_the_way_is_modelled_and_drives_the_next():
    def fridge(seed):
        u, door = steps(600, seed, hold=8), noisy(np.zeros(600), seed + 5, 0.2)
        air = respond(lambda y, u, door: [y + (60 - 40 * u - y) / 6 + door], [60], u, door)
        beer = respond(lambda y, air: [y + (air - y) / 40], [60], air)
        return log_of(noisy(np.c_[beer, air], seed, 0.02), u, rig_with(("beer", "air")))

    twin = fit(fridge(0), None)
    assert twin.facts["signs"] == {"beer": {}, "air": {"u": -1}}
    assert [set(it["sources"]) for it in twin.facts["sensors"].values()] == [{"air"}, {"u"}]
    assert free_run_error(twin, fridge(1))["beer"] < 0.6


@pytest.mark.parametrize("fan", ["measured", "switch", "ours"])
def test_a_fan_multiplies_the_rise(fan):
    sensors = {"y": {"range": [0, 100]}, "fan": {"values": [0, 1]} if fan == "switch" else {"range": [0, 1]}}
    rig = rig_with("y", ("u", "fan")) if fan == "ours" else rig_with(sensors)

    def hot_end(seed):
        u, speed = steps(500, seed, hold=45), np.round(steps(500, seed + 10, hold=31))
        y = noisy(respond(lambda y, u, s: [y + 2 * u - (0.02 + 0.03 * s) * (y - 20)], [20], u, speed), seed)
        return log_of(y, np.c_[u, speed], rig) if fan == "ours" else log_of(np.c_[y, speed], u, rig)

    twin = fit(hot_end(0), None)
    assert list(twin.readings) == ["y"]
    assert free_run_error(twin, hot_end(1))["y"] < 0.3


def test_an_actuator_that_does_nothing_gets_no_path():
    log = Block().run(300, follow(steps(300)))
    twin = fit(log_of(log.readings, np.c_[log.outputs, steps(300, 5, hold=13)], rig_with("y", "uv")), None)
    assert list(twin.facts["sensors"]["y"]["sources"]) == ["u"]


def test_a_log_may_begin_on_a_device_at_work():
    first, second = (Block().run(500, follow(steps(500, k)), k)[135:] for k in (0, 1))
    twin = fit(first, None)
    assert gain_of(twin) == pytest.approx(60, rel=0.02)
    assert free_run_error(twin, second)["y"] < 0.4  # how warm its element was at first is not known


def test_gaps_false_readings_and_new_episodes_do_not_spoil_the_fit():
    one, two = (Block().run(200, follow(steps(200, k)), k) for k in (0, 1))
    data = np.vstack([one.data, two.data])
    data[:, 0] = np.arange(400)
    data[50:53, 1], data[50:53, 4], data[53, 1], data[96, 1] = FALSE_READING, -127, 0, 0
    data[300, 4] = np.nan
    assert data[200, 1] == FIRST != LINKED
    twin = fit(Log(one.rig, np.delete(data, range(88, 96), axis=0)), None)
    assert gain_of(twin) == pytest.approx(60, rel=0.01)
    assert twin.readings["y"].noise < 0.06


def test_a_free_run_uses_the_first_reading_and_no_other():
    twin, warmer = fit(Block().run(200, follow(steps(200))), None), Block().run(200, follow(steps(200, 1)))
    warmer.readings[:] += 1.5  # the room, another day
    assert free_run_error(twin, warmer)["y"] < 0.15
    blind = Log(warmer.rig, warmer.data.copy())
    blind.readings[1:] = 33
    assert free_run(twin, blind) == pytest.approx(free_run(twin, warmer))


def test_an_upset_counts_as_one_event():
    twin = fit(Block(load=lambda t: -90.0 * (150 < t < 160)).run(400, regulate(lambda t: 45)), None)
    assert gain_of(twin) == pytest.approx(60, rel=0.06)


def test_a_prior_counts_where_the_log_says_little():
    prior, log = fit(Block().run(200, follow(steps(200))), None), Block().run(24, follow(0.1 * steps(24, hold=5)), 3)
    alone, helped = fit(log, None), fit(log, None, prior)
    assert gain_of(helped) == pytest.approx(60, rel=0.05)
    assert alone is None or gain_of(alone) != pytest.approx(60, rel=0.05)


def test_a_step_test_may_begin_with_its_step():
    assert gain_of(fit(Block().run(200, lambda t, reading: 0.5), None)) == pytest.approx(60, rel=0.02)


def test_slow_effects_are_learned_though_the_form_is_not_quite_right():
    def move(y, z, u):  # a gain that the second state bends, which no piece of the network can do
        return [y + (20 + 60 * z / (0.7 + 0.5 * z) - y) / 25, z + (u - z) / 15]

    first, second = (log_of(noisy(respond(move, [20, 0], steps(800, k)), k, 0.003), steps(800, k)) for k in (1, 2))
    assert free_run_error(fit(first, None), second)["y"] < 0.42
