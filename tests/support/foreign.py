"""Rigs for the stand-ins."""

import copy

import pytest
from support.standins import RtuUnit, Sketch, StockTCLab

from qloop.controller.rig.load import load_rig
from qloop.drivers.errors import InputError

REPLY = {"sensors.T1.reply": "T={value} H=*"}
COMMAND = {"actuators.Q1.command": "SET {value}", "actuators.Q1.ack": "OK {value}"}
KEYS = {
    "tclab": {},
    "text": {"device.driver": "text", "sensors.T1.query": "GET", "device.greeting": "Oven ready"} | REPLY | COMMAND,
    "stream": {"device.driver": "text", "device.greeting": "Oven ready"} | REPLY | COMMAND,
    "modbus": {
        "device.driver": "modbus",
        "sensors.T1.input_register": 0,
        "sensors.T1.type": "int16",
        "sensors.T1.scale": 0.01,
        "actuators.Q1.holding_register": 0,
    },
}
FAR_ENDS = {
    "tclab": StockTCLab,
    "text": Sketch,
    "stream": lambda link, **options: Sketch(link, every=0.01, **options),
    "modbus": RtuUnit,
}
QUICK = {"period": 0.1, "device.timeout": 0.2, "device.guardian": False, "learning.method": "online"}
PATIENT = {"device.timeout": 2.0}
RANGE = {"actuators.Q1.levels": None, "actuators.Q1.range": [0, 100]}
COIL = {"actuators.Q1.holding_register": None, "actuators.Q1.coil": 0}


def rig_for(kind, port, keys=None):
    """A quick rig with no guardian, unless `keys` says otherwise."""
    return load_rig("tclab", QUICK | KEYS[kind] | {"device.port": port} | (keys or {}))


def refusal(kind, keys):
    """What is said of these keys as the rig is loaded."""
    with pytest.raises(InputError, match=r"^tclab: ") as caught:
        rig_for(kind, "/absent", copy.deepcopy(keys))
    return str(caught.value)
