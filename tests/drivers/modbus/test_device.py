import math
import time

import pytest
from support.foreign import COIL, PATIENT, rig_for
from support.standins import ModbusServer, RtuUnit

from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError, Glitch

HASTY = {"device.connect_within": 0.5}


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


@pytest.mark.parametrize("keys", [{}, COIL | {"actuators.Q1.scale": 100, "actuators.Q1.levels": [0, 100]}])
@pytest.mark.parametrize("latency", [0, 0.016])
def test_an_adapters_echo_does_not_confirm_the_safe_outputs(keys, latency, tmp_path):
    keys = keys | HASTY | {"device.timeout": 0.5}
    with RtuUnit(tmp_path / "port", echoes=True, latency=latency) as unit:
        device = connect(rig_for("modbus", unit.port, keys).spec)
        device.act({"Q1": 100.0})
        assert device.observe()["T1"] >= 30
        unit.cut = True
        with pytest.raises(DeviceError, match="no valid reply"):
            device.act({"Q1": 0.0})
        assert unit.outputs["Q1"] == 100


@pytest.mark.parametrize("echoes", [False, True])
@pytest.mark.parametrize("relay_unit", [1, 3])
def test_a_zero_before_every_frame(echoes, relay_unit, tmp_path):
    keys = PATIENT | ({"actuators.Q1.unit_id": 3} if relay_unit == 3 else {})
    with RtuUnit(tmp_path / "port", relay_unit=relay_unit, echoes=echoes, stray=b"\0") as unit:
        with connect(rig_for("modbus", unit.port, keys).spec) as device:
            device.act({"Q1": 50.0})
            assert 25 <= device.observe()["T1"] < 27
        assert unit.outputs["Q1"] == 0


def test_only_changes_are_written_while_the_unit_holds_its_outputs(tmp_path):
    with RtuUnit(tmp_path / "port") as unit:
        with connect(rig_for("modbus", unit.port, PATIENT).spec) as device:
            for output in (0.0, 0.0, 50.0, 50.0, 50.0, 0.0, 0.0):
                device.act({"Q1": output})
                device.observe()
            assert [value for _, value in unit.commanded] == [0, 50, 0]
            unit.outputs["Q1"] = 80.0  # another master
        assert unit.outputs["Q1"] == 0


@pytest.mark.parametrize(("functions", "keys"), [((4, 6), {}), ((3, 4, 6), {"actuators.Q1.read_back": False})])
def test_an_output_that_is_not_read_back_is_written_at_every_step(functions, keys, tmp_path):
    with RtuUnit(tmp_path / "port", functions=functions) as unit:
        device = connect(rig_for("modbus", unit.port, PATIENT | keys).spec)
        for _ in range(3):
            device.act({"Q1": 50.0})
        device.close()
        assert unit.commanded.count(("Q1", 50)) == 3


def test_a_busy_unit_is_asked_again(tmp_path):
    with RtuUnit(tmp_path / "port") as unit, connect(rig_for("modbus", unit.port, PATIENT).spec) as device:
        unit.busy = [6, 6, 4, 3]
        device.act({"Q1": 50.0})
        assert 25 <= device.observe()["T1"] < 27
        assert not unit.busy


@pytest.mark.parametrize("times", [1, 30])
def test_a_unit_that_is_busy_at_first_is_still_read_back(times, tmp_path):
    with RtuUnit(tmp_path / "port") as unit:
        unit.busy = [3] * times
        with connect(rig_for("modbus", unit.port, {"device.timeout": 0.5}).spec) as device:
            device.act({"Q1": 50.0})
            unit.reboot()
            with pytest.raises(Glitch, match="reads back as 0"):
                device.observe()


def test_the_relay_is_switched_off_when_the_sensors_unit_falls_silent(tmp_path):
    keys = HASTY | {"actuators.Q1.unit_id": 2, "device.timeout": 0.5}
    with RtuUnit(tmp_path / "port", relay_unit=2) as unit, connect(rig_for("modbus", unit.port, keys).spec) as device:
        assert device.identity == "Modbus RTU units 1, 2"
        device.act({"Q1": 50.0})
        for _ in range(100):
            unit.spoil(lambda reply: b"")
        with pytest.raises(Glitch, match="unit 1, input_register 0"):
            device.observe()
        with pytest.raises(DeviceError, match="check unit_id"):
            device.act({"Q1": 0.0})
        assert unit.outputs["Q1"] == 0


def test_transaction_numbers_wrap():
    with ModbusServer() as server, connect(rig_for("modbus", server.port, PATIENT).spec) as device:
        device._client.transaction.next_tid = 64995  # pymodbus counts to 65,000
        for output in (25.0, 50.0, 75.0, 100.0):
            device.act({"Q1": output})
            assert (device.observe(), server.get(3, 0)) == ({"T1": 0}, [output])
        assert device._client.transaction.next_tid < 100
