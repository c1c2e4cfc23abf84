"""From a rig's [device] table to a connected device."""

import pkgutil

from qloop.drivers.device import Device
from qloop.drivers.keys import check_keys
from qloop.drivers.plugins import is_reference
from qloop.drivers.spec import DeviceSpec

DRIVERS = {
    "serial": "qloop.drivers.wire.device:SerialDevice",
    "tclab": "qloop.drivers.text.tclab:TCLabDevice",
    "text": "qloop.drivers.text.device:TextDevice",
    "modbus": "qloop.drivers.modbus.device:ModbusDevice",
}


def connect(spec: DeviceSpec) -> Device:
    """Open the device that the spec names. Unless its outputs expire by themselves, a guardian holds it."""
    check_keys(spec)
    if spec.options.driver != "serial" and spec.options.guardian:
        from qloop.drivers.guardian.device import GuardedDevice

        device = GuardedDevice(spec)
        if not device.virtual:
            return device
        device.close()  # where time stands still between calls, nothing can be left on
    return open_driver(spec)


def open_driver(spec: DeviceSpec) -> Device:
    """The driver itself, in this process."""
    driver = spec.options.driver
    build = pkgutil.resolve_name("qloop.drivers.custom:open_custom" if is_reference(driver) else DRIVERS[driver])
    device: Device = build(spec)
    return device
