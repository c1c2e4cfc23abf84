"""From a rig's [device] table, or a caller's own object, to a connected device."""

from typing import Any

from qloop.drivers.custom import CustomDevice
from qloop.drivers.device import Device
from qloop.drivers.guardian.device import GuardedDevice
from qloop.drivers.registry import check_keys, open_driver
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.window.device import switched, windowed
from qloop.drivers.window.timer import timed


def connect(spec: DeviceSpec) -> Device:
    """Open the device that the spec names. Unless its outputs expire by themselves, a guardian holds it."""
    check_keys(spec)
    if spec.options.driver != "serial" and spec.options.guardian:
        device = GuardedDevice(spec)
        if not device.virtual:
            return device
        device.close()  # where time stands still between calls, nothing can be left on
    return timed(open_driver(spec))


def adopt(driver: Any, spec: DeviceSpec) -> Device:
    """A `Device` for an object that the caller has built. It has no guardian."""
    if isinstance(driver, Device) and hasattr(driver, "clock"):
        return driver if driver.takes_shares or driver.clock.virtual else timed(windowed(driver, spec))
    return timed(windowed(CustomDevice(driver, switched(spec)), spec))
