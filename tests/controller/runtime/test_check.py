import math

import pytest
from serial.tools.list_ports_common import ListPortInfo
from support.foreign import RANGE, rig_for
from support.standins import StockTCLab

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.check import check
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.transport.discover import list_ports

PATIENT = {"device.timeout": 2.0, "period": 5.0}


@pytest.fixture
def lab(tmp_path, mocker):
    mocker.patch("qloop.controller.runtime.check.SPACING", 0.0)
    with StockTCLab(tmp_path / "port") as lab:
        yield lab


def findings(lab, keys=None, **options):
    result = check(rig_for("tclab", lab.port, PATIENT | (keys or {})), **options)
    assert all(it["cure"] for it in result["findings"] if it["verdict"] != "ok")
    return {it["topic"]: f"{it['verdict']}: {it['text']}" for it in result["findings"]}


@pytest.mark.long
def test_the_command_moves_nothing(lab, cli):
    result = cli("check", "tclab", "--port", lab.port, "--json").json
    assert (result["ok"], result["identity"]) == (True, lab.version)
    assert 20 <= result["sensors"]["T1"]["reading"] < 22
    assert not any(value for _, value in lab.commanded)


@pytest.mark.long
def test_the_command_fails_with_a_cure(lab, cli):
    done = cli("check", "tclab", "--port", lab.port, "--set", "sensors.T1.scale=10", expect=3)
    assert "outside 15 to 85" in done.stdout and "Cure: " in done.stdout


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([math.nan] * 30, "failed: 20 of 20 readings were not numbers"),
        ([21, 21, math.nan], "warning: reads 2"),
        ([-127] * 30, "failed: reads -127 °C, steady: outside 15 to 85"),
        ([12] * 30, "warning: reads 12 °C, steady: outside"),
        ([20, 30] * 15, "warning: reads 20 °C, noise 7.1: 10% of its range"),
    ],
)
def test_readings_are_judged(lab, readings, expected):
    lab.false_readings = readings
    assert findings(lab)["T1"].startswith(expected)


def test_a_period_too_short_for_the_link_and_a_rig_with_no_limit(lab):
    found = findings(lab, {"period": 0.0001, "sensors.T1.limit": None}, move={"Q1": 50})
    assert found["timing"].startswith("failed")
    assert found["move"] == "failed: nothing was moved"
    assert not any(value for _, value in lab.commanded)


def test_a_move_goes_through_the_gate_and_ends_safe(lab):
    keys = {"period": 0.25, "sensors.T1.limit.max": 28}
    found = findings(lab, keys, move={"Q1": 100}, seconds=0.75)
    assert found["move"].startswith("ok: Q1 = 100 for") and "until a limit cut it off" in found["move"]
    assert lab.outputs["Q1"] == 0


def test_a_range_is_moved_to_any_output_within_it(lab):
    keys = RANGE | {"period": 0.25}
    assert findings(lab, keys, move={"Q1": 33.3}, seconds=0.75)["move"].startswith("ok: Q1 = 33.3 for")
    assert {value for _, value in lab.commanded} == {0, 33.3}
    with pytest.raises(InputError, match="within its range, 0 to 100"):
        findings(lab, keys, move={"Q1": 101})


@pytest.mark.long
def test_a_move_that_nothing_answers(lab):
    lab.false_readings = [21] * 1000
    assert findings(lab, {"period": 0.25}, move={"Q1": 25}, seconds=0.75)["move"].startswith("warning")


def test_a_stepped_virtual_board():
    from qloop.controller.boards.virtual import virtual_board

    with virtual_board(load_rig("heater"), stepped=True) as board:
        result = check("heater", board.port, move={"Q1": 100})
    assert result["simulated"]
    assert {it["verdict"] for it in result["findings"]} == {"ok"}


def test_bad_requests_open_nothing(tmp_path):
    absent = str(tmp_path / "absent")
    for options, message in [({"move": {"q1": 50}}, "did you mean 'Q1'"), ({"move": {"Q1": 7}}, "one of its levels")]:
        with pytest.raises(InputError, match=message):
            check("tclab", absent, **options)
    with pytest.raises(InputError, match="give --port"):
        check("tclab")
    with pytest.raises(DeviceError, match="there is no port"):
        check(rig_for("tclab", absent, {"device.fallback": "sim"}))


def test_ports_get_names_that_survive_replugging_and_none_is_opened(mocker):
    def port(device, vid=None, pid=None, serial_number=None):
        info = ListPortInfo(device, skip_link_detection=True)
        info.vid, info.pid, info.serial_number = vid, pid, serial_number
        return info

    found = [port("COM1"), port("COM3", 0x2341, 0x8036), port("COM4", 0x403, 0x6001, "A7")]
    found += [port("COM5", 0x1A86, 0x7523), port("COM6", 0x1A86, 0x7523)]
    mocker.patch("qloop.drivers.transport.discover.comports", return_value=found)
    opened = mocker.patch("serial.Serial.open")
    ports = list_ports()
    assert [it["name"] for it in ports] == ["usb:2341:8036", "usb:0403:6001:A7", "COM5", "COM6", "COM1"]
    assert "TCLab" in ports[0]["looks_like"]
    opened.assert_not_called()


def test_the_ports_command(cli):
    assert isinstance(cli("ports", "--json").json["ports"], list)
