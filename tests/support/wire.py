"""Rigs and checks for tests of the wire protocol."""

from pathlib import Path

import numpy as np

from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import LINKED
from qloop.drivers import firmware

LIBRARIES = Path(firmware.__file__).parent
HARNESSES = Path(__file__).with_name("firmware")


class Odometer:
    """Shows what it has been through, so that a log can be checked against it."""

    def reset(self, rng):
        self.distance = self.time = 0.0

    def step(self, outputs, dt):
        self.distance += outputs["speed"] * dt
        self.time += dt

    def read(self):
        return {"distance": self.distance, "clock": self.time}


class Mirror:
    """Each sensor shows the actuator whose name is the same but for its first letter."""

    def reset(self, rng):
        self.outputs = {}

    def step(self, outputs, dt):
        self.outputs = outputs

    def read(self):
        return {f"s{name[1:]}": value for name, value in self.outputs.items()}


def odometer(**overrides):
    table = {
        "name": "odometer",
        "period": 1.0,
        "cost": "speed + 0 * distance * clock",  # a false reading stops control only if the task needs the sensor
        "sim": {"plant": f"{__file__}:Odometer"},
        "sensors": {name: {"range": [0, 1000], "max_jump": 50} for name in ("distance", "clock")},
        "actuators": {"speed": {"levels": [0, 1, 2], "safe": 0}},
        "learning": {"method": "online"},
    }
    return load_rig(Rig.model_validate(table), {key.replace("__", "."): it for key, it in overrides.items()})


def wrong_transitions(log, slack=1e-3):
    """How many of an odometer's transitions did not last one period with the recorded output, give or take a share."""
    period, linked = log.rig.period, log.marked(LINKED)[1:]
    lasted, moved = np.diff(log.column("clock")), np.diff(log.column("distance"))
    right = (abs(lasted - period) <= slack * period) & (
        abs(moved - log.column("speed")[:-1] * period) <= 2 * slack * period
    )
    return int((linked & ~right).sum())
