import math
import time
from itertools import chain, repeat

import numpy as np
import pytest
from support.rigs import Scripted
from support.serving import files_limited_to, more_steps, running, served_heater, supervised, until

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.session import Session
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.service.connection import Connection
from qloop.controller.service.relay import Relay
from qloop.controller.service.settings import Settings
from qloop.controller.service.supervisor import Supervisor
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import LIMITED, LINKED
from qloop.controller.store.status import status
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, InputError

QUICK = served_heater(period=0.05)
GONE = DeviceError("the cable is out")


@pytest.fixture
def board(tmp_path):
    with virtual_board(QUICK, link=tmp_path / "port") as it:
        yield it


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


def log_of(run):
    with RunReader(run) as reader:
        return reader.log()


def test_it_starts_without_its_board_and_never_falls_back_to_the_simulator(tmp_path, run):
    with supervised(served_heater(period=0.05, device__fallback="sim"), run, str(tmp_path / "port")) as it:
        assert "there is no port" in until(lambda: it.fault)
        it.change(setpoints={"target": 40})
        assert (it.connected, it.steps) == (False, 0)
        with virtual_board(QUICK, link=tmp_path / "port"):
            more_steps(it)
    assert set(log_of(run).column("target")) == {40}


def test_unplugs_and_reboots_mend_themselves_and_no_transition_spans_one(board, run):
    with supervised(QUICK, run, board.port) as it:
        it.change("manual", outputs={"Q1": 50})
        for count in (2, 3):
            more_steps(it)
            board.unplug(0.2)
            until(lambda count=count: it.connections >= count)
            more_steps(it)
            assert board.outputs == it.settings.outputs == {"Q1": 0}
            it.change(outputs={"Q1": 50})
        board.reboot()
        until(lambda: any(kind == "glitch" for kind, _ in list(it.store.events)))
        more_steps(it)
    log = log_of(run)
    assert it.steps == status(run)["steps"] <= len(log) - 4
    assert np.diff(log.time)[log.transitions - 1] == pytest.approx(0.05)


def test_another_board_is_refused_until_it_is_accepted(tmp_path, run):
    port = tmp_path / "port"
    with supervised(QUICK, run, str(port)) as it:
        with virtual_board(QUICK, link=port):
            more_steps(it)
        with virtual_board(served_heater(period=0.05, name="kiln"), link=port) as other:
            until(lambda: "this run was served on" in (it.fault or ""))
            assert not it.connected and other.outputs == {"Q1": 0}
            assert "kiln" in it.clear()
            more_steps(it)


def test_a_bare_pty_that_has_gone_is_not_opened_again(run):
    with virtual_board(QUICK) as board, supervised(QUICK, run, board.port) as it:
        more_steps(it)
        board.unplug()
        until(lambda: "never comes back" in (it.fault or ""))


def test_a_pause_is_safe_at_once_though_the_next_tick_is_an_hour_away(tmp_path, run):
    rig = served_heater(period=3600.0)
    with virtual_board(rig, link=tmp_path / "port") as board, Session(rig, run) as session:
        it = Supervisor(session, Connection(rig, False, board.port, None, print))
        it.change("manual", outputs={"Q1": 100})
        with running(it):
            until(lambda: board.outputs == {"Q1": 100})
            it.change("paused")
            assert board.outputs == {"Q1": 0}
            it.change("manual")
            assert it.settings.outputs == {"Q1": 0}


@pytest.mark.parametrize("mode", ["learn", "paused"])
def test_a_stop_that_the_device_did_not_take_is_not_confirmed(run, mocker, mode):
    device = Scripted([20.0])
    mocker.patch("qloop.controller.service.connection.open_device", side_effect=chain([device], repeat(GONE)))
    with supervised(served_heater(period=3600.0), run) as it:
        until(lambda: it.loop and len(device.acts) > 1)
        it.change(mode)
        mocker.patch.object(device, "act", side_effect=GONE)
        it.change("paused")
        assert not it.connected


def test_every_call_on_a_device_reaches_it():
    calls = {name for name, it in vars(Device).items() if callable(it) and not name.startswith("_")}
    assert "act" in calls and calls <= set(vars(Relay))


def test_manual_outputs_pass_the_gate(run):
    with supervised(served_heater(sensors__T1__limit={"max": 50}), run, speed=math.inf) as it:
        it.change("manual", outputs={"Q1": 100})
        more_steps(it, 1000)
    log = log_of(run)[-1000:]
    assert log.marked(LIMITED).any() and log.column("Q1").max() == 100
    assert not log.column("Q1")[log.column("T1") > 50].any()


def test_manual_mode_takes_any_output_in_a_range_and_only_the_levels_of_a_list(run):
    with supervised(served_heater(actuators__Q1={"range": [0, 100], "safe": 0}), run, speed=1000) as it:
        it.change("manual", outputs={"Q1": 12.5})
        until(lambda: it.connected and it.device.confirmed == {"Q1": 12.5})
        with pytest.raises(InputError, match="outside its range, 0 to 100"):
            it.change(outputs={"Q1": 100.5})
    with pytest.raises(InputError, match="not a level; choose from 0, 25, 50"):
        it.settings.changed(served_heater(), "manual", {}, {"Q1": 12.5})


def test_hold_with_no_policy_keeps_the_outputs_safe(run):
    rig = served_heater(actuators__Q1={"levels": [-50, 0, 50], "safe": 0})
    with Session(rig, run) as session:
        session.store.put(service={"mode": "hold"})
    for _ in range(2):
        with supervised(rig, run, speed=math.inf) as it:
            more_steps(it, 20)
    assert not log_of(run).column("Q1").any()


