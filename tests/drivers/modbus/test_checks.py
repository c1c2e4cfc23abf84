import pytest
from support.foreign import COIL, RANGE, refusal, rig_for

FAN = {"actuators.fan": {"levels": [0, 1], "safe": 0}}


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("modbus", {"sensors.T1.coil": 1}, "sensors.T1: the modbus driver needs exactly one of"),
        ("modbus", {"sensors.T1.input_register": 400001}, "sensors.T1.input_register"),
        ("modbus", {"sensors.T1.input_register": 65535, "sensors.T1.type": "int32"}, "takes two registers"),
        ("modbus", {"actuators.Q1.scale": 0.001}, "75 is sent as 75000, which does not fit"),
        ("modbus", {"actuators.Q1.scale": 100}, "two of them round to the same"),
        ("modbus", {"actuators.Q1.holding_register": None, "actuators.Q1.coil": 0}, "a coil, which takes 0 or 1"),
        ("modbus", FAN | {"actuators.fan.holding_register": 0}, "Q1 is written to 0 too"),
        ("modbus", {"device.port": "127.0.0.1:502"}, "write it as tcp://127.0.0.1:502"),
        ("modbus", {"device.unit_id": 0}, "0 addresses every unit"),
        ("modbus", {"sensors.T1.unit_id": 0}, "sensors.T1.unit_id: on RTU, 0 addresses every unit"),
        ("modbus", RANGE | COIL, "actuators.Q1.range: a coil is either on or off; add window"),
        ("modbus", RANGE | {"actuators.Q1.range": [-1, 100]}, "actuators.Q1.range: -1 is sent as -1"),
        ("modbus", RANGE | {"actuators.Q1.range": [0, 1]}, "actuators.Q1.range: it spans too few whole numbers"),
    ],
)
def test_a_wrong_key_is_named_as_the_rig_is_loaded(kind, keys, message):
    assert message in refusal(kind, keys)


def test_two_units_may_use_the_same_address():
    fan = {"levels": [0, 1], "safe": 0, "holding_register": 0, "unit_id": 2}
    assert rig_for("modbus", "/absent", {"actuators.fan": fan}).actuators["fan"].unit_id == 2
