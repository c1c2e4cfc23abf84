"""Checks that a rig's driver keys fit its driver and each other, before any port is opened."""

import contextlib
import re
from collections.abc import Iterator

from qloop.drivers.addresses import ActuatorAddress, ForeignOptions, SensorAddress, SignalAddress
from qloop.drivers.errors import InputError, suggest
from qloop.drivers.modbus.registers import BITS, TABLES, encode, places, width
from qloop.drivers.section import Section
from qloop.drivers.spec import ActuatorSpec, DeviceSpec
from qloop.drivers.text.templates import Command, Pattern
from qloop.drivers.transport.scaling import raw_output

THERMOMETERS, HEATERS, CAPS = ("T1", "T2"), ("Q1", "Q2"), ("P1", "P2")  # of a TCLab

_TEXT = ("newline", "identify", "identity", "greeting", "setup", "stop", "query", "reply", "command", "commands", "ack")
_MODBUS = ("unit_id", "identity_register", "identity_value", *TABLES, "type", "word_order")
_OWNERS = {"channel": "tclab"} | dict.fromkeys(_TEXT, "text") | dict.fromkeys(_MODBUS, "modbus")


def check_keys(spec: DeviceSpec) -> None:
    """Raises `InputError`, as "key: cause; cure"."""
    driver = spec.options.driver
    tables: list[tuple[str, Section, type[Section]]] = [("device", spec.options, ForeignOptions)]
    tables += [(f"sensors.{name}", it, SensorAddress) for name, it in spec.sensors.items()]
    tables += [(f"actuators.{name}", it, ActuatorAddress) for name, it in spec.actuators.items()]
    for where, table, kind in tables:
        for key, field in kind.model_fields.items():
            if (owner := _OWNERS.get(key, driver)) != driver and getattr(table, key) != field.default:
                raise InputError(
                    f"{where}.{key}: this key is for the {owner} driver, but device.driver is '{driver}'; "
                    f'remove it, or set driver = "{owner}" in [device]'
                )
        for key in ("scale", "offset") if driver == "serial" and kind is not ForeignOptions else ():
            if getattr(table, key) != kind.model_fields[key].default:
                raise InputError(f"{where}.{key}: a board with qloop's firmware scales for itself; use full_scale")
    if driver in ("text", "modbus") and spec.options.params:
        raise InputError(f"device.params: the {driver} driver takes none; remove them")
    if check := {"tclab": _tclab, "text": _text, "modbus": _modbus}.get(driver):
        check(spec)


def _tclab(spec: DeviceSpec) -> None:
    for table, signals, known in (("sensors", spec.sensors, THERMOMETERS), ("actuators", spec.actuators, HEATERS)):
        channels = [it.channel or name for name, it in signals.items()]
        for name, channel in zip(signals, channels, strict=True):
            if channel not in known or channels.count(channel) > 1:
                raise InputError(
                    f"{table}.{name}: a TCLab's {table} are {' and '.join(known)}, each named once; "
                    f'use one of those names, or add channel = "{known[0]}"'
                )
    for name, actuator in spec.actuators.items():
        if not all(0 <= raw_output(actuator, level) <= 100 for level in actuator.levels):
            raise InputError(f"actuators.{name}.levels: a TCLab's heater takes 0 to 100 %; keep the levels within that")
    for key, value in spec.options.params.items():
        if key not in CAPS:
            raise InputError(f"device.params.{key}: a TCLab has no such setting; {suggest(key, CAPS)}")
        if type(value) not in (int, float) or not 0 <= value <= 255:
            raise InputError(f"device.params.{key}: the cap on a heater's PWM is a number from 0 to 255")


