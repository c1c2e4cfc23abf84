"""What a driver is told about its device: the parts of a rig file that concern hardware."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, StrictFloat, model_validator

from qloop.drivers.addresses import ActuatorAddress, ForeignOptions, SensorAddress
from qloop.drivers.section import Section
from qloop.drivers.wire.keys import ActuatorPin, BoardOptions, SensorPin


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
    """Readings beyond which the safe outputs are applied."""

    min: StrictFloat | None = None
    max: StrictFloat | None = None
    margin: PositiveFloat | None = None  # how far back inside a reading must come
    patience: PositiveFloat | None = None  # seconds that a crossing may last without receding
    wait: bool | None = None  # if the device starts outside, arm only once the limit is met

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give a max, a min or both, as in limit = { max = 70 }")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self


class SensorSpec(SensorPin, SensorAddress):
    unit: str = ""
    limit: Limit | None = None


class ActuatorSpec(ActuatorPin, ActuatorAddress):
    unit: str = ""
    levels: Values
    safe: StrictFloat


class DeviceOptions(BoardOptions, ForeignOptions):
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
