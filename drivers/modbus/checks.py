"""Checks that the keys of a modbus rig fit together. Each raises `InputError`, as "key: cause; cure"."""

import re

from qloop.drivers.errors import InputError
from qloop.drivers.modbus.keys import ModbusSignal
from qloop.drivers.modbus.registers import BITS, TABLES, encode, places, unit_of, width
from qloop.drivers.spec import ActuatorSpec, DeviceSpec
from qloop.drivers.transport.scaling import raw_output


def check_modbus(spec: DeviceSpec) -> None:
    options = spec.options
    if (options.identity_register is None) != (options.identity_value is None):
        raise InputError("device: identity_register and identity_value go together; give both or neither")
    if re.fullmatch(r"[\w.-]+:\d+|\d+(\.\d+){3}", options.port or ""):
        raise InputError(f"device.port: for Modbus TCP write it as tcp://{options.port}")
    for where, keys in spec.tables.items():
        if keys.unit_id == 0 and options.port and not options.port.lower().startswith("tcp://"):
            raise InputError(f"{where}.unit_id: on RTU, 0 addresses every unit and none answers; give the unit's own")
    for name, sensor in spec.sensors.items():
        _place(f"sensors.{name}", sensor, TABLES)
    taken: dict[tuple[int, str, int], str] = {}
    for name, actuator in spec.actuators.items():
        table, address = _place(f"actuators.{name}", actuator, ("holding_register", "coil"))
        for word in range(address, address + width(actuator)):
            if (other := taken.setdefault((unit_of(actuator, options), table, word), name)) != name:
                raise InputError(f"actuators.{name}.{table}: {other} is written to {word} too; give each its own")
        _require_room(f"actuators.{name}.{actuator.kind}", actuator)


def _require_room(key: str, actuator: ActuatorSpec) -> None:
    coil, encoded = actuator.coil is not None, set()
    if coil and actuator.range:
        raise InputError(f"{key}: a coil is either on or off; add window = 10, or give levels = [0, 1]")
    for level in actuator.levels:
        raw = raw_output(actuator, level)
        try:
            encoded.add(tuple(encode(actuator, raw)))
        except OverflowError:
            holder = "a coil, which takes 0 or 1" if coil else f'type = "{actuator.type}"'
            raise InputError(
                f"{key}: {level:g} is sent as {raw:g}, which does not fit {holder}; "
                f"change the {actuator.kind}, the type or the scale"
            ) from None
    if len(encoded) < len(actuator.levels):
        cause = "it spans too few whole numbers" if actuator.range else "two of them round to the same whole number"
        raise InputError(f'{key}: {cause}; set the scale that the unit uses, or type = "float32"')


def _place(where: str, signal: ModbusSignal, tables: tuple[str, ...]) -> tuple[str, int]:
    if len(found := places(signal)) != 1:
        raise InputError(f"{where}: the modbus driver needs exactly one of {', '.join(tables)}, as in {tables[0]} = 0")
    table, address = found[0]
    if table in BITS and signal.type != "uint16":
        raise InputError(f"{where}.type: a {table} is one bit; remove the type")
    if address + width(signal) > 65536:
        raise InputError(f"{where}.{table}: a {signal.type} takes two registers, and {address} is the last")
    return table, address
