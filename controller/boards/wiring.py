"""A rig's parts together: whether they get in each other's way, and whether a board can carry them."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from qloop.controller.boards.actuators import actuator_wire
from qloop.controller.boards.catalogue import Board, Pin
from qloop.controller.boards.parts import Part, Use, Wire
from qloop.controller.boards.sensors import check_readable, sensor_wire
from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError

STALL = 1.0  # seconds; by then a motor at half drive has turned any encoder by two counts, or is jammed
_LACKS = {
    "input": "is no digital input",
    "pull-up": "is no input with a pull-up",
    "output": "cannot be an output",
    "line": "cannot both pull low and listen",
    "analog": "is no analog input",
    "pwm": "has no PWM",
    "edge": "has no interrupt",
    "servo": "cannot make a servo's pulses",
}


class Watch(NamedTuple):
    """An encoder that must move within `patience` milliseconds while its motor's share is `effort` or more."""

    encoder: Part
    motor: Part
    effort: float
    patience: int


class Wiring:
    """Raises `InputError` for whatever is wrong on every board."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.sensors = [sensor_wire(rig, name) for name in rig.sensors]
        self.actuators = [actuator_wire(name, it) for name, it in rig.actuators.items()]
        self.parts: dict[Part, str] = {}  # each with the name of its first signal; the outputs come first
        self._uses: list[tuple[Wire, Use]] = []
        for wire in self.actuators + self.sensors:
            # Two sensors may show one part. But two DS18B20s with one pin and one address are surely meant to differ.
            if wire.part and (wire.part not in self.parts or wire in self.actuators or wire.part.kind == "Ds18b20"):
                self.parts.setdefault(wire.part, wire.name)
                self._uses += [(wire, use) for use in wire.part.uses]
        self._check_sharing(plain_pin)

    @property
    def watches(self) -> Iterator[Watch]:
        """With one motor, every encoder is taken to be moved by it, unless its `answer_within` is "never"."""
        motors = [it for it in self.actuators if it.part and it.part.kind == "Bridge"]
        for part in self.parts if len(motors) == 1 else ():
            waits = [self._rig.sensors[it.name].answer_within for it in self.sensors if it.part == part]
            if part.kind == "Encoder" and "never" not in waits and motors[0].part:
                most = max(abs(motors[0].share(it)) for it in self._rig.actuators[motors[0].name].levels)
                seconds = min(max((float(it) for it in waits if it), default=STALL), 86400)
                yield Watch(part, motors[0].part, most / 2, max(1, round(1000 * seconds)))

    def check(self, board: Board, micropython: bool) -> None:
        """Raises `InputError` for whatever is wrong on this board."""
        if (reference := self._rig.device.analog_reference) not in board.references:
            raise InputError(f"device.analog_reference: {board.title} has no {reference} reference; remove this key")
        for wire, use in self._uses:
            if (pin := board.number(use.pin)) not in board.able(use.need):
                known = pin in board.able("input") or pin in board.analog
                lack = (
                    "is the serial line's" if pin in board.serial else _LACKS[use.need] if known else "is not available"
                )
                cure = f"use {_listed(board, board.able(use.need), use.need == 'analog')}"
                if use.need == "pwm" and wire.part and wire.part.kind == "Pwm":
                    cure += ", or for a relay or an SSR add window = 2"
                raise InputError(f"{self._where(wire)}: pin {use.pin} {lack} on {board.title}; {cure}")
            if micropython and wire.part and wire.part.kind == "Dht22" and board.macro == "ESP8266":
                raise InputError(f"{self._where(wire)}: MicroPython on an ESP8266 is too slow for a DHT22; use Arduino")
        self._check_sharing(board.number)
        self._check_timers(board)
        for wire in self.sensors:
            check_readable(wire.name, self._rig.sensors[wire.name], wire, board.readable, board.title)

    def _check_sharing(self, number: Callable[[Pin], Pin]) -> None:
        for (wire, use), (other, its) in itertools.combinations(self._uses, 2):
            if number(use.pin) != number(its.pin):
                continue
            if wire is other:
                raise InputError(f"{self._where(wire)}.pins: pin {use.pin} is given two jobs; give each its own")
            if not use.bus or use.bus != its.bus or wire.part == other.part:
                probes = wire.part and other.part and wire.part.kind == other.part.kind == "Ds18b20"
                cure = "give each probe its own `rom`, or its own pin" if probes else "move one of them"
                raise InputError(f"{self._where(wire)}: {other.name} is on pin {its.pin} too; {cure}")

    def _check_timers(self, board: Board) -> None:
        timed = [(wire, use.need, board.number(use.pin)) for wire, use in self._uses if use.need in ("pwm", "servo")]
        for (wire, need, pin), (other, its_need, its) in itertools.combinations(timed, 2):
            one_frequency = pin in board.timers and board.timers[pin] == board.timers.get(its)
            one_duty = pin in board.channels and board.channels[pin] == board.channels.get(its)
            if one_duty or (one_frequency and need != its_need):
                raise InputError(
                    f"{self._where(wire)}: on {board.title}, pin {pin} shares its timer with pin {its}, which "
                    f"{other.name} needs for another signal; move one of them"
                )

    def _where(self, wire: Wire) -> str:
        return f"{'sensors' if wire.name in self._rig.sensors else 'actuators'}.{wire.name}"


def plain_pin(pin: Pin) -> Pin:
    """GP15 and GPIO15 are 15 on every board that has such names."""
    match = re.fullmatch(r"GP(?:IO)?(0|[1-9]\d*)", str(pin))
    return int(match[1]) if match else pin


def _listed(board: Board, pins: Collection[Pin], analog: bool) -> str:
    """As in "2 to 7, 9", or "A0 to A5" on a board that is labelled so."""
    labels = [name for name, pin in board.names.items() if re.fullmatch(r"A\d+", name) and pin in pins]
    if analog and len(labels) == len(pins):
        return labels[0] + f" to {labels[-1]}" * (len(labels) > 1)
    numbers = sorted(map(int, pins))
    runs = [[pin for _, pin in run] for _, run in itertools.groupby(enumerate(numbers), lambda it: it[1] - it[0])]
    return "one of " + ", ".join(f"{it[0]} to {it[-1]}" if len(it) > 2 else ", ".join(map(str, it)) for it in runs)
