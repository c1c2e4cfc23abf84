"""Fills in the firmware's templates. Of the user's text only checked names reach them."""

from pathlib import Path
from typing import Any

from qloop.controller.boards.catalogue import BOARDS, OTHER, board_named
from qloop.controller.boards.facts import board_limits, board_name, board_patience
from qloop.controller.boards.parts import Argument, Use, Wire
from qloop.controller.boards.wiring import Wiring, plain_pin
from qloop.controller.export.templates import code_templates
from qloop.controller.rig.schema import Rig
from qloop.drivers.errors import InputError
from qloop.drivers.precision import quantise

LARGEST = 1e37  # a board's floats have 32 bits


class Firmware:
    """A rig on the board of that name. With none, it is for any board that can carry it, and `unfit` has the rest."""

    def __init__(self, rig: Rig, board: str | None, micropython: bool) -> None:
        self._rig, self._micropython, self.wiring = rig, micropython, Wiring(rig)
        self._board = None if board is None else board_named(board, micropython)
        self.unfit: dict[str, str] = {}
        if self._board:
            self.wiring.check(self._board, micropython)
        elif board is None:
            known = {key: it for key, it in BOARDS.items() if it.micropython or not micropython}
            for key, it in known.items():
                try:
                    self.wiring.check(it, micropython)
                except InputError as error:
                    self.unfit[key] = str(error)
            if len(self.unfit) == len(known):
                first = next(iter(self.unfit.values()))
                raise InputError(f"{first} (for another board, give --board {', '.join(known)} or {OTHER})")

    def render(self, template: str, **more: Any) -> str:
        environment = code_templates(Path(__file__).parent)
        environment.filters |= {"number": _number, "reading": self._reading, "share": self._share}
        environment.filters["arguments"] = self._arguments
        refusals = {
            f"defined({BOARDS[key].macro})": f"{problem} (--board {OTHER} skips this)"
            for key, problem in self.unfit.items()
        }
        if board := self._board:
            refusals[f"!defined({board.macro})"] = f"this is for {board.title}; give `qloop sketch` another --board"
        return environment.get_template(template).render(
            rig=self._rig,
            name=board_name(self._rig),
            sensors=self.wiring.sensors,
            actuators=self.wiring.actuators,
            parts=self.wiring.parts,
            encoder_watches=list(self.wiring.watches),
            warm_up=max((it.warm_up for it in self.wiring.parts), default=0),
            refusals=refusals,
            limits=board_limits(self._rig),
            patience=board_patience(self._rig),
            **more,
        )

    def _reading(self, wire: Wire) -> str:
        assert wire.part
        text = f"part_{self.wiring.parts[wire.part]}.{wire.method}({self._arguments(wire.arguments)})"
        if (gain := wire.full - wire.zero) != 1:
            text = f"{self._literal(gain)} * {text}"
        return f"{self._literal(wire.zero)} + {text}" if wire.zero else text

    def _share(self, wire: Wire) -> str:
        # The ends are rounded as on the wire, so that an output at one gives a share of exactly 0 or 1.
        zero, full = quantise(wire.zero), quantise(wire.full)
        if zero == full:
            raise InputError(f"actuators.{wire.name}: its ends are equal to six digits; use another unit")
        return f"{f'(value - {self._literal(zero)})' if zero else 'value'} / {self._literal(full - zero)}"

    def _arguments(self, arguments: tuple[Argument, ...]) -> str:
        return ", ".join(map(self._literal, arguments))

    def _literal(self, value: Argument) -> str:
        python = self._micropython
        match value:
            case Use(pin=pin):
                pin = self._board.number(pin) if self._board else plain_pin(pin)
                return repr(pin) if python else str(pin)
            case None:
                return "None" if python else "qloop::NO_PIN"
            case bool():
                return str(value) if python else str(value).lower()
            case int():
                return str(value) if value < 2**31 else f"{value:#x}" + "ULL" * (not python)
        _number(value)
        return repr(float(f"{value:.9g}")) + "f" * (not python)


def _number(value: float) -> str:
    """Rounded as on the wire, so that a level that arrives equals the one in the source."""
    if abs(value) > LARGEST:
        raise InputError(f"{value:g} is too large for a board's 32-bit numbers; use a larger unit")
    return repr(quantise(value))
