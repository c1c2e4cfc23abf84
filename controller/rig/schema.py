"""The tables and keys of a rig file."""

import ast
import keyword
import math
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    PositiveInt,
    StrictFloat,
    field_validator,
    model_validator,
)

from qloop.controller.rig.bands import Floats, cheapest, is_band
from qloop.controller.rig.expression import CHANGE, RESERVED, Expression, name_changes
from qloop.controller.rig.options import LearningOptions
from qloop.controller.rig.schedule import BadPoint, Point, Schedule, parse, tidy
from qloop.controller.rig.signals import Actuator as Actuator
from qloop.controller.rig.signals import Sensor as Sensor
from qloop.drivers.errors import InputError, suggest
from qloop.drivers.plugins import is_reference
from qloop.drivers.registry import DRIVERS, check_keys
from qloop.drivers.section import Section
from qloop.drivers.spec import DeviceOptions, DeviceSpec, Range, Values

MAX_ACTIONS = 4096
MAX_SIGNALS = 256
ARRIVED = 0.005  # of a sensor's range: about what a thermocouple is good for
FROM_DEVICE = "device"  # reward = "device": the device says what each step earned


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", name):
        raise ValueError("a name is up to 32 ASCII letters, digits and _, starting with a letter; rename it")
    if name in RESERVED or name == FROM_DEVICE or keyword.iskeyword(name):
        raise ValueError(f"'{name}' has a meaning in expressions; rename it")
    return name


Name = Annotated[str, AfterValidator(_name)]


class Setpoint(Section):
    unit: str = ""
    range: Range | None = None
    value: StrictFloat | None = None
    hold: PositiveFloat | None = None  # seconds at each value while it wanders
    schedule: tuple[Point, ...] | None = None  # the loader has put a file's points in place of its name
    ramp: bool = False
    repeat: str | None = None
    within: PositiveFloat | None = None  # how near the reading must come to end a wait
    timezone: str | None = None

    @field_validator("schedule", mode="before")
    @classmethod
    def _points(cls, points: Any) -> Any:
        return None if points is None else tidy(points)

    @cached_property
    def timetable(self) -> Schedule | None:
        return parse(self.schedule, self.ramp, self.repeat, self.timezone) if self.schedule else None

    @model_validator(mode="after")
    def _somewhere(self) -> Self:
        if self.timetable:
            if self.value is not None or self.hold:
                raise ValueError("a schedule says what the value is; leave out either it, or value and hold")
        elif self.ramp or self.repeat or self.within or self.timezone:
            raise ValueError('ramp, repeat, within and timezone belong to a schedule; add schedule = [["0h", 20], ...]')
        elif self.range is None and self.value is None:
            raise ValueError("give a value, a range = [low, high] or both, or a schedule")
        if self.range and self.value is not None and not self.range[0] <= self.value <= self.range[1]:
            raise ValueError(f"value = {self.value:g} is outside range = {list(self.range)}; change one of them")
        return self


class Sim(Section):
    plant: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    twin: str | None = None  # a run whose twin stands in for the plant

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.plant is None) == (self.twin is None):
            raise ValueError('give either plant = "..." or twin = "RUN"')
        return self


class Episode(Section):
    steps: PositiveInt | None = None
    done: str | None = None
    ready: str | None = None  # after a reset, wait with safe outputs until this holds
    ready_within: PositiveFloat = 1800.0
    ask: str | None = None  # after a reset, show this to the operator and wait for Enter


class Feature(Section):
    """One axis of the table, in [state]."""

    value: str | None = None  # an expression; by default the signal of the same name
    trend: bool = False  # take the value less its recent average
    bins: PositiveInt | None = None
    range: Range | None = None
    edges: Values | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, given: Any) -> Any:
        return {"bins": given} if isinstance(given, int) else given

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.bins is None) == (self.edges is None):
            raise ValueError("give either bins = N or edges = [...]")
        return self


