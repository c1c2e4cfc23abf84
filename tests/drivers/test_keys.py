import re

import pytest
from support.foreign import rig_for

from qloop.drivers.errors import InputError

SECOND = {"sensors.T2": {"range": [0, 9], "query": "GET", "reply": "T={T2} H=*"}}
FAN = {"actuators.fan": {"levels": [0, 1], "safe": 0}}


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("tclab", {"sensors.T1.query": "T1"}, "sensors.T1.query: this key is for the text driver"),
        ("modbus", {"device.driver": "serial"}, "for the modbus driver, but device.driver is 'serial'"),
        ("tclab", {"device.driver": "serial", "sensors.T1.scale": 2}, "sensors.T1.scale: a board with qloop's"),
        ("tclab", {"sensors.T3": {"range": [0, 9]}}, "sensors.T3: a TCLab's sensors are T1 and T2"),
        ("tclab", {"actuators.Q1.levels": [0, 255]}, "actuators.Q1.levels: a TCLab's heater takes 0 to 100"),
        ("tclab", {"device.params.p1": 5}, "device.params.p1: a TCLab has no such setting; did you mean 'P1'"),
        ("tclab", {"device.params.P1": "high"}, "device.params.P1: the cap"),
        ("tclab", {"sensors.T1.scale": 0}, "sensors.T1.scale: it is what one"),
        ("text", {"sensors.T1.reply": r"T=(\d+)"}, "sensors.T1.reply: show where the number is"),
        ("text", {"sensors.T1.reply": "{value} {value}"}, "sensors.T1.reply: {value} appears twice"),
        ("text", {"sensors.T1.reply": "{a}{value}"}, "nothing parts {value}"),
        ("text", SECOND, "sensors.T2: its query and reply are those of T1"),
        ("text", FAN, "actuators.fan.command: the text driver needs one"),
        ("text", FAN | {"actuators.fan.commands": {"1": "ON"}}, "give one command for each level"),
        ("text", {"actuators.Q1.command": "SET"}, "actuators.Q1.command: show where the output goes"),
        ("text", {"actuators.Q1.command": "SET {q1}"}, "{q1} is not an actuator; did you mean 'Q1'"),
        ("text", {"actuators.Q1.command": "SET {value:999999999d}"}, "unknown format"),
        ("text", {"device.identify": "ID?"}, "identify and identity go together"),
        ("text", {"device.newline": r"\r\n"}, "device.newline: write it with escapes"),
        ("modbus", {"sensors.T1.coil": 1}, "sensors.T1: the modbus driver needs exactly one of"),
        ("modbus", {"sensors.T1.input_register": 400001}, "sensors.T1.input_register"),
        ("modbus", {"sensors.T1.input_register": 65535, "sensors.T1.type": "int32"}, "takes two registers"),
        ("modbus", {"actuators.Q1.scale": 0.001}, "75 is sent as 75000, which does not fit"),
        ("modbus", {"actuators.Q1.scale": 100}, "two of them round to the same"),
        ("modbus", {"actuators.Q1.holding_register": None, "actuators.Q1.coil": 0}, "a coil, which takes 0 or 1"),
        ("modbus", FAN | {"actuators.fan.holding_register": 0}, "Q1 is written to 0 too"),
        ("modbus", {"device.port": "127.0.0.1:502"}, "write it as tcp://127.0.0.1:502"),
        ("modbus", {"device.unit_id": 0}, "0 addresses every unit"),
    ],
)
def test_a_wrong_key_is_named_as_the_rig_is_loaded(kind, keys, message):
    with pytest.raises(InputError, match="^tclab: .*" + re.escape(message)):
        rig_for(kind, "/absent", {key: dict(it) if isinstance(it, dict) else it for key, it in keys.items()})
