"""The twin of a stored run, as a simulator or as a prior."""

from qloop.controller.learning.twin.families import family_name, make_family
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import Arrays, unnest
from qloop.controller.store.reader import RunPath, RunReader
from qloop.drivers.errors import InputError
from qloop.sim.plant import Plant


def load_twin(run: RunPath) -> tuple[Rig, Arrays]:
    with RunReader(run) as reader:
        twin = unnest("twin", reader.arrays("learner", "twin/*"))
    if not twin:
        raise InputError(f"{reader.path}: this run has no twin; it needs the twin method and some more steps")
    return reader.rig, twin


def twin_plant(run: RunPath) -> Plant:
    rig, twin = load_twin(run)
    if rig.cost_expression is None:
        raise InputError(f"{run}: a twin cannot stand in for a device that supplies the reward; give the rig a cost")
    return make_family(rig, 0).plant(twin)


def prior_for(rig: Rig, run: RunPath) -> Arrays:
    """The twin of a run on a like device."""
    theirs, twin = load_twin(run)

    def likeness(it: Rig) -> dict[str, object]:
        return {"period": it.period, "sensors": [*it.sensors], "actuators": [*it.actuators], "twin": family_name(it)}

    for key, value in likeness(rig).items():
        if likeness(theirs)[key] != value:
            raise InputError(f"{run} cannot be a prior: it has {key} {likeness(theirs)[key]}, and this rig {value}")
    return twin
