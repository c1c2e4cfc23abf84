"""The twin of a stored run, as a simulator or as a prior."""

from qloop.controller.model.plant import TwinPlant
from qloop.controller.model.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.arrays import from_text
from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.rows import Log
from qloop.drivers.errors import InputError
from qloop.sim.plant import Plant


def twin_of(reader: RunReader) -> Twin | None:
    arrays = reader.arrays("learner", "twin*")
    if "twin" in arrays:
        return Twin.from_data(from_text(arrays["twin"]))
    if not arrays:
        return None
    from qloop.controller.learning.twin.identify import identify

    # Format 1 had twins of another kind, and kept the rows that they were fitted to.
    return identify(Log(reader.rig, reader.arrays("learner", "history")["history"]), None).twin


def load_twin(run: RunPath) -> tuple[Rig, Twin]:
    with RunReader(run) as reader:
        twin = twin_of(reader)
    if not twin:
        raise InputError(f"{reader.path}: this run has no twin; it needs the twin method and some more steps")
    return reader.rig, twin


def twin_plant(run: RunPath) -> Plant:
    rig, twin = load_twin(run)
    if rig.cost_expression is None:
        raise InputError(f"{run}: a twin cannot stand in for a device that supplies the reward; give the rig a cost")
    with RunReader(run) as reader:
        return TwinPlant(rig, twin, reader.log(-4000))


def prior_for(rig: Rig, run: RunPath) -> Twin:
    """The twin of a run on a like device."""
    theirs, twin = load_twin(run)

    def likeness(it: Rig) -> dict[str, object]:
        return {"period": it.period, "sensors": [*it.sensors], "actuators": [*it.actuators]}

    for key, value in likeness(rig).items():
        if likeness(theirs)[key] != value:
            raise InputError(f"{run} cannot be a prior: it has {key} {likeness(theirs)[key]}, and this rig {value}")
    return twin
