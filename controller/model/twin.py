"""The one interface to a model of the device, whatever its form."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from qloop.controller.kernels.program import Assignment, Program


class State(NamedTuple):
    """One state variable. Its name begins with _, which no rig name does."""

    name: str
    start: str  # its likeliest value, as an expression of the first readings
    next: str  # its value a period later
    scale: float  # about how far it ranges
    spread: float  # the standard deviation of `start`
    drift: float  # the standard deviation of what a period adds to it that `next` does not foresee
    load: bool = False  # an unmeasured disturbance: no output moves it
    turn: float = 0.0  # of an angle: values this far apart are the same state. `next` does not wrap it


class Reading(NamedTuple):
    expression: str  # of the states, the measured inputs and the parameters
    noise: float  # its standard deviation, rounding included
    turn: float = 0.0  # for a sensor that the log shows to wrap, though the rig may not say so
    load: str | None = None  # the state that takes up a sudden disturbance, in this reading's unit a period


@dataclass(frozen=True)
class Twin:
    """x(t + 1) = next(x(t), measured inputs(t), outputs(t − delay)), and readings(t) = expression(x(t)).

    Its equations are written once, in the rig file's expression language. The fit, the estimator, the planner, the
    simulator and the exports all run the programs below. Each takes a *point*: the states, then the latest reading
    of every sensor, then the outputs that act over the coming period.

    A sensor that has no entry in `readings` is a measured input. Equations name no other sensor, except in `start`.
    """

    form: str
    sensors: tuple[str, ...]
    actuators: tuple[str, ...]
    states: tuple[State, ...]
    readings: Mapping[str, Reading]
    terms: tuple[Assignment, ...] = ()  # worked out in order, for `next` to use
    parameters: Mapping[str, float] = field(default_factory=dict)  # their names begin with _ too
    delay: int = 0  # whole periods of dead time that every output has
    # For a device that sets its own task: expressions of the point after a step, as a rig's are of the readings.
    cost: str | None = None
    done: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)  # the form's own plain data; "notes" holds sentences

    @property
    def point(self) -> tuple[str, ...]:
        return (*(state.name for state in self.states), *self.sensors, *self.actuators)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(name for name in self.sensors if name not in self.readings)

    @property
    def start(self) -> Program:
        """The states, from the readings in a point."""
        return Program(self.point, (), tuple(state.start for state in self.states), self.parameters)

    @property
    def step(self) -> Program:
        """The states a period later."""
        return Program(self.point, self.terms, tuple(state.next for state in self.states), self.parameters)

    @property
    def read(self) -> Program:
        """What each sensor would show with no noise. An angle is not wrapped."""
        shown = (self.readings[name].expression if name in self.readings else name for name in self.sensors)
        return Program(self.point, (), tuple(shown), self.parameters)

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Twin":
        """From `to_data`, after a trip through JSON."""
        parts = {
            "sensors": tuple(data["sensors"]),
            "actuators": tuple(data["actuators"]),
            "states": tuple(State(*it) for it in data["states"]),
            "readings": {name: Reading(*it) for name, it in data["readings"].items()},
            "terms": tuple((name, text) for name, text in data["terms"]),
        }
        return cls(**{**data, **parts})


def blank_twin(sensors: tuple[str, ...], actuators: tuple[str, ...]) -> Twin:
    """One that models nothing, with which to compile kernels before there is a real one."""
    return Twin("none", sensors, actuators, (State("_x", "0", "0", 1.0, 1.0, 0.0),), {})
