"""The rig-file keys of devices that speak a protocol of their own."""

from qloop.drivers.section import Section


class ForeignOptions(Section):
    """Keys of [device]."""


class SensorAddress(Section):
    """Keys of [sensors.NAME]."""


class ActuatorAddress(Section):
    """Keys of [actuators.NAME]."""
