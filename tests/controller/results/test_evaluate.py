import os
import signal
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.processes import process_rig
from support.rigs import Insistent, Scripted, heater

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.policy.agent import Constant
from qloop.controller.results.evaluation.baselines import Gains, Lever, Pairing, Pid, Switching, Thermostat
from qloop.controller.results.evaluation.evaluate import evaluate
from qloop.controller.results.evaluation.kept import FILE, kept
from qloop.controller.results.evaluation.scores import compare, costs, margin, score
from qloop.controller.results.evaluation.trials import Bench, Schedule, Trial, simulate
from qloop.controller.results.evaluation.tuning import pair, tune_pid, tune_thermostat
from qloop.controller.results.scorecard import describe_evaluation
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.run import run
from qloop.controller.runtime.session import Session
from qloop.controller.safety.gate import Gate
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import FIRST, LIMITED, LINKED, Log
from qloop.drivers.errors import InputError, QloopError, SafetyTrip

HEATING = [Pairing("T1", (Lever("Q1", 0, 100),), 60, 150)]
NARROW = [Switching(0.1)]
FIRING = {"ramp": True, "schedule": [["0min", 21], ["10min", 45], ["15min", 45]]}


@pytest.fixture(scope="module")
def novice(tmp_path_factory):
    """A heater run that has learned next to nothing, and remembers a port."""
    folder = tmp_path_factory.mktemp("novice")
    run(heater(device__port=str(folder / "no-such-port"), setpoints__target__hold=100), folder, steps=20, sim=True)
    return folder


def test_it_says_when_the_pid_wins_and_leaves_the_run_alone(novice):
    before = (novice / "run.sqlite").read_bytes()
    result = evaluate(novice, trials=4, steps=400)
    assert result["on"] == "simulator"
    assert result["scores"]["pid"]["mean"] < result["scores"]["thermostat"]["mean"]
    assert result["against"]["pid"]["policy_is"] == "worse"
    assert "The PID beats the policy" in describe_evaluation(result)
    assert (novice / "run.sqlite").read_bytes() == before


def test_the_threshold_sets_the_exit_status(novice, cli):
    assert evaluate(novice, baselines=False, trials=2, threshold=100)["passed"]
    done = cli("evaluate", novice, "--no-baselines", "--trials", 2, "--threshold", 0.1, "--json", expect=1)
    assert done.json["scores"]["policy"]["mean"] > 0.1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"on": "device"}, "--port"),
        ({"on": "twin"}, "no twin"),
        ({"on": "simulator", "port": "x"}, "only one"),
        ({"overrides": {"device.port": "x"}}, "--port"),
        ({"overrides": {"period": 1.0}}, "period was 5.0"),
        ({"trials": 1}, "two trials"),
        ({"steps": 10**9}, "limit"),
        ({"threshold": float("nan")}, "finite"),
        ({"steps": 5, "seconds": 5}, "either"),
    ],
)
def test_bad_requests_are_refused(novice, options, words):
    with pytest.raises(InputError, match=words):
        evaluate(novice, **options)


def test_every_agent_meets_the_same_setpoints():
    rig = heater()
    model, schedule = partial(open_simulator, rig), Schedule.of(rig, 2, 300)
    idle, busy = (
        simulate(rig, model, agent, schedule) for agent in (Constant((0.0,)), Thermostat(rig, HEATING, NARROW))
    )
    assert all(np.array_equal(a.log.setpoints, b.log.setpoints) for a, b in zip(idle, busy, strict=True))
    assert not np.array_equal(idle[0].log.setpoints, idle[1].log.setpoints)


def test_every_agent_meets_the_same_episodes():
    rig = load_rig("gym:Taxi-v4")
    model, schedule = partial(open_simulator, rig), Schedule.of(rig, 5, 10)
    runs = (
        simulate(rig, model, agent, replace(schedule, steps=n))
        for agent, n in ((Constant((0.0,)), 3), (Insistent(), 9))
    )
    first, second = ([trial.log.readings[0, 0] for trial in trials] for trials in runs)
    assert first == second
    assert len(set(first)) > 1


