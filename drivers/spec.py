"""What a driver is told about its device: the parts of a rig file that concern hardware."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, StrictFloat, model_validator

from qloop.drivers.modbus.keys import ModbusOptions, ModbusSensor, ModbusSignal
from qloop.drivers.section import Section
from qloop.drivers.text.keys import TCLabSignal, TextActuator, TextOptions, TextSignal
from qloop.drivers.transport.keys import LinkOptions, Scaled, Verified
from qloop.drivers.wire.keys import ActuatorPin, BoardOptions, SensorPin

RANGE_STEPS = 4  # between the levels that stand for a range: off, full, and enough between to hold a target


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not 0 < ends[1] - ends[0] < float("inf"):
        raise ValueError("write it as [low, high], with low below high")
    return ends


def _distinct(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(set(values)) < len(values):
        raise ValueError("a value is listed twice; list each once")
    return tuple(sorted(values))


Range = Annotated[tuple[StrictFloat, StrictFloat], AfterValidator(_rising)]
Values = Annotated[tuple[StrictFloat, ...], Field(min_length=1), AfterValidator(_distinct)]


class Limit(Section):
    """Readings beyond which only outputs that push back are allowed."""

    min: StrictFloat | None = None
    max: StrictFloat | None = None
    margin: PositiveFloat | None = None  # how far back inside a reading must come
    patience: PositiveFloat | None = None  # seconds that a crossing may last without receding

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give a max, a min or both, as in limit = { max = 70 }")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self


class SensorSpec(SensorPin, ModbusSensor, TextSignal, TCLabSignal, Scaled):
    unit: str = ""
    limit: Limit | None = None

    @property
    def counts_position(self) -> bool:
        """Whether it is an encoder that gives a position, not a speed."""
        rate = self.unit.lower().endswith(("/s", "/min", "rpm"))
        return self.signal == "encoder" and (self.measures == "position" if self.measures else not rate)


class ActuatorSpec(ActuatorPin, ModbusSignal, TextActuator, TCLabSignal, Verified, Scaled):
    """Takes one of the levels listed, or any output in its `range`."""

    unit: str = ""
    listed: Values | None = Field(None, alias="levels")
    range: Range | None = None
    safe: StrictFloat
    # Seconds. The actuator is a switch, on for the output's share of each window. The least is five mains cycles.
    window: StrictFloat | None = Field(None, ge=0.1, le=86400)
    min_on: PositiveFloat | None = None
    min_off: PositiveFloat | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.listed is None) == (self.range is None):
            raise ValueError("give either levels = [...] or range = [low, high]")
        if self.range and not self.range[0] <= self.safe <= self.range[1]:
            raise ValueError(f"safe = {self.safe:g} is outside range = {list(self.range)}; change one of them")
        return self

    @property
    def levels(self) -> tuple[float, ...]:
        """Those listed; or, for whatever needs a few, even steps from the safe output to each end of the range."""
        if self.range is None:
            return self.listed or ()
        low, high = self.range
        levels = {self.safe}
        for end in self.range:
            steps = math.ceil(RANGE_STEPS * abs(end - self.safe) / (high - low) - 1e-9)
            levels |= {end - (end - self.safe) * k / steps for k in range(steps)}
        return tuple(sorted(levels))

    @property
    def kind(self) -> str:
        """The key that gives its outputs."""
        return "range" if self.range else "levels"

    @property
    def off_and_on(self) -> tuple[float, float] | None:
        """The outputs that mean off and full power, if that is plain. Someone who stops at 40 may mean just that."""
        if self.full_scale:
            return self.full_scale
        if self.unit == "%":
            return 0.0, 100.0
        if not self.unit and self.range and self.range[1] in (1, 100):
            return 0.0, self.range[1]
        return None

    def takes(self, output: float) -> bool:
        return self.range[0] <= output <= self.range[1] if self.range else output in self.levels


class DeviceOptions(BoardOptions, ModbusOptions, TextOptions, LinkOptions):
    driver: str = "serial"
    port: str | None = None
    baud: PositiveInt = 115200
    fallback: Literal["sim"] | None = None
    params: dict[str, Any] = Field(default_factory=dict)  # for a user's own driver


@dataclass(frozen=True)
class DeviceSpec:
    """The one argument of every driver. Sensors and actuators are in the rig file's order."""

    period: float
    options: DeviceOptions
    sensors: Mapping[str, SensorSpec]
    actuators: Mapping[str, ActuatorSpec]
    folder: Path  # what file names in the rig are relative to

    @property
    def safe(self) -> dict[str, float]:
        return {name: actuator.safe for name, actuator in self.actuators.items()}

    @property
    def tables(self) -> dict[str, DeviceOptions | SensorSpec | ActuatorSpec]:
        """By their names in the rig file."""
        sensors = {f"sensors.{name}": it for name, it in self.sensors.items()}
        actuators = {f"actuators.{name}": it for name, it in self.actuators.items()}
        return {"device": self.options, **sensors, **actuators}
