"""The ways in which serial rigs fail, each on a pty. None may leave a wrong transition."""

import itertools
import signal
import subprocess
import sys
import time

import pytest
from support import wire
from support.contract import eventually
from support.rigs import Insistent, drive
from support.wire import odometer, wrong_transitions

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import open_device
from qloop.controller.store.rows import FALSE_READING, LINKED
from qloop.drivers.errors import DeviceError, Glitch, SafetyTrip

SAFE, FAST = {"speed": 0}, {"speed": 2}


def restless():
    return Insistent(itertools.cycle([2, 1, 0, 1, 2]).__next__)


def logged(rig, steps=40, agent=None, **options):
    with virtual_board(rig, **{"stepped": True} | options) as board, open_device(rig, port=board.port) as device:
        log = drive(rig, device, steps, agent or restless())
        assert board.outputs == SAFE
    assert log.marked(LINKED).sum() == steps
    return log


@pytest.mark.parametrize(
    "faults",
    [{"deaf": 0.4}, {"junk": 1}, {"late": 5}, {"truncate": 5}, {"latency": 0.003}, {"damage": 0.004, "drop": 0.004}],
    ids=lambda faults: "+".join(faults),
)
def test_faults_of_the_link_cost_no_transition(faults):
    log = logged(odometer(), faults=faults)
    assert len(log) == 41
    assert wrong_transitions(log) == 0


@pytest.mark.parametrize(
    "faults",
    [{"reboot": 18}, {"reboot": 23, "deaf": 0.05}, {"unplug": 37, "away": 0.1}, {"nan": 7}, {"spike": 7}],
    ids=lambda faults: "+".join(faults),
)
def test_a_step_that_spans_a_fault_is_not_learned(faults, tmp_path):
    log = logged(odometer(device__reconnect_within=20), faults=faults, link=tmp_path / "board")
    assert len(log) > 41
    assert wrong_transitions(log) == 0


def test_the_check_for_wrong_transitions_sees_one():
    log = logged(odometer(), faults={"frozen": True, "after": 30})
    assert wrong_transitions(log) > 0


@pytest.mark.parametrize("value", [-1270, 8500])  # a DS18B20's fault codes, on the odometer's scale
def test_a_stuck_sensor_ends_in_a_trip_with_safe_outputs(value):
    rig = odometer()
    with virtual_board(rig, stepped=True, faults={"stuck": value, "after": 30}) as board:
        with open_device(rig, port=board.port) as device, pytest.raises(SafetyTrip, match="false readings"):
            drive(rig, device, 100, restless())
        assert board.outputs == SAFE


def test_a_long_tick_is_skipped_and_not_learned():
    calls = itertools.count()

    def wish():
        time.sleep(0.35 if next(calls) == 3 else 0)
        return 2

    log = logged(odometer(period=0.1), 7, Insistent(wish), stepped=False)
    assert not log.marked(LINKED)[1:].all()
    assert not log.marked(FALSE_READING).any()
    assert (log.time[1:] - log.time[:-1]).max() > 0.3


def test_readings_that_come_late_are_a_glitch():
    rig = odometer(period=0.1)
    with virtual_board(rig) as board, open_device(rig, port=board.port) as device:
        board.faults.latency = 0.15
        with pytest.raises(Glitch, match="late"):
            device.observe()
        board.faults.latency = 0


@pytest.mark.parametrize("fault", ["flood", "stall"])
def test_a_board_that_stops_answering_is_an_error_and_ends_safe(fault):
    rig = odometer(device__expiry=0.5)
    with virtual_board(rig) as board, open_device(rig, port=board.port) as device:
        device.act(FAST)
        device.link.within = 0.2
        setattr(board.faults, fault, True)
        with pytest.raises(DeviceError, match="has not answered"):
            device.observe()
        assert eventually(lambda: board.outputs == SAFE)


def test_an_unplugged_board_that_stays_away_is_an_error(tmp_path):
    rig = odometer(device__reconnect_within=0.2)
    with virtual_board(rig, link=tmp_path / "board") as board, open_device(rig, port=board.port) as device:
        board.unplug()
        assert eventually(lambda: not (tmp_path / "board").is_symlink())
        for _ in range(2):
            with pytest.raises(DeviceError, match=r"lost.*cable"):
                device.observe()


def test_another_board_behind_the_same_name_is_not_driven(tmp_path):
    rig, link = odometer(), tmp_path / "board"
    with virtual_board(rig, link=link):
        device = open_device(rig, port=str(link))
    with virtual_board(odometer(name="other"), link=link) as other:
        with pytest.raises(DeviceError, match="another board, 'other'"):
            device.act(FAST)
        assert other.outputs == SAFE


