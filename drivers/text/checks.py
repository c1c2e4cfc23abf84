"""Checks that the keys of a text or tclab rig fit together. Each raises `InputError`, as "key: cause; cure"."""

import contextlib
import re
from collections.abc import Iterator

from qloop.drivers.errors import InputError, suggest
from qloop.drivers.spec import ActuatorSpec, DeviceSpec
from qloop.drivers.text.keys import TextSignal
from qloop.drivers.text.templates import Command, Pattern
from qloop.drivers.transport.scaling import raw_output

THERMOMETERS, HEATERS, CAPS = ("T1", "T2"), ("Q1", "Q2"), ("P1", "P2")  # of a TCLab


def check_tclab(spec: DeviceSpec) -> None:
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
            raise InputError(f"actuators.{name}.{actuator.kind}: a TCLab's heater takes 0 to 100 %; keep within that")
    for key, value in spec.options.params.items():
        if key not in CAPS:
            raise InputError(f"device.params.{key}: a TCLab has no such setting; {suggest(key, CAPS)}")
        if type(value) not in (int, float) or not 0 <= value <= 255:
            raise InputError(f"device.params.{key}: the cap on a heater's PWM is a number from 0 to 255")


def check_text(spec: DeviceSpec) -> None:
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
                command = Command(actuator.command, name, spec.actuators)
            if name not in command.names:
                raise InputError(f'{where}.command: show where the output goes, as in "{name} {{value}}"')
            for target in command.names:
                _require_resolution(f"{where}.command", command, target, spec.actuators[target])
            commanded |= command.names
        elif actuator.ack:
            raise InputError(f"{where}.ack: it answers a command; put it with the actuator that has the command")
    for name in spec.actuators:
        if name not in commanded:
            raise InputError(f'actuators.{name}.command: the text driver needs one, as in command = "{name} {{value}}"')


def _require_value(key: str, signal: TextSignal, name: str) -> None:
    with _about(key):
        if not Pattern(signal.reply, name).has_value:
            raise InputError(
                'show where the number is, as in "T={value}"; * stands for any text (this is no regular expression)'
            )


def _require_resolution(key: str, command: Command, name: str, actuator: ActuatorSpec) -> None:
    sent = {command.sent(name, raw_output(actuator, level)) for level in actuator.levels}
    if actuator.range and len(sent) < len(actuator.levels):
        raise InputError(
            f"{key}: it rounds the range of {name} to {len(sent)} values; "
            "give it decimals, as in {value:.2f}, or list levels, or for a relay add window = 10"
        )


def _require_each_level(where: str, actuator: ActuatorSpec, keys: list[str]) -> None:
    if actuator.range:
        raise InputError(
            f'{where}.commands: they cannot cover a range; give command = "SET {{value}}", '
            "or list levels, or for a relay add window = 10"
        )
    with contextlib.suppress(ValueError):
        if sorted(map(float, keys)) == list(actuator.levels):
            return
    example = ", ".join(f'"{level:g}" = "..."' for level in actuator.levels)
    raise InputError(f"{where}.commands: give one command for each level, as in commands = {{ {example} }}")


@contextlib.contextmanager
def _about(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
