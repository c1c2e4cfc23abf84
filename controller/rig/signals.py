"""The tables of a sensor and an actuator. The guardian is sent these, so nothing here may import numpy."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from qloop.drivers.spec import ActuatorSpec, Range, SensorSpec, Values


class Sensor(SensorSpec):
    """Continuous over `range`, or discrete: one of `values`, or a whole number below `states`."""

    range: Range | None = None
    values: Values | None = None
    states: PositiveInt | None = None
    wrap: bool = False
    max_jump: PositiveFloat | None = None
    answer_within: PositiveFloat | Literal["never"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_retired_keys(cls, table: Any) -> Any:
        if isinstance(table, dict) and "driven_by" in table:
            raise ValueError("driven_by is gone, since the twin finds which actuator moves which sensor; remove it")
        if isinstance(table, dict) and isinstance(limit := table.get("limit"), dict) and "wait" in limit:
            raise ValueError("limit.wait is gone, since outputs that push back are allowed past a limit; remove it")
        return table

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(kind is not None for kind in (self.range, self.values, self.states)) != 1:
            raise ValueError("give one of range = [low, high], values = [...] or states = N")
        if self.wrap and self.discrete:
            raise ValueError("wrap needs a range")
        return self

    @property
    def discrete(self) -> bool:
        return self.range is None

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and highest reading that a table covers."""
        if self.values:
            return self.values[0], self.values[-1]
        return self.range or (0.0, (self.states or 1) - 1.0)

    @property
    def span(self) -> float:
        return self.ends[1] - self.ends[0]

    def around(self, difference: Any) -> Any:
        """A difference of readings, or an array of them, taken the short way round if the sensor wraps."""
        return (difference + self.span / 2) % self.span - self.span / 2 if self.wrap else difference


class Actuator(ActuatorSpec):
    """An actuator is on whenever its output is not the safe one."""

    max_step: PositiveFloat | None = None
    allow: str | None = None
    changeover: dict[str, NonNegativeFloat] = Field(default_factory=dict)  # seconds that others must have been safe

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.safe not in self.levels:
            raise ValueError(f"safe = {self.safe:g} is not one of the levels; add it to them")
        gap = max((b - a for a, b in zip(self.levels, self.levels[1:], strict=False)), default=0.0)
        if self.listed and self.max_step is not None and gap > self.max_step * (1 + 1e-9):
            raise ValueError(f"max_step = {self.max_step:g} cannot cross a gap of {gap:g} between levels; raise it")
        return self

    @property
    def has_rate_or_dwell(self) -> bool:
        """Whether what it may do next depends on what it does now."""
        return any((self.min_on, self.min_off, self.max_step))
