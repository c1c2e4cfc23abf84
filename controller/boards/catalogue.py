"""The boards that `qloop sketch --board` knows, and what each of their pins can do."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from qloop.drivers.errors import InputError

Pin = int | str


@dataclass(frozen=True)
class Board:
    """Pins go by the number that the board's Arduino core and MicroPython port give them."""

    title: str
    macro: str  # defined when compiling for it
    names: Mapping[str, Pin]
    serial: Collection[Pin]  # taken by the link
    output: Collection[Pin]
    analog: Collection[Pin]
    pwm: Collection[Pin]
    edge: Collection[Pin]  # can interrupt
    servo: Collection[Pin]
    input_only: Collection[Pin] = ()
    no_pull_up: Collection[Pin] = ()
    timers: Mapping[Pin, int] = field(default_factory=dict)  # pins with one timer have one frequency
    channels: Mapping[Pin, int] = field(default_factory=dict)  # pins with one channel have one duty
    references: tuple[str, ...] = ("default", "internal", "external")
    readable: tuple[float, float] = (0.0, 1.0)  # the shares of its reference that its converter tells apart
    micropython: bool = False

    def number(self, pin: Pin) -> Pin:
        return self.names.get(str(pin).upper(), pin)

    def able(self, need: str) -> Collection[Pin]:
        """The pins that can do a job."""
        inputs = {*self.output, *self.input_only}
        pins: dict[str, Collection[Pin]] = {"input": inputs, "pull-up": inputs - set(self.no_pull_up)}
        pins["line"] = set(self.output) - set(self.no_pull_up)
        pins |= {"output": self.output, "analog": self.analog, "pwm": self.pwm, "edge": self.edge, "servo": self.servo}
        return pins[need]


def _run(first: int, last: int) -> list[int]:
    return list(range(first, last + 1))


def _names(prefix: str, pins: list[int]) -> dict[str, Pin]:
    return {f"{prefix}{index}": pin for index, pin in enumerate(pins)}


def _arduino(title: str, macro: str, last: int, analog: list[int], pwm: list[int], edge: list[int]) -> Board:
    names = _names("D", _run(0, last)) | _names("A", analog) | {"LED_BUILTIN": 13}
    return Board(title, macro, names, (0, 1), _run(2, last), analog, pwm, edge, servo=_run(2, last))


def _with_timer1(board: Board, *pins: int) -> Board:
    """An AVR's servo pulses come from the two outputs of that timer."""
    return replace(board, servo=pins, timers=dict.fromkeys(pins, 1))


_TILDES = [3, 5, 6, 9, 10, 11]  # the PWM pins of an Uno
_GPIO = _names("GP", _run(0, 39)) | _names("GPIO", _run(0, 39)) | _names("IO", _run(0, 39))
_UNO = _with_timer1(_arduino("an Uno", "__AVR_ATmega328P__", 19, _run(14, 21), _TILDES, _run(2, 19)), 9, 10)
_MEGA = _arduino(
    "a Mega", "__AVR_ATmega2560__", 69, _run(54, 69), _run(2, 13) + _run(44, 46),
    [2, 3, *_run(10, 13), *_run(18, 21), *_run(50, 53), *_run(62, 69)],
)  # fmt: skip
_LEONARDO = _arduino(
    "a Leonardo", "__AVR_ATmega32U4__", 23, [*_run(18, 23), 4, 6, 8, 9, 10, 12], [*_TILDES, 13],
    [*_run(0, 3), *_run(7, 11), 14, 15, 16],
)  # fmt: skip
_ESP32 = [0, 2, 4, 5, *_run(12, 19), 21, 22, 23, 25, 26, 27, 32, 33]  # 6 to 11 are the flash memory's
_ESP8266 = [0, 2, 4, 5, 12, 13, 14, 15]

BOARDS = {
    "uno": _UNO,
    "mega": _with_timer1(_MEGA, 11, 12),
    "leonardo": replace(_with_timer1(_LEONARDO, 9, 10), serial=(), output=_run(0, 23)),  # its link is USB
    # These interrupts are the ones that both the Minima and the WiFi have, each with a channel to itself.
    "r4": _arduino("an Uno R4", "ARDUINO_ARCH_RENESAS_UNO", 19, _run(14, 19), _TILDES, [2, 3, 8, 15, 16, 17]),
    "zero": _arduino("a Zero", "ARDUINO_SAMD_ZERO", 19, _run(14, 19), _run(3, 6) + _run(8, 13), [2, 3, *_run(5, 13)]),
    "esp32": Board(
        "an ESP32",
        "CONFIG_IDF_TARGET_ESP32",
        _GPIO | _names("D", _run(0, 39)) | {"A0": 36, "A3": 39, "A4": 32, "A5": 33, "A6": 34, "A7": 35},
        serial=(1, 3),
        output=_ESP32,
        analog=[0, 2, 4, *_run(12, 15), 25, 26, 27, *_run(32, 39)],
        pwm=_ESP32,
        edge=_ESP32 + _run(34, 39),
        servo=_ESP32,
        input_only=_run(34, 39),
        no_pull_up=_run(34, 39),
        references=("default",),
        readable=(0.15 / 3.3, 3.1 / 3.3),
        micropython=True,
    ),
    "rp2040": Board(
        "an RP2040",
        "ARDUINO_ARCH_RP2040",
        _GPIO | _names("D", _run(0, 29)) | _names("A", _run(26, 29)) | {"LED": 25, "LED_BUILTIN": 25},
        serial=(),
        output=_run(0, 29),
        analog=_run(26, 29),
        pwm=_run(0, 29),
        edge=_run(0, 29),
        servo=_run(0, 29),
        timers={pin: pin // 2 % 8 for pin in range(30)},
        channels={pin: pin % 16 for pin in range(30)},
        references=("default", "external"),  # its reference is always a pin
        micropython=True,
    ),
    "esp8266": Board(
        "an ESP8266",
        "ESP8266",
        _GPIO | _names("D", [16, 5, 4, 0, 2, 14, 12, 13, 15]) | {"A0": "A0"},  # as printed on a NodeMCU or a D1 mini
        serial=(1, 3),
        output=[*_ESP8266, 16],
        analog=["A0"],
        pwm=_ESP8266,
        edge=_ESP8266,
        servo=_ESP8266,
        no_pull_up=[16],
        timers=dict.fromkeys(_ESP8266, 0),
        references=("default",),
        micropython=True,
    ),
}
_SYNONYMS = {"nano": "uno", "mega2560": "mega", "micro": "leonardo", "unor4": "r4", "samd": "zero", "pico": "rp2040"}
OTHER = "other"  # a board whose pins are not checked


def board_key(name: str) -> str:
    key = re.sub(r"[\s_-]", "", name.lower())
    return _SYNONYMS.get(key, key)


def board_named(name: str, micropython: bool) -> Board | None:
    if (key := board_key(name)) == OTHER:
        return None
    if (board := BOARDS.get(key)) is None:
        raise InputError(f"--board {name}: unknown board; choose from {', '.join(BOARDS)}, or {OTHER}")
    if micropython and not board.micropython:
        able = ", ".join(key for key, it in BOARDS.items() if it.micropython)
        raise InputError(f"--board {name}: qloop has no MicroPython for it; drop --micropython, or choose from {able}")
    return board
