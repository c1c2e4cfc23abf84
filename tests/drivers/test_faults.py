"""Each way that serial rigs fail, on each driver that it can touch. None may leave a wrong transition."""

import math
import os
import threading
import time

import numpy as np
import pytest
from support.contract import eventually
from support.foreign import FAR_ENDS, rig_for
from support.rigs import Insistent
from support.standins import RtuUnit, Sketch, StockTCLab

from qloop.controller.policy.agent import Agent
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import FALSE_READING
from qloop.drivers.clock import VirtualClock
from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError, Glitch, SafetyTrip


def among(name, quick, *slow):
    """Most of these tests' time goes in waiting, so only one case of each is in the quick suite."""
    return pytest.mark.parametrize(name, [quick, *(pytest.param(it, marks=pytest.mark.long) for it in slow)])


every_driver = among("kind", "tclab", "text", "stream", "modbus")
polled = among("kind", "modbus", "tclab", "text")
HASTY = {"device.connect_within": 0.4, "device.reconnect_within": 0.2}


class Alternating(Agent):
    """25 % and 75 % by turns, so that a reading from another step is never the right one."""

    count = 0

    def choose(self, values, allowed):
        self.count += 1
        return (25.0 + 50 * (self.count % 2),)


class Trial:
    """A run in which `fault` strikes once, between two ticks, while the heater is on."""

    def __init__(self, kind, far, fault, keys=None, steps=6):
        rig = rig_for(kind, far.port, {"period": 0.06, "sensors.T1.max_jump": 12} | (keys or {}))
        recorder, struck = Recorder(rig), []

        class Striking(Alternating):
            def learn(_, step, outputs):
                if loop.steps >= 2 and not struck and far.outputs["Q1"]:
                    struck.append(True)
                    fault()

        with connect(rig.spec) as device:
            self.loop = loop = Loop(rig, device, recorder)
            loop.run(Striking(), steps)
        self.log, self.events = recorder.log(), " ".join(text for _, text in recorder.events)
        assert struck
        assert eventually(lambda: far.outputs["Q1"] == 0)
        after = self.log.transitions
        rest = self.log.column("T1")[after] - self.log.column("Q1")[after - 1] / 10
        assert len(after) == steps
        assert np.all((rest > 19.99) & (rest < 22)), "a reading does not follow from the output before it"
        assert np.allclose(np.diff(self.log.time)[after - 1], rig.period)


