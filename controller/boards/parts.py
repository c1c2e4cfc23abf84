"""The terms in which firmware is written. A part is a class that the Arduino and MicroPython libraries both have."""

from collections.abc import Collection
from dataclasses import dataclass

from qloop.controller.boards.catalogue import Pin
from qloop.drivers.errors import InputError
from qloop.drivers.wire.keys import ActuatorPin, SensorPin


@dataclass(frozen=True)
class Use:
    """A pin, and the job that `Board.able` must allow it. Parts may share a pin if they give the same `bus`."""

    pin: Pin
    need: str
    bus: str = ""


Argument = Use | float | None  # None is a pin that is left out


@dataclass(frozen=True)
class Part:
    """Signals with equal parts share one: the two readings of a DHT22, say."""

    module: str
    kind: str
    arguments: tuple[Argument, ...]
    tended: bool = False
    warm_up: int = 0  # milliseconds until its first reading

    @property
    def uses(self) -> list[Use]:
        return [it for it in self.arguments if isinstance(it, Use)]

    @property
    def listens(self) -> bool:
        return any(it.need == "edge" for it in self.uses)


@dataclass(frozen=True)
class Wire:
    """One signal. It is `zero` where its part's number is 0, and `full` where that is 1.

    With no `part`, its code is left to the user. A sensor's number comes from `method`.
    """

    name: str
    part: Part | None = None
    zero: float = 0.0
    full: float = 1.0
    method: str = "read"
    arguments: tuple[float, ...] = ()

    def share(self, value: float) -> float:
        return (value - self.zero) / (self.full - self.zero)


def check_keys(where: str, table: SensorPin | ActuatorPin, signal: str, keys: Collection[str]) -> None:
    """Refuse a key that the signal would ignore."""
    for key, field in (SensorPin if isinstance(table, SensorPin) else ActuatorPin).model_fields.items():
        if key not in (*keys, "signal") and getattr(table, key) != field.default:
            raise InputError(f'{where}.{key}: signal = "{signal}" takes only {", ".join(keys)}; change one of them')


def one_pin(where: str, table: SensorPin | ActuatorPin) -> Pin:
    if table.pin is None:
        raise InputError(f'{where}.pin: signal = "{table.signal}" needs one, as in pin = 9')
    return table.pin


def named_pins(where: str, table: SensorPin | ActuatorPin, *layouts: tuple[str, ...]) -> dict[str, Pin]:
    pins = table.pins or {}
    if not any(set(pins) == set(it) for it in layouts):
        forms = " or ".join("{ " + ", ".join(f"{role} = N" for role in it) + " }" for it in layouts)
        raise InputError(f'{where}.pins: signal = "{table.signal}" needs pins = {forms}')
    return pins
