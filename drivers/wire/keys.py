"""The rig-file keys of boards that speak our protocol. docs/hardware.md describes them."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, StrictBool, StrictFloat, StrictInt

from qloop.drivers.section import Section


def _pin(given: Any) -> Any:
    """Pins are written into generated code, so nothing but a number or a plain name passes."""
    if isinstance(given, bool) or not re.fullmatch(r"\d{1,3}|[A-Za-z][A-Za-z0-9_]{0,15}", str(given), re.ASCII):
        raise ValueError('give the pin\'s number, or its name in quotes, as in pin = 3 or pin = "A0"')
    return int(given) if str(given).isdigit() else given


def _apart(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] == ends[1]:
        raise ValueError("give two different values: the one at 0 V, and the one at full scale")
    return ends


def _moves(per_count: float) -> float:
    if not per_count:
        raise ValueError("give what one count is worth in the sensor's unit; it cannot be 0")
    return per_count


Pin = Annotated[int | str, BeforeValidator(_pin)]
FullScale = Annotated[tuple[StrictFloat, StrictFloat], AfterValidator(_apart)]
Microseconds = Annotated[StrictFloat, Field(ge=400, le=2600)]  # a little beyond what any hobby servo takes
SensorSignal = Literal[
    "analog", "digital", "pullup", "ds18b20", "max6675", "max31855", "ntc", "dht22", "encoder", "hcsr04"
]


class BoardOptions(Section):
    """Keys of [device]."""

    expiry: StrictFloat = Field(1.0, ge=0.5, le=60)  # seconds that outputs last without a word from the host
    reconnect_within: StrictFloat = Field(3.0, ge=0, le=600)  # seconds for a lost port to come back
    analog_reference: Literal["default", "internal", "external"] = "default"


class SensorPin(Section):
    """Keys of [sensors.NAME]."""

    pin: Pin | None = None
    pins: dict[str, Pin] | None = None  # of a part that has several, by what each does
    signal: SensorSignal | None = None
    full_scale: FullScale | None = None  # the readings at 0 V and at the reference voltage
    samples: StrictInt = Field(1, ge=1, le=64)  # conversions averaged into one reading
    measures: Literal["temperature", "humidity", "position", "speed"] | None = None  # of a DHT22 or an encoder
    rom: str | None = Field(None, max_length=80)  # which DS18B20 on the bus
    r25: PositiveFloat | None = None  # a thermistor's ohms at 25 °C
    beta: PositiveFloat | None = None  # its B value, in kelvin
    series: PositiveFloat | None = None  # the ohms of the divider's other resistor
    high_side: StrictBool = False  # the thermistor goes to the supply, and that resistor to ground
    per_count: Annotated[StrictFloat, AfterValidator(_moves)] | None = None  # an encoder counts four to a line
    start: StrictFloat = 0.0  # its reading where it rests when the board boots


class ActuatorPin(Section):
    """Keys of [actuators.NAME]."""

    pin: Pin | None = None
    pins: dict[str, Pin] | None = None
    signal: Literal["pwm", "digital", "servo", "hbridge"] | None = None
    full_scale: FullScale | None = None  # the outputs that mean always off and always on
    invert: StrictBool = False  # the pin is low when on
    pulse: tuple[Microseconds, Microseconds] | None = None  # a servo's, at each end of its travel