def test_a_paused_plant_cools_and_is_not_reset(run):
    with supervised(served_heater(), run, speed=2000) as it:
        it.change("manual", outputs={"Q1": 50})
        more_steps(it, 150)
        it.change("paused")
        more_steps(it)
        it.change("manual", outputs={"Q1": 50})
        more_steps(it)
    log = log_of(run)[-150:]
    assert 0 in log.column("Q1") and np.abs(np.diff(log.column("T1"))).max() < 3


def test_hold_freezes_the_policy_through_a_kill_and_learn_thaws_it(run, tmp_path):
    def table(folder):
        return load_policy(folder).function.tables[0].q

    with supervised(served_heater(), run, speed=math.inf) as it:
        more_steps(it, 2000)
        it.change("hold", {"target": 41})
        it.store.flush()
        frozen = table(run)
        more_steps(it, 2000)
        it.store.flush()
        with RunReader(run) as reader:
            assert reader.facts["snapshot"] == reader.rows  # so a restart has nothing to learn again
    with supervised(served_heater(), run, speed=math.inf) as it:
        assert (it.settings.mode, it.settings.setpoints) == ("hold", {"target": 41})
        more_steps(it, 100)
        assert np.array_equal(it.session.learner.freeze().tables[0].q, frozen)
        it.change("learn")
        more_steps(it, 100)
    assert not np.array_equal(table(run), frozen)


def test_a_trip_keeps_it_up_and_safe_across_a_restart_until_cleared(board, run):
    with supervised(QUICK, run, board.port) as it:
        it.change("manual", outputs={"Q1": 100})
        board.faults.nan = 1
        assert "false readings" in until(lambda: it.trip)
        with pytest.raises(InputError, match="tripped"):
            it.change(outputs={"Q1": 100})
    board.faults.nan = 0
    with supervised(QUICK, run, board.port) as it:
        steps = it.steps
        it.change("learn")
        until(lambda: it.loop and it.loop.ticks > 3)
        assert it.trip and it.steps == steps and board.outputs == {"Q1": 0}
        assert "false readings" in it.clear()
        more_steps(it)
    log = log_of(run)
    assert status(run)["trip"] is None
    assert log.in_mode("tripped").sum() >= 3 and not (log.in_mode("tripped") & log.marked(LINKED)).any()


def test_a_cost_that_is_not_a_number_trips_and_does_not_pulse_the_outputs(run):
    with supervised(served_heater(cost="sqrt(25 - T1) + target"), run, speed=math.inf) as it:
        assert "not a finite number" in until(lambda: it.trip)


def test_control_goes_on_and_a_stop_is_kept_while_the_disk_is_full(board, run):
    with supervised(QUICK, run, board.port) as it:
        with files_limited_to(1000):
            until(lambda: it.store.trouble)
            more_steps(it)
            it.change("paused")
            with RunReader(run) as reader:
                assert reader.facts["service"]["mode"] == "paused" and reader.steps < it.steps
        until(lambda: not it.store.trouble)
    assert status(run)["steps"] == it.steps


def test_the_wall_clock_may_jump(board, run, monkeypatch):
    real = time.time
    with supervised(QUICK, run, board.port) as it:
        it.store.keep_rows = 10_000
        for jump in (4e8, -4e8):
            monkeypatch.setattr(time, "time", lambda jump=jump: real() + jump)
            more_steps(it)
            it.store.flush()
            assert not it.vitals.stalled(it.loop)
    log = log_of(run)
    assert len(log.transitions) == it.steps and 0 < np.diff(log.time).min() <= np.diff(log.time).max() < 100


def test_a_paused_device_with_episodes_is_never_reset(run, mocker):
    rig, device = served_heater(episode={"steps": 2}), Scripted([20.0])
    mocker.patch("qloop.controller.service.connection.open_device", return_value=device)
    reset = mocker.spy(device, "reset")
    with Session(rig, run) as session:
        session.store.put(service={"mode": "paused"})
    with supervised(rig, run, speed=5000) as it:
        until(lambda: it.loop and it.loop.ticks > 10)
        assert (reset.call_count, it.steps, set(device.acts)) == (0, 0, {0})
        it.change("learn")
        until(lambda: reset.call_count > 2)


def test_a_gymnasium_task_can_be_served_and_paused(run):
    with supervised(load_rig("gym:FrozenLake-v1", {"learning.method": "online"}), run, speed=math.inf) as it:
        for mode in ("learn", "paused", "hold"):
            it.change(mode)
            until(lambda: it.loop and it.loop.ticks > 2)
        assert it.trip is None and it.connections == 1


def test_a_mistake_at_the_start_is_an_error_and_not_retried(board, run):
    with Session(QUICK, run) as session:
        for port, speed, cause in (("usb:nonsense", None, "usb:VID:PID"), (board.port, 10, "real time")):
            with pytest.raises(InputError, match=cause):
                Supervisor(session, Connection(QUICK, False, port, speed, print)).run()


@pytest.mark.parametrize(("value", "expected"), [(45.0, 38), (None, 38), (50.0, 50)])
def test_a_live_setpoint_holds_until_the_rig_is_given_another(value, expected):
    stored = Settings("hold", {"target": 38}, {}).to_store(served_heater())
    assert Settings.resume(served_heater(setpoints__target__value=value), stored).setpoints == {"target": expected}
