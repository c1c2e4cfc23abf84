"""From a rig's [device] table to a connected device."""

import pkgutil

from qloop.drivers.device import Device
from qloop.drivers.plugins import is_reference, load_class
from qloop.drivers.spec import DeviceSpec

DRIVERS = {"serial": "qloop.drivers.serial_device:SerialDevice"}


def connect(spec: DeviceSpec) -> Device:
    """Open the device that the spec names."""
    driver = spec.options.driver
    build = load_class(driver, spec.folder) if is_reference(driver) else pkgutil.resolve_name(DRIVERS[driver])
    device: Device = build(spec)
    return device
