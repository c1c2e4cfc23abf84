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
    sensors = rig.sensors.values()
    if rig.cost_expression is None or any(sensor.discrete or sensor.wrap for sensor in sensors):
        return "local"
    if rig.episode and rig.episode.done:
        return "local"
    return "process" if rig.tracked or len(sensors) == 1 else "local"


def make_family(rig: Rig, seed: int) -> Family:
    family: Family = pkgutil.resolve_name(_FAMILIES[family_name(rig)])(rig, seed)
    return family