class Rig(Section):
    """A checked rig file."""

    name: str = Field("rig", min_length=1, max_length=200)
    period: StrictFloat = Field(ge=1e-4, le=86400)
    cost: str | None = None
    reward: str | None = None
    limits: Literal["none"] | None = None
    device: DeviceOptions = Field(default_factory=DeviceOptions)
    sim: Sim | None = None
    sensors: dict[Name, Sensor] = Field(min_length=1, max_length=MAX_SIGNALS)
    actuators: dict[Name, Actuator] = Field(min_length=1, max_length=MAX_SIGNALS)
    setpoints: dict[Name, Setpoint] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    episode: Episode | None = None
    state: dict[Name, Feature] = Field(default_factory=dict, max_length=MAX_SIGNALS)
    learning: LearningOptions = Field(default_factory=LearningOptions)
    folder: Path = Path()  # where the file was; set by the loader

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.cost is None) == (self.reward is None):
            raise ValueError('cost: give either cost = "..." or reward = "...", above the first [table]')
        for name in self.names:
            if self.names.count(name) > 1:
                raise ValueError(f"'{name}' names two signals; rename one")
        for key, text, known in self._expressions():
            try:
                Expression(name_changes(text, self.actuators) if key in ("cost", "reward") else text).require(known)
            except InputError as error:
                raise ValueError(f"{key}: {error}") from None
        actions = math.prod(len(actuator.levels) for actuator in self.actuators.values())
        if actions > MAX_ACTIONS:
            raise ValueError(
                f"actuators: their levels combine into {actions:,} actions, which makes the table too large "
                f"(the limit is {MAX_ACTIONS:,}); use fewer levels"
            )
        if self.device.driver not in DRIVERS and not is_reference(self.device.driver):
            raise ValueError(f"device.driver: unknown driver; {suggest(self.device.driver, DRIVERS)}")
        check_keys(self.spec)
        for name, actuator in self.actuators.items():
            others = [it for it in self.actuators if it != name]
            for other in actuator.changeover.keys() - others:
                raise ValueError(
                    f"actuators.{name}.changeover: '{other}' is no other actuator; {suggest(other, others)}"
                )
        for name, feature in self.state.items():
            if feature.bins and not feature.range and (feature.trend or (feature.value or name) not in self.names):
                raise ValueError(f"state.{name}: give the range = [low, high] that its bins cover")
        for name, setpoint in self.setpoints.items():
            self.check_schedule(name, setpoint)
        return self

    def check_schedule(self, name: str, setpoint: Setpoint) -> None:
        """Raise `BadPoint` if a setpoint of this rig could not follow the schedule of `setpoint`."""
        if not (schedule := setpoint.timetable):
            return
        sensor, (low, high) = self.follower(name), self.permitted(name)
        limit = self.sensors[sensor].limit if sensor else None
        for i, value in enumerate(schedule.values):
            if limit and (edge := limit.max) is not None and value > edge:
                raise BadPoint(i, f"{value:g} is above the limit of {sensor}, {edge:g}; lower it", name)
            if limit and (edge := limit.min) is not None and value < edge:
                raise BadPoint(i, f"{value:g} is below the limit of {sensor}, {edge:g}; raise it", name)
            if not low <= value <= high:
                raise BadPoint(i, f"{value:g} is outside the range, {low:g} to {high:g}; change one of them", name)
        if schedule.waits and not sensor:
            raise BadPoint(schedule.waits[0], f"no sensor follows {name} in the cost; leave out the wait", name)

    def _expressions(self) -> Iterator[tuple[str, str, tuple[str, ...]]]:
        with_changes = (*self.names, *(CHANGE + name for name in self.actuators))
        if self.cost is not None:
            yield "cost", self.cost, with_changes
        if self.reward not in (None, FROM_DEVICE):
            yield "reward", str(self.reward), with_changes
        if self.episode and self.episode.done is not None:
            yield "episode.done", self.episode.done, self.names
        if self.episode and self.episode.ready is not None:
            yield "episode.ready", self.episode.ready, self.names
        for name, actuator in self.actuators.items():
            if actuator.allow is not None:
                yield f"actuators.{name}.allow", actuator.allow, self.names
        for name, feature in self.state.items():
            yield f"state.{name}", feature.value or name, self.names

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Sensors, setpoints, actuators: the order of `values` everywhere."""
        return (*self.sensors, *self.setpoints, *self.actuators)

    @cached_property
    def cost_expression(self) -> Expression | None:
        """The cost of a step, from the readings after it and the setpoints and outputs during it.

        A reward is negated here, and change(x) is the variable _change_x. None if the device supplies the reward.
        """
        if self.reward == FROM_DEVICE:
            return None
        return Expression(name_changes(self.cost if self.cost is not None else f"-({self.reward})", self.actuators))

    @cached_property
    def changed(self) -> tuple[str, ...]:
        """The actuators whose change the cost weighs."""
        used = self.cost_expression.names if self.cost_expression else ()
        return tuple(name for name in self.actuators if CHANGE + name in used)

    @cached_property
    def cost_names(self) -> tuple[str, ...]:
        """The inputs of `cost_expression`: `names`, and then the change of each of `changed`."""
        return (*self.names, *(CHANGE + name for name in self.changed))

    @cached_property
    def tracked(self) -> dict[str, str | float]:
        """Each sensor that the cost would have at a setpoint or a number, and which. A band's edge is no such thing."""
        pairs = dict(self.compared)
        for sensor, (low, high) in self.bands.items():
            goal = pairs.get(sensor)
            if not (isinstance(goal, str) and np.isfinite(high - low) and low < self._usual(goal) < high):
                pairs.pop(sensor, None)
        return pairs

    @cached_property
    def bands(self) -> dict[str, tuple[float, float]]:
        """Each sensor that may lie anywhere from low to high at no cost. One edge may be infinite.

        Where setpoints move the edges, these are for their usual values, and `band` gives them for any.
        """
        found = {}
        usual = np.array([[self._usual(name) for name in self.setpoints]])
        for name, sensor in self.sensors.items():
            if self.cost_expression and name in self.cost_expression.names and not (sensor.discrete or sensor.wrap):
                low, high = np.hstack([self.band(name, usual, seed) for seed in range(3)])
                if is_band(low, high, sensor.ends):
                    found[name] = float(low[0]), float(high[0])
        return found

    def band(self, sensor: str, setpoints: Floats, seed: int = 0) -> tuple[Floats, Floats]:
        """The edges of a sensor's band for each row of setpoints. The seed picks values for the other signals."""
        assert self.cost_expression
        random = np.random.default_rng(seed)
        others = [random.uniform(*self.ends(name)) if name in self.names else 0.0 for name in self.cost_names]
        values = np.tile(others, (len(setpoints), 1))
        values[:, len(self.sensors) : len(self.sensors) + len(self.setpoints)] = setpoints
        cost = self.cost_expression.vectorised(self.cost_names)
        return cheapest(cost, values, self.names.index(sensor), self.ends(sensor))

    def _usual(self, name: str) -> float:
        setpoint = self.setpoints[name]
        if setpoint.timetable:
            return float(np.mean(setpoint.timetable.values))
        return sum(self.ends(name)) / 2 if setpoint.value is None else setpoint.value

    @cached_property
    def compared(self) -> dict[str, str | float]:
        """Each continuous sensor that the cost's text subtracts from a setpoint or a number, and from which."""
        pairs: dict[str, str | float] = {}
        continuous = [name for name, sensor in self.sensors.items() if not sensor.discrete]
        for node in ast.walk(self.cost_expression.tree) if self.cost_expression else ():
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub):
                for sensor, other in ((node.left, node.right), (node.right, node.left)):
                    if not (isinstance(sensor, ast.Name) and sensor.id in continuous):
                        continue
                    if isinstance(other, ast.Name) and other.id in self.setpoints:
                        pairs[sensor.id] = other.id
                    elif isinstance(other, ast.Constant) and isinstance(other.value, int | float):
                        pairs.setdefault(sensor.id, float(other.value))
        return pairs

    @property
    def environment(self) -> str | None:
        """The id of the Gymnasium environment that is its simulator, if one is."""
        plant = self.sim.plant if self.sim else None
        return plant.removeprefix("gym:") if plant and plant.startswith("gym:") else None

    @property
    def timeless(self) -> bool:
        """Whether it is an environment with a task of its own, whose steps stand for no length of time."""
        return bool(self.environment) and self.reward == FROM_DEVICE

    @property
    def finite(self) -> bool:
        return all(sensor.discrete for sensor in self.sensors.values())

    @property
    def method(self) -> str:
        """The learning method, with `auto` resolved. Whoever chooses the bins gets a method that uses them."""
        if self.learning.method != "auto":
            return self.learning.method
        return "replay" if self.finite or self.state else "twin"

    @property
    def spec(self) -> DeviceSpec:
        return DeviceSpec(self.period, self.device, self.sensors, self.actuators, self.folder)

    def ends(self, name: str) -> tuple[float, float]:
        """The lowest and highest value of any signal. They are equal for a setpoint that cannot move."""
        if name in self.sensors:
            return self.sensors[name].ends
        if name in self.actuators:
            return self.actuators[name].levels[0], self.actuators[name].levels[-1]
        setpoint = self.setpoints[name]
        if setpoint.range or (sensor := self.follower(name)):
            return setpoint.range or self.sensors[str(sensor)].ends
        values = setpoint.timetable.values if setpoint.timetable else [setpoint.value or 0.0]
        return min(values), max(values)

    def permitted(self, name: str) -> tuple[float, float]:
        """The values that a setpoint may be given. Tomorrow's prices are not bound by today's."""
        setpoint = self.setpoints[name]
        free = setpoint.schedule and not (setpoint.range or self.follower(name))
        return (-1e30, 1e30) if free else self.ends(name)

    def follower(self, name: str) -> str | None:
        """The sensor that the cost compares with a setpoint."""
        return next((sensor for sensor, goal in self.compared.items() if goal == name), None)

    def within(self, name: str, setpoint: Setpoint) -> float:
        """How near to a scheduled setpoint a reading has arrived."""
        sensor = self.follower(name)
        return setpoint.within or (ARRIVED * self.sensors[sensor].span if sensor else 0.0)

    def unit(self, name: str) -> str:
        """The unit of any signal. A setpoint with none has that of the sensor that follows it."""
        if name in self.setpoints:
            sensor = self.follower(name)
            return self.setpoints[name].unit or (self.sensors[sensor].unit if sensor else "")
        return self.sensors[name].unit if name in self.sensors else self.actuators[name].unit
