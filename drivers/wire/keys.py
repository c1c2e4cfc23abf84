"""The rig-file keys of boards that speak our protocol. docs/hardware.md describes them."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictFloat, StrictInt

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


Pin = Annotated[int | str, BeforeValidator(_pin)]
FullScale = Annotated[tuple[StrictFloat, StrictFloat], AfterValidator(_apart)]


class BoardOptions(Section):
    """Keys of [device]."""

    expiry: StrictFloat = Field(1.0, ge=0.5, le=60)  # seconds that outputs last without a word from the host
    reconnect_within: StrictFloat = Field(3.0, ge=0, le=600)  # seconds for a lost port to come back
    analog_reference: Literal["default", "internal", "external"] = "default"


class SensorPin(Section):
    """Keys of [sensors.NAME]."""

    pin: Pin | None = None
    signal: Literal["analog", "digital", "pullup"] | None = None
    full_scale: FullScale | None = None  # the readings at 0 V and at the reference voltage
    samples: StrictInt = Field(1, ge=1, le=64)  # conversions averaged into one reading


class ActuatorPin(Section):
    """Keys of [actuators.NAME]."""

    pin: Pin | None = None
    signal: Literal["pwm", "digital"] | None = None
    full_scale: FullScale | None = None  # the outputs that mean always off and always on
    invert: StrictBool = False  # the pin is low when on
