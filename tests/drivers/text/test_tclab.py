import pytest
from support.contract import eventually
from support.foreign import PATIENT, rig_for
from support.standins import StockTCLab

from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError


@pytest.mark.parametrize(
    "board",
    [
        {"version": "TCLab Firmware 1.4.3 Arduino Leonardo/Micro", "digits": 2},
        {"version": "TCLab Firmware 1.2.1", "digits": 0},
        {"version": "TCLab Firmware Version 1.01", "ignores": ("R1", "R2", "SCAN")},
        {"end": "\n"},
        {"end": "\r", "delay": 0.02},
        pytest.param({"delay": 0.6}, marks=pytest.mark.long),
    ],
)
def test_tclabs_differ(board, tmp_path):
    with StockTCLab(tmp_path / "port", **board) as lab, connect(rig_for("tclab", lab.port, PATIENT).spec) as device:
        device.act({"Q1": 12.5})
        assert 21 <= device.observe()["T1"] < 24
        assert (device.identity, lab.outputs["Q1"]) == (lab.version, 12.5)
        assert {line.split()[0] for line in lab.heard} <= {"VER", "Q1", "Q2", "T1", "R1", "R2"}


def test_a_tclab_with_its_own_names_a_cap_and_a_heater_left_on(tmp_path):
    keys = PATIENT | {"cost": "rod", "device.params.P2": 80}
    keys |= {"sensors": {"rod": {"channel": "T2", "range": [0, 90]}}}
    keys |= {"actuators": {"heat": {"channel": "Q2", "levels": [0, 100], "safe": 0}}}
    with StockTCLab(tmp_path / "port") as lab:
        lab.outputs["Q1"] = 100.0
        with connect(rig_for("tclab", lab.port, keys).spec) as device:
            device.act({"heat": 100.0})
            assert device.observe() == {"rod": 20.898}
            assert (lab.outputs, lab.caps) == ({"Q1": 0, "Q2": 100}, {"P1": 200, "P2": 80})


@pytest.mark.long
def test_the_tclab_client_takes_the_stand_in_for_a_board(tmp_path, mocker):
    import tclab

    with StockTCLab(tmp_path / "port") as lab:
        mocker.patch("tclab.tclab.find_arduino", return_value=(lab.port, "Arduino Uno"))
        mocker.patch("tclab.tclab.time")
        with tclab.TCLab() as client:
            assert (client.version, client.Q1(150), client.Q1(), client.T2) == (lab.version, 100, 100, 20.898)


def test_firmware_with_no_caps_says_so_and_is_left_off(tmp_path):
    with StockTCLab(tmp_path / "port", "TCLab Firmware Version 1.01", ignores=("R1", "R2", "P1", "P2")) as lab:
        lab.outputs["Q1"] = 100.0
        with pytest.raises(DeviceError, match=r"1\.01 has fixed caps.*remove device\.params\.P1") as caught:
            connect(rig_for("tclab", lab.port, {"device.params.P1": 100, "device.timeout": 0.5}).spec)
        assert "baud" not in str(caught.value)
        assert eventually(lambda: lab.outputs["Q1"] == 0)