@pytest.mark.parametrize(
    ("gains", "aims", "levers"),
    [
        ({"y": {"u": -0.4}}, [-10, 10], {"y": [("u", 100, 0)]}),
        ({"y": {"u": 0.4, "v": -0.3, "w": 0}}, [0, 40], {"y": [("u", 0, 100), ("v", 100, 0)]}),
        (
            {"y": {"u": 0.1, "v": 0.4}, "z": {"u": 0.4, "v": 0.1}},
            [32, 45],
            {"y": [("v", 0, 100)], "z": [("u", 0, 100)]},
        ),
    ],
    ids=["cooler", "heater and fan", "crossed loops"],
)
def test_the_pid_finds_its_actuators_and_beats_the_thermostat(tmp_path, mocker, gains, aims, levers):
    mocker.patch("qloop.controller.results.evaluation.tuning.STEPS", 1)  # one trial for each set of gains
    rig = load_rig(process_rig(tmp_path, gains, aims, delay=2))
    model, schedule = partial(open_simulator, rig), Schedule.of(rig, 3)
    pairings = pair(rig, model)
    assert {it.sensor: list(it.levers) for it in pairings} == levers
    pid = simulate(rig, model, Pid(rig, pairings, tune_pid(rig, model, pairings, [0.5] * len(pairings), 0)), schedule)
    thermostat = Thermostat(rig, pairings, tune_thermostat(rig, model, pairings, 0))
    assert compare(pid, simulate(rig, model, thermostat, schedule), schedule)["policy_is"] == "better"


@pytest.mark.parametrize(
    "keys", [{"actuators__Q1__levels": [0, 100]}, {"actuators__Q1__max_step": 25}], ids=["relay", "rate-limited"]
)
def test_a_pid_keeps_to_the_levels_where_it_must(keys):
    rig = heater(setpoints__target__value=40, **keys)
    pid = Pid(rig, HEATING, [Gains(0.1, 140, 5)])
    log = simulate(rig, partial(open_simulator, rig), pid, Schedule.of(rig, 2))[0].log
    assert set(log.column("Q1")) <= set(rig.actuators["Q1"].levels)
    assert np.abs(np.diff(log.column("Q1")[:-1])).max() <= (rig.actuators["Q1"].max_step or 100)
    assert log.column("T1")[300:].mean() == pytest.approx(40, abs=0.2)


@pytest.mark.parametrize(
    ("setpoint", "steps", "warm_up"),
    [
        ({"range": [30, 55]}, 720, 0),
        ({"value": 40}, 720, 240),
        (FIRING, 180, 0),
        ({"schedule": [["0min", 30], ["10min", 45]]}, 240, 0),
        ({"schedule": [["0min", 30], ["10min", 45]], "repeat": "25min"}, 900, 0),
        ({"schedule": [["06:00", 45], ["22:00", 30]]}, 17_280, 0),
        ({"schedule": [["2030-01-01 00:00", 30], ["2031-01-01 00:00", 45]], "ramp": True}, 7 * 17_280, 0),
    ],
)
def test_a_trial_takes_in_the_whole_schedule(setpoint, steps, warm_up):
    schedule = Schedule.of(heater(setpoints__target=setpoint))
    assert (schedule.steps, schedule.warm_up) == (steps, warm_up)


def test_the_climb_to_a_fixed_setpoint_counts_only_for_overshoot():
    rig = heater(setpoints__target__value=45)
    schedule = Schedule.of(rig, 2, 100)
    trials = simulate(rig, partial(open_simulator, rig), Thermostat(rig, HEATING, NARROW), schedule)
    found = score(rig, trials, schedule)["sensors"]["T1"]
    assert (len(trials[0].log.transitions), found["changes"]) == (100, 2)
    assert found["worst"] < 3


def test_a_thermostat_has_hysteresis():
    rig = heater(sensors__T1__limit=None, actuators__Q1={"levels": [-100, 0, 100], "safe": 0})
    both = [replace(HEATING[0], levers=(Lever("Q1", -100, 100),))]
    errors = [0.5, 1.5, -0.5, -1.5, 0.5, 2.5, 0.5, -0.5, -2.5, -0.5, 0.5]

    def outputs(pairings):
        thermostat = Thermostat(rig, pairings, [Switching(2)])
        return [thermostat.choose((40 - error, 40, 0), -1)[0] / 100 for error in errors]

    assert outputs(HEATING) == [0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 0]
    assert outputs(both) == [0, 0, 0, 0, 0, 1, 1, 0, -1, -1, 0]


def test_the_derivative_is_filtered_and_the_integral_does_not_wind_up():
    pid = Pid(heater(actuators__Q1={"range": [0, 100], "safe": 0}), HEATING, [Gains(0.01, 100, 450)])
    assert {pid.choose((40, 200, 0), -1) for _ in range(50)} == {(100,)}
    assert pid.choose((40, 40, 0), -1) == (0,)
    assert pid.choose((39, 39, 0), -1) == pytest.approx([9])  # unfiltered, it would be 90


