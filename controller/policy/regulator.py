"""The quadratic V of a policy, as plain data."""

from dataclasses import asdict, dataclass
from typing import Any

Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Regulator:
    """What `Riccati` needs besides the twin and the rig. Its fields of the same names say what these are."""

    cost: str
    grain: float
    lengths: tuple[int, ...]
    rest: Numbers  # a point of the twin
    setpoints: Numbers  # those that it rests at
    blur: Numbers  # by sensor
    wear: Numbers  # by actuator: the cost of the square of a change
    effort: Numbers  # by actuator: the cost of a period at full drive
    stiffness: Numbers  # by sensor: the cost of the square of an excess over its limit

    def to_data(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Regulator":
        fields: dict[str, Any] = {key: tuple(it) if isinstance(it, list) else it for key, it in data.items()}
        return cls(**fields)
