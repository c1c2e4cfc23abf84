import time

import pytest
from support.contract import eventually
from support.foreign import FAR_ENDS, RANGE, rig_for
from support.standins import Sketch

from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError, Glitch

HASTY = {"device.connect_within": 0.5}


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


def test_an_output_that_another_command_rounds_is_read_back_as_rounded(tmp_path):
    keys = RANGE | {"actuators.Q1.command": None, "actuators.Q1.ack": None, "device.timeout": 0.5}
    keys |= {"actuators.Q1.query": "POWER?", "actuators.Q1.reply": "P={value}"}
    keys |= {"actuators.fan": {"levels": [0, 1], "safe": 0, "command": "SET {Q1:d},{fan}", "ack": "OK *"}}
    with Sketch(tmp_path / "port") as sketch, connect(rig_for("text", sketch.port, keys).spec) as device:
        device.act({"Q1": 12.6, "fan": 1.0})
        assert device.observe()["T1"] > 21 and sketch.outputs["Q1"] == 13