def test_along_a_ramp_the_derivative_does_not_hold_the_pid_back():
    def output(setpoint):
        rig = heater(actuators__Q1={"range": [0, 100], "safe": 0}, setpoints__target=setpoint)
        pid = Pid(rig, HEATING, [Gains(0.1, 1e9, 20)])
        return [pid.choose((30 + k, 35 + k, 0), -1) for k in range(20)][-1][0]

    assert (output(FIRING), output({"value": 40})) == pytest.approx((50, 10), abs=0.01)


def test_in_a_band_the_baselines_aim_inside_and_time_outside_is_scored(tmp_path):
    run(load_rig("room", {"learning.method": "online"}), tmp_path, steps=5, sim=True)
    result = evaluate(tmp_path, trials=2)
    for name in ("pid", "thermostat"):
        assert 19 < result[name]["loops"][0]["aim"] < 22
        assert result["scores"][name]["outside"]["T"] < 0.2 < result["scores"]["policy"]["outside"]["T"]
        assert result["scores"][name]["sensors"] == {}
    assert "T time outside band" in describe_evaluation(result)


def test_the_aim_keeps_its_distance_from_an_edge_that_moves():
    night = {"schedule": [["06:00", 19], ["22:00", 15]]}
    rig = load_rig("room", {"cost": "heat + max(0, low - T) + max(0, T - 22)", "setpoints.low": night})
    (pairing,) = pair(rig, partial(open_simulator, rig))
    assert [pairing.band((0.3, low), 0.1) for low in (19, 15, 21.5)] == pytest.approx([19.5, 15.5, 21.75])


def test_a_twin_meets_its_measured_inputs_and_the_policy_beats_the_pid(tmp_path):
    run("hotend", tmp_path, steps=720, sim=True)
    result = evaluate(tmp_path, on="twin", trials=2)
    assert result["scores"]["policy"]["mean"] < 0.7 * result["scores"]["pid"]["mean"]
    assert set(kept(tmp_path, load_rig("hotend")).first["policy"].column("fan")) == {0, 1}


def test_it_follows_an_operators_schedule_and_keeps_its_result_while_the_run_is_held(tmp_path):
    rig = heater(setpoints__target=FIRING)
    run(rig, tmp_path, steps=5, sim=True)
    with Session(rig, tmp_path, 0) as session:
        session.schedules.replace("target", [["0min", 25], ["5min", 35]], ramp=True)
        session.store.flush()
        result = evaluate(tmp_path, trials=2, baselines=False)
    found = kept(tmp_path, rig)
    assert found.result == result
    assert found.first["policy"].column("target")[[29, -1]].tolist() == [30, 35]
    (tmp_path / FILE).write_bytes((tmp_path / FILE).read_bytes()[:300])
    assert kept(tmp_path, rig) is None


@pytest.mark.parametrize("name", ["online", "process-twin", "local-twin"])
def test_a_run_of_format_1_is_scored(tmp_path, name):
    zipfile.ZipFile(Path(__file__).parents[1] / "store" / "format-1.zip").extractall(tmp_path)
    assert np.isfinite(evaluate(tmp_path / name, trials=2, steps=20, baselines=False)["scores"]["policy"]["mean"])
    with RunReader(tmp_path / name) as reader:
        assert reader.format == 1


def test_on_a_device_each_firing_begins_from_cold():
    rig = heater(setpoints__target=FIRING)
    bench = Bench(rig, open_simulator(rig), Gate(rig, Actions(rig)), Schedule.of(rig, on_device=True))
    for trial in bench.measure(Thermostat(rig, HEATING, NARROW)) + bench.measure(Thermostat(rig, HEATING, NARROW)):
        assert trial.log.column("T1")[[0, -1]] == pytest.approx([21, 45], abs=2)


def test_on_a_device_a_dead_sensor_is_caught(tmp_path):
    run("heater", tmp_path, steps=400, sim=True)
    device = Scripted([21])
    with pytest.raises(SafetyTrip, match="T1"):
        evaluate(tmp_path, device=device, baselines=False, say=lambda text: None)
    assert device.acts[-1] == 0


def test_a_pid_is_behind_the_gate():
    rig = heater(setpoints__target__value=55, sensors__T1__limit={"max": 45})
    pid = Pid(rig, HEATING, [Gains(0.03, 140, 0)])
    log = simulate(rig, partial(open_simulator, rig), pid, Schedule.of(rig, 2))[0].whole
    assert log.marked(LIMITED).any()
    assert not log.column("Q1")[log.marked(LIMITED)].any()
    assert set(log.column("Q1")) - set(rig.actuators["Q1"].levels)


