"""The tabulated V of a policy, as plain data."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Ruler(NamedTuple):
    """Evenly spaced nodes along one of the twin's states, or along a setpoint."""

    name: str
    low: float
    spacing: float
    nodes: int
    wraps: bool = False  # the first node comes again after the last


@dataclass(frozen=True, eq=False)
class ValueTable:
    rulers: tuple[Ruler, ...]
    values: NDArray[np.float32]  # by node, the last ruler fastest
    cost: str
    hold: int  # periods for which a rollout holds each action
    discount: float  # of a period
    stake: float  # the charge for a period at a limit, and for each spacing beyond the end of a ruler
    handover: float = -math.inf  # where V is below this, the regulator decides

    def to_data(self) -> dict[str, Any]:
        """All but `values`."""
        return {key: it for key, it in vars(self).items() if key != "values"}

    @classmethod
    def from_data(cls, data: dict[str, Any], values: NDArray[np.float32]) -> "ValueTable":
        parts: dict[str, Any] = {"rulers": tuple(Ruler(*it) for it in data["rulers"]), "values": values}
        return cls(**data | parts)