@pytest.mark.parametrize(
    ("board_rig", "faults", "message"),
    [
        (odometer(), {"impostor": True}, r"no qloop board answered.*qloop sketch"),
        ("heater", {}, "'heater'.* has no sensor 'distance'"),
        (odometer(actuators__speed__safe=1), {}, "falls back to speed = 1"),
    ],
)
def test_the_wrong_device_is_refused_and_let_go(board_rig, faults, message):
    rig = odometer(device__connect_within=0.2 if faults else 10)
    with virtual_board(board_rig, faults=faults) as board:
        for _ in range(2):
            with pytest.raises(DeviceError, match=message):
                open_device(rig, port=board.port)


def test_a_bootloader_that_hellos_keep_busy_is_given_silence(mocker):
    mocker.patch.multiple("qloop.drivers.wire.device", is_pty=lambda path: False, BOOT_SECONDS=0.7)
    rig = odometer(device__connect_within=0.4)
    faults = {"deaf": 0.2, "bootloader": True}
    with virtual_board(rig, stepped=True, faults=faults) as board, open_device(rig, port=board.port) as device:
        assert device.observe()["clock"] == 0


def test_connecting_makes_old_outputs_safe():
    rig = odometer(device__expiry=60)
    with virtual_board(rig) as board:
        first = open_device(rig, port=board.port)
        first.act(FAST)
        with pytest.raises(DeviceError, match="busy"):
            open_device(rig, port=board.port)
        first.link.port.close()
        assert board.outputs == FAST
        with open_device(rig, port=board.port):
            assert board.outputs == SAFE


def test_keep_alives_hold_the_outputs_across_a_wrap_and_silence_drops_them():
    rig = odometer()
    faults = {"uptime": 2**32 / 1000 - 0.6}
    with virtual_board(rig, faults=faults) as board, open_device(rig, port=board.port) as device:
        boot_id = device.boot_id
        device.act(FAST)
        for _ in range(24):
            time.sleep(0.05)
            device.keep_alive()
        assert board.outputs == FAST
        assert eventually(lambda: board.outputs == SAFE)
        with pytest.raises(Glitch, match="expired"):
            device.observe()
        assert device.observe()["clock"] > 2  # the plant went on while the host was silent
        assert device.boot_id == boot_id
        board.reboot()
        with pytest.raises(Glitch, match="rebooted"):
            device.observe()
        assert device.boot_id != boot_id


def test_a_real_time_board_holds_the_limit_against_a_host_that_does_not():
    rig = odometer(sensors__distance__limit={"max": 0.1, "margin": 0.05}, device__expiry=60)
    with virtual_board(rig) as board, open_device(rig, port=board.port) as device:
        device.act(FAST)
        assert eventually(lambda: board.outputs == SAFE)
        for _ in range(2):
            with pytest.raises(Glitch, match="limit"):
                device.act(FAST)
        assert board.outputs == SAFE


@pytest.mark.parametrize("how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.long)])
def test_a_dead_or_frozen_host_leaves_the_outputs_safe(tmp_path, how):
    with virtual_board("heater") as board:
        settings = ["--set", "learning.method=online", "--set", "period=0.05", "--set", "actuators.Q1.min_on=600"]
        command = [sys.executable, "-m", "qloop", "run", "heater", "--port", board.port, *settings]
        with subprocess.Popen(command, cwd=tmp_path) as host:
            try:
                assert eventually(lambda: board.outputs["Q1"] > 0, within=120)
                host.send_signal(how)
                assert eventually(lambda: board.outputs["Q1"] == 0)
            finally:
                host.kill()


def test_many_long_names_and_any_subset_in_any_order():
    names = [f"{index:031d}" for index in range(40)]
    values = [-1.23456e-100 * (index + 1) for index in range(40)]

    def rig_of(indices):
        sensors = {f"s{names[i]}": {"range": [0, 1]} for i in indices}
        actuators = {f"a{names[i]}": {"levels": [i], "safe": i} for i in indices}
        table = {"period": 1, "cost": "0", "sensors": sensors, "actuators": actuators}
        return load_rig(Rig.model_validate(table | {"sim": {"plant": f"{wire.__file__}:Mirror"}}))

    with virtual_board(rig_of(range(40)), stepped=True, faults={"damage": 0.002}) as board:
        for chosen in (range(40), [39, 3, 17, 4, 30, 31, 32, 33, 34, 9]):
            with open_device(rig_of(chosen), port=board.port) as device:
                assert len(device.sensor_names) == len(device.actuator_names) == 40
                device.act({f"a{names[i]}": values[i] for i in chosen})
                device.clock.sleep_until(1)
                assert device.observe() == pytest.approx({f"s{names[i]}": values[i] for i in chosen}, 1e-5, 0)
                assert all(board.outputs[f"a{names[i]}"] == i for i in range(40) if i not in chosen)