def test_figures_worked_out_on_paper():
    readings, outputs = [20, 30, 43, 42, 41, 40], [100, 100, 0, 50, 50, 0]
    flags = [FIRST, LINKED, LINKED | LIMITED, LINKED, LINKED, LINKED]
    rows = [[5 * i, flags[i], 0, abs(t - 40) * (i > 0), t, 40, outputs[i]] for i, t in enumerate(readings)]
    trial = Trial(Log(heater(), np.array(rows, float)))
    found = score(heater(), [trial, trial], Schedule(2, 5, False))
    assert found["mean"] == pytest.approx(16 / 5)
    assert found["sensors"]["T1"] == pytest.approx(
        {"error": 3.2, "worst": 10, "overshoot": 3, "settling_seconds": 20, "changes": 2}
    )
    assert found["actuators"]["Q1"] == pytest.approx({"use": 0.6, "movement": 0.3, "switches_an_hour": 2 * 3600 / 25})
    pulsed = heater(actuators__Q1__window=1)  # two periods of five windows, and the change from full to nothing
    found_pulsed = score(pulsed, [Trial(Log(pulsed, trial.log.data))] * 2, Schedule(2, 5, False))
    assert found_pulsed["actuators"]["Q1"]["switches_an_hour"] == pytest.approx(21 * 3600 / 25)
    assert (found["effort"], found["movement"], found["crossings"]) == pytest.approx((0.6, 0.3, 2))
    assert margin(np.array([1.0, 2.0, 3.0])) == pytest.approx(4.303 / 3**0.5, rel=1e-3)


def test_a_trip_loses_whatever_the_cost():
    rig, schedule = heater(setpoints__target__value=55), Schedule(2, 100, False)
    tripped = simulate(rig, lambda seed: Scripted([55] * 3 + [np.nan]), Constant((0.0,)), schedule)
    cold = simulate(rig, lambda seed: Scripted([20]), Constant((0.0,)), schedule)
    assert costs(tripped, schedule).max() < costs(cold, schedule).min()
    assert compare(tripped, cold, schedule)["policy_is"] == "worse"


def test_an_environment_is_scored_by_the_return_of_an_episode(tmp_path):
    run(load_rig("gym:CliffWalking-v1", {"learning.method": "replay"}), tmp_path, steps=3000)
    result = evaluate(tmp_path, trials=3, steps=50, threshold=-14)
    assert (result["measure"], result["passed"]) == ("return an episode", True)
    assert result["scores"]["policy"]["trials"] == [-13] * 3
    assert (result["scores"]["nothing"]["mean"], result["scores"]["nothing"]["cut_off"]) == (-50, 3)
    assert not evaluate(tmp_path, trials=2, baselines=False, threshold=-12)["passed"]


def test_on_a_board_it_says_so_and_ends_safe(novice):
    with virtual_board("heater", stepped=True, tcp=0) as board:
        result = evaluate(novice, port=board.port, trials=2, say=lambda text: None)
        assert board.outputs == {"Q1": 0}
    assert (result["on"], result["simulated"]) == ("device", True)
    assert "on a virtual device" in describe_evaluation(result)
    assert result["scores"]["pid"]["mean"] < result["scores"]["policy"]["mean"]


def test_a_tripped_run_drives_no_device(tmp_path):
    with pytest.raises(SafetyTrip):
        run(heater(), tmp_path, steps=100, device=Scripted([20, np.nan]))
    device = Scripted([20])
    with pytest.raises(SafetyTrip, match="qloop clear"):
        evaluate(tmp_path, device=device)
    assert (device.acts, device.closed) == ([], True)
    assert evaluate(tmp_path, trials=2, steps=5, baselines=False)["on"] == "simulator"


def test_a_trip_on_a_device_ends_the_evaluation(novice):
    device = Scripted([20, np.nan])
    with pytest.raises(SafetyTrip, match="under policy"):
        evaluate(novice, device=device, baselines=False, say=lambda text: None)
    assert (device.acts[-1], device.closed) == (0, True)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_a_signal_ends_it_with_the_outputs_safe():
    rig, device = heater(), Scripted([20, 20, lambda: signal.raise_signal(signal.SIGTERM) or 20, 20])
    with pytest.raises(QloopError, match="stopped"):
        Bench(rig, device, Gate(rig, Actions(rig)), Schedule(2, 50, False)).measure(Thermostat(rig, HEATING, NARROW))
    assert (max(device.acts), device.acts[-1]) == (100, 0)


@pytest.mark.long
@pytest.mark.parametrize("on", ["simulator", "twin"])
def test_a_twin_run_beats_the_thermostat(tmp_path, on):
    run("heater", tmp_path, sim=True)
    result = evaluate(tmp_path, on=on)
    assert (result["on"], result["pid"]["tuned_on"]) == (on, on)
    assert result["against"]["thermostat"]["policy_is"] == "better"
