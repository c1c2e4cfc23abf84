"""The drivers: which keys each owns, and how it is checked and opened."""

import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from qloop.drivers.custom import open_custom
from qloop.drivers.device import Device
from qloop.drivers.errors import InputError
from qloop.drivers.modbus.checks import check_modbus
from qloop.drivers.modbus.keys import ModbusOptions, ModbusSensor
from qloop.drivers.plugins import is_reference
from qloop.drivers.section import Section
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.text.checks import check_tclab, check_text
from qloop.drivers.text.keys import TCLabSignal, TextActuator, TextOptions
from qloop.drivers.transport.keys import Scaled
from qloop.drivers.window.device import switched, windowed


class Driver(NamedTuple):
    device: str  # the class, which is imported only to be used
    keys: tuple[type[Section], ...] = ()  # that no other driver takes
    check: Callable[[DeviceSpec], None] | None = None


DRIVERS = {
    "serial": Driver("qloop.drivers.wire.device:SerialDevice"),
    "tclab": Driver("qloop.drivers.text.tclab:TCLabDevice", (TCLabSignal,), check_tclab),
    "text": Driver("qloop.drivers.text.device:TextDevice", (TextOptions, TextActuator), check_text),
    "modbus": Driver("qloop.drivers.modbus.device:ModbusDevice", (ModbusOptions, ModbusSensor), check_modbus),
}
_OWNERS = {key: name for name, driver in DRIVERS.items() for keys in driver.keys for key in keys.model_fields}


def check_keys(spec: DeviceSpec) -> None:
    """That a rig's keys fit its driver and each other. Raises `InputError`, as "key: cause; cure"."""
    driver = spec.options.driver
    for where, table in spec.tables.items():
        given = [key for key, field in type(table).model_fields.items() if getattr(table, key) != field.default]
        for key in given:
            if (owner := _OWNERS.get(key, driver)) != driver:
                raise InputError(
                    f"{where}.{key}: this key is for the {owner} driver, but device.driver is '{driver}'; "
                    f'remove it, or set driver = "{owner}" in [device]'
                )
        for key in given:
            if driver == "serial" and key in Scaled.model_fields:
                raise InputError(f"{where}.{key}: a board with qloop's firmware scales for itself; use full_scale")
    if driver in ("text", "modbus") and spec.options.params:
        raise InputError(f"device.params: the {driver} driver takes none; remove them")
    if driver != "serial":
        spec = switched(spec)
        if driver in DRIVERS and (check := DRIVERS[driver].check):
            check(spec)


def open_driver(spec: DeviceSpec) -> Device:
    """The driver itself, in this process. Only our own firmware times its windows; the others get on and off."""
    driver = spec.options.driver
    build: Callable[[DeviceSpec], Device]
    build = open_custom if is_reference(driver) else pkgutil.resolve_name(DRIVERS[driver].device)
    return build(spec) if driver == "serial" else windowed(build(switched(spec)), spec)
