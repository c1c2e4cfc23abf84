"""The rig-file keys of boards that speak our protocol."""

from qloop.drivers.section import Section


class BoardOptions(Section):
    """Keys of [device]."""


class SensorPin(Section):
    """Keys of [sensors.NAME]."""


class ActuatorPin(Section):
    """Keys of [actuators.NAME]."""

    invert: bool = False
