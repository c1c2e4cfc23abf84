"""What is particular to each of the tclab, text and modbus drivers."""

import math
import socket
import subprocess
import time

import psutil
import pytest
from support.contract import eventually
from support.foreign import FAR_ENDS, rig_for
from support.standins import ModbusServer, RtuUnit, Sketch, StockTCLab
from support.tools import require

from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError, Glitch

PATIENT = {"device.timeout": 2.0}
HASTY = {"device.connect_within": 0.5}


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


def test_text_sensors_share_a_query_and_actuators_have_words(tmp_path):
    keys = {
        "device.newline": "\r",
        "device.setup": ["MODE 1"],
        "device.stop": ["ALL OFF"],
        "sensors.H": {"range": [0, 1], "query": "GET", "reply": "T={T1} H={H}", "scale": 0.01},
        "actuators.Q1.command": "SET {value:d}",
        "actuators.Q1.scale": 100 / 255,
        "actuators.fan": {"levels": [0, 1], "safe": 1, "commands": {"0": "FAN 0", "1": "FAN 9"}, "ack": "OK *"},
    }
    with Sketch(tmp_path / "port") as sketch:
        with connect(rig_for("text", sketch.port, keys | {"device.timeout": 0.5}).spec) as device:
            assert sketch.heard[-4:] == ["ALL OFF", "MODE 1", "SET 0", "FAN 9"]
            sketch.heard.clear()
            device.act({"Q1": 50.0, "fan": 0.0})
            assert device.observe()["H"] == 0.4
            assert sketch.heard == ["SET 128", "FAN 0", "GET"]
        assert eventually(lambda: sketch.heard[-1] == "ALL OFF")


def test_an_answer_that_would_pass_for_a_reading_is_pointed_out(tmp_path):
    keys = {"actuators.Q1.ack": None, "sensors.T1.reply": "*{value}", "device.timeout": 0.5}
    with Sketch(tmp_path / "port") as sketch, pytest.raises(DeviceError, match=r"'OK 0' unasked.*actuators.Q1.ack"):
        connect(rig_for("text", sketch.port, keys).spec)


def test_a_sketch_that_answers_no_command(tmp_path):
    with Sketch(tmp_path / "port", ack="") as sketch:
        with connect(rig_for("text", sketch.port, {"actuators.Q1.ack": None, "device.timeout": 0.5}).spec) as device:
            device.act({"Q1": 50.0})
            assert device.observe()["T1"] >= 25
        assert eventually(lambda: sketch.outputs["Q1"] == 0)


def test_a_streamed_reading_is_never_stale(tmp_path):
    with FAR_ENDS["stream"](tmp_path / "port") as sketch, connect(rig_for("stream", sketch.port, HASTY).spec) as device:
        sketch.every = None
        time.sleep(0.3)
        with pytest.raises(Glitch, match="no line like"):
            device.observe()


@pytest.fixture(scope="module", params=["socket", "rtu"])
def server(request):
    with ModbusServer(request.param) as server:
        yield server


def test_every_table_type_and_word_order(server):
    server.put(16, 4, [0xFFFE, 0x0001, 0x0002, 0x41AC, 0x0000, 0xFFFF, 0xFFFE])
    server.put(5, 3, [True])
    sensors = {
        "T1": ({"holding_register": 4, "type": "int16", "scale": 0.1, "offset": 1}, 0.8),
        "a": ({"holding_register": 4}, 65534),
        "b": ({"holding_register": 5, "type": "uint32"}, 65538),
        "c": ({"holding_register": 5, "type": "uint32", "word_order": "little"}, 131073),
        "d": ({"holding_register": 7, "type": "float32"}, 21.5),
        "e": ({"holding_register": 9, "type": "int32"}, -2),
        "f": ({"coil": 3}, 1),
        "g": ({"discrete_input": 3}, 0),
        "h": ({"input_register": 4}, 0),
    }
    actuators = {
        "Q1": {"holding_register": 0, "type": "int16", "scale": 0.1, "levels": [-0.3, 0], "safe": 0},
        "Q2": {"holding_register": 1, "type": "float32", "word_order": "little", "levels": [0, 0.1], "safe": 0},
        "relay": {"coil": 0, "invert": True, "levels": [0, 1], "safe": 0},
    }
    keys = {"sensors": {name: keys | {"range": [0, 1]} for name, (keys, _) in sensors.items()}, "actuators": actuators}
    with connect(rig_for("modbus", server.port, PATIENT | keys).spec) as device:
        device.act({"Q1": -0.3, "Q2": 0.1, "relay": 1.0})
        assert device.observe() == {name: value for name, (_, value) in sensors.items()}
        assert (server.get(3, 0, 3), server.get(1, 0)) == ([0xFFFD, 0xCCCD, 0x3DCC], [False])
    assert (server.get(3, 0, 3), server.get(1, 0)) == ([0, 0, 0], [True])


def test_another_master_spoils_the_step(server):
    with connect(rig_for("modbus", server.port, {"device.timeout": 0.5}).spec) as device:
        server.put(6, 0, [77])
        with pytest.raises(Glitch, match="reads back as 77"):
            device.observe()
    assert server.get(3, 0) == [0]


def test_a_server_that_hangs_up_on_idle_connections():
    with ModbusServer(max_silence=0.2) as server, connect(rig_for("modbus", server.port, PATIENT).spec) as device:
        device.act({"Q1": 50.0})
        time.sleep(0.6)
        assert device.observe() == {"T1": 0}
        assert server.get(3, 0) == [50]


def test_a_unit_with_few_functions_a_failed_sensor_and_a_value_it_refuses(tmp_path):
    with RtuUnit(tmp_path / "port", functions=(4, 16)) as unit:
        device = connect(rig_for("modbus", unit.port, PATIENT | {"actuators.Q1.levels": [0, 50, 200]}).spec)
        device.act({"Q1": 50.0})
        unit.false_readings.append(math.nan)
        assert math.isnan(device.observe()["T1"])
        assert unit.outputs["Q1"] == 50
        with pytest.raises(DeviceError, match="the value is not allowed"):
            device.act({"Q1": 200.0})
        assert unit.outputs["Q1"] == 0


@pytest.mark.long
@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
@pytest.mark.parametrize("kind", FAR_ENDS)
def test_behind_ser2net(kind, scheme, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        number = spare.getsockname()[1]
    with FAR_ENDS[kind](tmp_path / "port") as far:
        (tmp_path / "ser2net.yaml").write_text(
            f"connection: &one\n  accepter: {'telnet(rfc2217),' * (scheme == 'rfc2217')}tcp,127.0.0.1,{number}\n"
            f"  connector: serialdev,{far.port},115200n81,local\n"
        )
        command = [require("ser2net", "ser2net"), "-n", "-u", "-c", tmp_path / "ser2net.yaml"]
        with subprocess.Popen(command) as server:
            try:
                assert eventually(lambda: any(it.status == "LISTEN" for it in sockets_of(server)))
                # A pty has no modem lines, so ser2net never confirms setting them.
                url = f"{scheme}://127.0.0.1:{number}" + "?ign_set_control" * (scheme == "rfc2217")
                with connect(rig_for(kind, url, {"device.timeout": 1, "device.guardian": True}).spec) as device:
                    device.act({"Q1": 50.0})
                    time.sleep(0.2)
                    assert 25 <= device.observe()["T1"] < 27
                assert far.outputs["Q1"] == 0
            finally:
                server.kill()


def sockets_of(process):
    return psutil.Process(process.pid).net_connections()