@pytest.fixture
def far(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port") as far:
        yield far


@every_driver
def test_a_board_that_is_deaf_after_opening_is_met_when_it_wakes(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port", deaf_for=0.5) as far, connect(rig_for(kind, far.port).spec) as device:
        assert 20 <= device.observe()["T1"] < 22


@every_driver
def test_old_outputs_are_made_safe_on_connecting(kind, far):
    far.outputs["Q1"] = 80.0
    with connect(rig_for(kind, far.port).spec):
        assert far.outputs["Q1"] == 0


@every_driver
def test_half_a_command_left_by_the_last_user_does_no_harm(kind, far):
    far.outputs["Q1"] = 80.0
    os.write(far.slave, {"tclab": b"Q1 9", "modbus": b"\1\6\0"}.get(kind, b"SET 9"))
    with connect(rig_for(kind, far.port).spec) as device:
        assert far.outputs["Q1"] == 0
        time.sleep(0.1)
        assert device.observe()["T1"] < 22


@every_driver
def test_junk_before_the_first_reply(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port", deaf_for=0.15) as far:
        threading.Timer(0.1, far.say, [b"\xff\xfe\0boot\r\n99.5\r\n\x80 4"]).start()
        with connect(rig_for(kind, far.port).spec) as device:
            assert 20 <= device.observe()["T1"] < 22


@every_driver
def test_debug_prints_between_replies(kind, far):
    def chatter():
        far.say(b"debug: 31.5\r\n")
        far.spoil(lambda reply: b"adc 512\r\n" + reply)

    trial = Trial(kind, far, chatter)
    assert not trial.log.marked(FALSE_READING).any()


@among("version", "TCLab Firmware 2.0.1 Arduino Uno", "TCLab Firmware Version 1.01")
def test_a_stray_number_from_a_tclab_is_not_a_reading(version, tmp_path):
    with StockTCLab(tmp_path / "port", version, ignores=("R1", "R2") * ("1.01" in version)) as far:
        trial = Trial("tclab", far, lambda: far.spoil(lambda reply: b"High Temp 1 (>100C): \r\n26.0\r\n" + reply))
    assert trial.loop.glitches


@polled
@among("lateness", 0.25, 0.1, 0.45)
def test_a_late_reply_is_not_taken_for_the_next(kind, far, lateness):
    trial = Trial(kind, far, lambda: far.spoil(lambda reply: time.sleep(lateness) or reply))
    assert trial.loop.glitches or trial.loop.overruns


@polled
def test_a_lost_reply(kind, far):
    assert Trial(kind, far, lambda: far.spoil(lambda reply: b"")).loop.glitches


@every_driver
@among("keep", 3, 1, 5)
def test_half_a_reply_is_not_a_reading(kind, far, keep):
    def cut():
        for _ in range(8 if kind == "stream" else 1):
            far.spoil(lambda reply: reply[:keep])

    trial = Trial(kind, far, cut)
    assert kind == "stream" or trial.loop.glitches


def test_half_a_number_is_not_completed_by_the_next_reply(tmp_path):
    with (
        StockTCLab(tmp_path / "port", "TCLab Firmware 1.0.1") as far,
        connect(rig_for("tclab", far.port).spec) as device,
    ):
        far.say(b"1")
        time.sleep(0.05)
        with pytest.raises(Glitch):
            device.observe()
        assert device.observe()["T1"] < 22


def test_a_flipped_bit_fails_the_crc(tmp_path):
    with RtuUnit(tmp_path / "port") as far:
        trial = Trial("modbus", far, lambda: far.spoil(lambda reply: reply[:3] + bytes([reply[3] ^ 1]) + reply[4:]))
    assert trial.loop.glitches


@every_driver
def test_bytes_that_never_stop(kind, far):
    with connect(rig_for(kind, far.port, HASTY).spec) as device:
        device.act({"Q1": 50.0})
        far.mute = far.flooding = True
        assert "check" in fails(device)
    assert eventually(lambda: far.outputs["Q1"] == 0)


@every_driver
def test_a_device_that_hears_but_no_longer_answers_is_switched_off(kind, far):
    with connect(rig_for(kind, far.port, HASTY).spec) as device:
        device.act({"Q1": 50.0})
        far.mute = True
        assert far.port in fails(device)
        assert eventually(lambda: far.outputs["Q1"] == 0)


@polled
def test_a_write_that_hangs(kind, far):
    with connect(rig_for(kind, far.port, HASTY | {"device.reconnect_within": 0}).spec) as device:
        far.stall()
        assert "stopped taking data" in fails(device)


@every_driver
def test_unplugged_and_back_under_another_name(kind, far):
    def replug():
        first = os.readlink(far.port)
        far.unplug()
        far.plug_in()
        assert os.readlink(far.port) != first

    assert "has come back" in Trial(kind, far, replug).events


@every_driver
def test_unplugged_for_good(kind, far):
    with connect(rig_for(kind, far.port, HASTY).spec) as device:
        far.unplug()
        assert "lost" in fails(device)
        assert not device.port.is_open


@pytest.mark.parametrize(
    ("kind", "other", "keys"),
    [
        ("tclab", Sketch, {}),
        ("tclab", lambda link: StockTCLab(link, "Grbl 1.1"), {}),
        ("text", StockTCLab, {}),
        ("text", Sketch, {"device.identify": "ID?", "device.identity": "Kiln *"}),
        ("stream", Sketch, {}),
        ("modbus", Sketch, {}),
        ("modbus", RtuUnit, {"device.unit_id": 2}),
        ("modbus", RtuUnit, {"sensors.T1.input_register": 7}),
        ("modbus", RtuUnit, {"device.identity_register": 9, "device.identity_value": 1}),
    ],
)
def test_the_wrong_device_gets_no_output(kind, other, keys, tmp_path):
    with other(tmp_path / "port") as far:
        with pytest.raises(DeviceError, match="check"):
            connect(rig_for(kind, far.port, HASTY | keys).spec)
        assert far.commanded == []


@every_driver
def test_two_programs_on_one_port(kind, far):
    spec = rig_for(kind, far.port).spec
    with connect(spec) as first:
        first.act({"Q1": 50.0})
        with pytest.raises(DeviceError, match="busy"):
            connect(spec)
        assert far.outputs["Q1"] == 50


@polled
def test_a_missing_or_forbidden_port(kind, far, tmp_path, mocker):
    with pytest.raises(DeviceError, match=r"there is no port.*qloop ports"):
        connect(rig_for(kind, str(tmp_path / "absent")).spec)
    spec = rig_for(kind, far.port).spec
    os.chmod(far.port, 0)
    if not os.getuid():  # root is denied nothing
        mocker.patch("os.open", side_effect=PermissionError(13, "Permission denied"))
    with pytest.raises(DeviceError, match=r"permission denied.*dialout"):
        connect(spec)


@every_driver
def test_one_long_tick_is_skipped_and_counted(kind, far):
    assert Trial(kind, far, lambda: time.sleep(0.2)).loop.overruns >= 2


@every_driver
@among("reading", 85.0, -127.0, math.nan)
def test_a_false_reading_is_not_learned(kind, far, reading):
    # After a gap of ten periods the gate takes a reading on trust, so the period is too long for load to make one.
    count = 45 if kind == "stream" else 1
    trial = Trial(kind, far, lambda: far.false_readings.extend([reading] * count), {"period": 0.3}, steps=4)
    assert kind == "stream" or trial.log.marked(FALSE_READING).any() or trial.loop.glitches


@every_driver
def test_a_frozen_value_ends_in_a_trip_with_little_drive(kind, far):
    """The link is real, but the loop does not wait for its ticks."""
    rig = rig_for(kind, far.port, {"period": 5.0, "device.timeout": 1.0})
    far.false_readings = [21.5] * 100_000
    with connect(rig.spec) as device:
        device.clock = VirtualClock()
        loop = Loop(rig, device, recorder := Recorder(rig))
        loop.gate.ration()
        with pytest.raises(SafetyTrip, match="T1 does not answer Q1"):
            loop.run(Insistent(), 1000)
        assert eventually(lambda: far.outputs["Q1"] == 0)
    assert 0 < recorder.log().column("Q1").mean() < 10


@among("kind", "stream", "text")
@among("wrap", 2**31, 2**32)
def test_a_clock_in_the_report_that_wraps_is_no_fault(kind, far, wrap):
    far.uptime = 5000
    keys = {"sensors.T1.reply": "{millis},T={value} H=*", "device.greeting": None, "period": 0.2}
    trial = Trial(kind, far, lambda: setattr(far, "uptime", wrap - 25), keys)
    assert far.uptime > wrap
    assert not trial.loop.glitches and not trial.log.marked(FALSE_READING).any()


@every_driver
def test_replies_that_a_usb_latency_timer_holds_back_and_cuts_up(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port", latency=0.016) as far:
        trial = Trial(kind, far, lambda: None, {"period": 0.5, "device.timeout": 0.5})
    assert not trial.loop.glitches and not trial.log.marked(FALSE_READING).any()


@every_driver
def test_a_reboot_in_mid_run(kind, far):
    assert Trial(kind, far, lambda: far.reboot(deaf_for=0.3)).loop.glitches


@every_driver
def test_a_reboot_that_is_over_by_the_next_tick(kind, far):
    assert Trial(kind, far, far.reboot).loop.glitches


def test_reading_an_output_back_shows_a_reboot_with_no_greeting(tmp_path):
    keys = {"device.greeting": None, "actuators.Q1.query": "POWER?", "actuators.Q1.reply": "P={value}"}
    with Sketch(tmp_path / "port") as far:
        assert "reads back as 0.0" in Trial("text", far, far.reboot, keys).events


@among("kind", "text", "stream")
def test_a_greeting_that_the_rig_does_not_name_still_shows_a_reboot(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port", deaf_for=1000) as far:
        threading.Timer(1.0, far.reboot).start()  # once the port is open
        assert "rebooted" in Trial(kind, far, far.reboot, {"device.greeting": None}).events


def test_chatter_is_not_taken_for_a_greeting_for_long(tmp_path):
    with Sketch(tmp_path / "port") as far:
        for _ in range(1000):
            far.spoil(lambda reply: b"measuring\r\n" + reply)
        assert Trial("text", far, lambda: None, {"device.greeting": None}).events.count("rebooted") < 5


def fails(device):
    """The error that ends a device, which may glitch first."""
    for _ in range(20):
        try:
            device.observe()
            device.act({"Q1": 50.0})
        except Glitch:
            continue
        except DeviceError as error:
            return str(error)
    raise AssertionError("the device never failed")
