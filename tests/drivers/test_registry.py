import pytest
from support.foreign import RANGE, refusal

WINDOW = RANGE | {"actuators.Q1.window": 2}


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("tclab", {"sensors.T1.query": "T1"}, "sensors.T1.query: this key is for the text driver"),
        ("modbus", {"device.driver": "serial"}, "for the modbus driver, but device.driver is 'serial'"),
        ("tclab", {"device.driver": "serial", "sensors.T1.scale": 2}, "sensors.T1.scale: a board with qloop's"),
        ("text", {"sensors.T1.unit_id": 2}, "sensors.T1.unit_id: this key is for the modbus driver"),
        ("text", WINDOW | {"actuators.Q1.unit": "W"}, "actuators.Q1.full_scale: give the outputs that mean"),
        ("text", WINDOW | {"actuators.Q1.safe": 50}, "actuators.Q1.safe: with a window it must hold the switch still"),
        ("text", WINDOW | {"actuators.Q1.full_scale": [0, 80]}, "actuators.Q1.range: with a window, outputs lie"),
        ("text", WINDOW | {"actuators.Q1.command": None, "actuators.Q1.commands": {"1": "ON"}}, '"100" = '),
    ],
)
def test_a_wrong_key_is_named_as_the_rig_is_loaded(kind, keys, message):
    assert message in refusal(kind, keys)
