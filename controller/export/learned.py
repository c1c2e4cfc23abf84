"""What an export is made from."""

from dataclasses import dataclass

from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.schedules import rig_in_force
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.stored_policy import checked_function, is_exact
from qloop.controller.store.reader import RunPath, RunReader
from qloop.drivers.errors import InputError


@dataclass(frozen=True, eq=False)
class Learned:
    """A run's policy, with the rig that it is to serve."""

    run: RunPath
    rig: Rig
    function: QFunction
    simulated: bool
    steps: int
    exact: bool = False  # its readings come from software, and so are never false

    @classmethod
    def of(cls, run: RunPath) -> "Learned":
        with RunReader(run) as reader:
            function, rig = checked_function(reader), rig_in_force(reader.rig, reader.facts)
        if not all(table.finite for table in function.tables):
            raise InputError(f"{run}: its table holds values that are not finite; check the cost, and learn again")
        return cls(run, rig, function, reader.facts["simulated"] is not False, reader.steps, is_exact(reader))
