import pytest
from support.foreign import RANGE, refusal

SECOND = {"sensors.T2": {"range": [0, 9], "query": "GET", "reply": "T={T2} H=*"}}
FAN = {"actuators.fan": {"levels": [0, 1], "safe": 0}}


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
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
        ("tclab", RANGE | {"actuators.Q1.range": [0, 255]}, "actuators.Q1.range: a TCLab's heater takes 0 to 100"),
        ("text", RANGE | {"actuators.Q1.command": None, "actuators.Q1.commands": {"0": "OFF"}}, "cannot cover a range"),
        ("text", RANGE | {"actuators.Q1.command": "SET {value:d}", "actuators.Q1.scale": 100}, "of Q1 to 2 values"),
    ],
)
def test_a_wrong_key_is_named_as_the_rig_is_loaded(kind, keys, message):
    assert message in refusal(kind, keys)
