import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

from support.firmware.player import SENSORS, PythonBoard, play
from support.tools import require
from support.uno import Uno, compile_sketch
from support.wire import HARNESSES, LIBRARIES

from qloop.controller.rig.schema import Rig
from qloop.drivers.firmware.qloop_board.responder import Limit
from qloop.sim.device import SimDevice
from qloop.sim.responder import PlantResponder

VECTORS = Path(__file__).with_name("vectors.txt")
REPLIES = VECTORS.read_text().count("\n< ")


class UnoBoard:
    def __init__(self, elf):
        self.uno = Uno(elf)
        self.wait(5)

    def send(self, data):
        self.uno.receive(data)
        return self.uno.run(0.015, until_line=True) + self.uno.run(0.0002)

    def outputs(self):
        return self.uno.peek("applied", "2f")

    def sense(self, index, value):
        sensed = list(self.uno.peek("sensed", "6f"))
        sensed[index] = value
        self.uno.poke("sensed", "6f", *sensed)

    def wait(self, milliseconds):
        assert self.uno.run(milliseconds / 1000) == b""

    def wrap(self, milliseconds):
        self.uno.poke("timer0_millis", "I", 2**32 - milliseconds)

    def reboot(self):
        self.uno.reset()
        self.wait(5)


def test_the_virtual_board():
    sensors = {name: {"range": [0, 1]} for name in SENSORS}
    actuators = {"heat": {"levels": [0], "safe": 0}, "fan": {"levels": [0.1], "safe": 0.1}}
    spec = Rig.model_validate({"period": 1, "cost": "hot", "sensors": sensors, "actuators": actuators}).spec
    sensed = [0.0] * 6
    device = SimDevice(spec, SimpleNamespace(reset=id, read=lambda: dict(zip(SENSORS, sensed, strict=True))))
    limits = [Limit(0, 1, 70, 2, False), Limit(1, -1, 10, 1, True)]
    responder = PlantResponder("vectors", spec, device, limits, 10, stepped=False, resets=False)
    responder.mode = "real"
    for actuator, ends in zip(responder.actuators, ((0, 100), (-1, 1)), strict=True):
        actuator.low, actuator.high = ends
    assert play(VECTORS, PythonBoard(responder, sensed, lambda: list(device.outputs.values()), 2**32)) == REPLIES > 50


def test_micropython():
    command = [require("micropython", "micropython"), HARNESSES / "player.py", VECTORS]
    done = subprocess.run(command, env=os.environ | {"MICROPYPATH": str(LIBRARIES)}, capture_output=True, text=True)
    assert done.stdout + done.stderr == f"{REPLIES}\n"


def test_the_arduino_library_on_an_emulated_uno(tmp_path):
    sketch = shutil.copytree(HARNESSES / "vectors", tmp_path / "vectors") / "vectors.ino"
    assert play(VECTORS, UnoBoard(compile_sketch(sketch, LIBRARIES))) == REPLIES
