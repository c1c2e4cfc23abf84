"""Rigs for the stand-ins."""

from support.standins import RtuUnit, Sketch, StockTCLab

from qloop.controller.rig.load import load_rig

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


def rig_for(kind, port, keys=None):
    """A quick rig with no guardian, unless `keys` says otherwise."""
    return load_rig("tclab", QUICK | KEYS[kind] | {"device.port": port} | (keys or {}))