def _text(spec: DeviceSpec) -> None:
    options = spec.options
    if (options.identify is None) != (options.identity is None):
        raise InputError('device: identify and identity go together, as in identify = "*IDN?", identity = "ACME,*"')
    if re.search(r"\\|^(?i:crlf|lf|cr)$", options.newline):
        raise InputError(r'device.newline: write it with escapes in double quotes, as in "\r\n"')
    for key in ("identity", "greeting"):
        with _about(f"device.{key}"):
            Pattern(getattr(options, key) or "")
    heard: dict[tuple[str | None, str], str] = {}
    for name, sensor in spec.sensors.items():
        _require_value(f"sensors.{name}.reply", sensor, name)
        if (other := heard.setdefault((sensor.query, sensor.reply.replace(f"{{{name}}}", "{value}")), name)) != name:
            raise InputError(
                f"sensors.{name}: its query and reply are those of {other}, so they would read the same number; "
                f'give each a query of its own, or a reply such as "{{{other}}},{{{name}}}"'
            )
    commanded = set()
    for name, actuator in spec.actuators.items():
        where = f"actuators.{name}"
        _require_value(f"{where}.reply", actuator, name)
        with _about(f"{where}.ack"):
            Pattern(actuator.ack or "", name)
        if actuator.command and actuator.commands:
            raise InputError(f"{where}: give either command or commands, not both")
        if actuator.commands and actuator.invert:
            raise InputError(f"{where}.invert: commands are sent as they are written; swap them instead")
        if actuator.commands:
            _require_each_level(where, actuator, list(actuator.commands))
            commanded.add(name)
        elif actuator.command:
            with _about(f"{where}.command"):
                names = Command(actuator.command, name, spec.actuators).names
            if name not in names:
                raise InputError(f'{where}.command: show where the output goes, as in "{name} {{value}}"')
            commanded |= names
        elif actuator.ack:
            raise InputError(f"{where}.ack: it answers a command; put it with the actuator that has the command")
    for name in spec.actuators:
        if name not in commanded:
            raise InputError(f'actuators.{name}.command: the text driver needs one, as in command = "{name} {{value}}"')


def _require_value(key: str, signal: SignalAddress, name: str) -> None:
    with _about(key):
        if not Pattern(signal.reply, name).has_value:
            raise InputError(
                'show where the number is, as in "T={value}"; * stands for any text (this is no regular expression)'
            )


def _require_each_level(where: str, actuator: ActuatorSpec, keys: list[str]) -> None:
    with contextlib.suppress(ValueError):
        if sorted(map(float, keys)) == list(actuator.levels):
            return
    example = ", ".join(f'"{level:g}" = "..."' for level in actuator.levels)
    raise InputError(f"{where}.commands: give one command for each level, as in commands = {{ {example} }}")


def _modbus(spec: DeviceSpec) -> None:
    options = spec.options
    if (options.identity_register is None) != (options.identity_value is None):
        raise InputError("device: identity_register and identity_value go together; give both or neither")
    if re.fullmatch(r"[\w.-]+:\d+|\d+(\.\d+){3}", options.port or ""):
        raise InputError(f"device.port: for Modbus TCP write it as tcp://{options.port}")
    if not options.unit_id and options.port and not options.port.lower().startswith("tcp://"):
        raise InputError("device.unit_id: on RTU, 0 addresses every unit and none answers; give the unit's own id")
    for name, sensor in spec.sensors.items():
        _place(f"sensors.{name}", sensor, TABLES)
    taken: dict[tuple[str, int], str] = {}
    for name, actuator in spec.actuators.items():
        table, address = _place(f"actuators.{name}", actuator, ("holding_register", "coil"))
        for word in range(address, address + width(actuator)):
            if (other := taken.setdefault((table, word), name)) != name:
                raise InputError(f"actuators.{name}.{table}: {other} is written to {word} too; give each its own")
        for level in actuator.levels:
            raw = raw_output(actuator, level)
            try:
                encode(actuator, raw)
            except OverflowError:
                holder = "a coil, which takes 0 or 1" if table == "coil" else f'type = "{actuator.type}"'
                raise InputError(
                    f"actuators.{name}.levels: {level:g} is sent as {raw:g}, which does not fit {holder}; "
                    "change the levels, the type or the scale"
                ) from None
        raws = [raw_output(actuator, level) for level in actuator.levels]
        if len({tuple(encode(actuator, raw)) for raw in raws}) < len(raws):
            raise InputError(
                f"actuators.{name}.levels: two of them round to the same whole number; "
                'set the scale that the unit uses, or type = "float32"'
            )


def _place(where: str, signal: SignalAddress, tables: tuple[str, ...]) -> tuple[str, int]:
    if len(found := places(signal)) != 1:
        raise InputError(f"{where}: the modbus driver needs exactly one of {', '.join(tables)}, as in {tables[0]} = 0")
    table, address = found[0]
    if table in BITS and signal.type != "uint16":
        raise InputError(f"{where}.type: a {table} is one bit; remove the type")
    if address + width(signal) > 65536:
        raise InputError(f"{where}.{table}: a {signal.type} takes two registers, and {address} is the last")
    return table, address


@contextlib.contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
