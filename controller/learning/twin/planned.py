"""What planning hands back. It stands apart, or taking delivery would make the loop's process import scipy mid-run."""

from dataclasses import dataclass
from typing import Any

from qloop.controller.model.twin import Twin
from qloop.controller.policy.qfunction import QFunction


@dataclass(frozen=True, eq=False)
class Plan:
    """Plain data, swapped in whole."""

    twin: Twin | None
    function: QFunction | None  # None leaves the policy as it is
    facts: dict[str, Any]  # for `status`. "notes" are on the twin, and "verdict", if there, on the policy
    drifted: bool = False
