"""Which kind of twin a rig gets."""

import pkgutil

from qloop.controller.learning.twin.family import Family
from qloop.controller.rig.schema import Rig

_FAMILIES = {
    "process": "qloop.controller.learning.twin.process.family:ProcessFamily",
    "local": "qloop.controller.learning.twin.local.family:LocalFamily",
}


def family_name(rig: Rig) -> str:
    """A process has state that its sensors do not show; for the rest, the readings are taken to be the state."""
    if rig.cost_expression is None or (rig.episode and rig.episode.done):
        return "local"
    for name, sensor in rig.sensors.items():
        # A switch that the cost ignores is just one more disturbance to a process.
        if sensor.wrap or (sensor.discrete and (name in rig.cost_expression.names or not rig.tracked)):
            return "local"
    return "process" if rig.tracked or len(rig.sensors) == 1 else "local"


def make_family(rig: Rig, seed: int) -> Family:
    family: Family = pkgutil.resolve_name(_FAMILIES[family_name(rig)])(rig, seed)
    return family
