"""The policy of a stored run, with a twin for its sensor check."""

from dataclasses import replace

from qloop.controller.policy.frozen import Policy, stored_function, stored_witness
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.schedules import rig_in_force
from qloop.controller.runtime.keeper import KEPT
from qloop.controller.safety.witness import watched_sensors
from qloop.controller.store.reader import RunPath, RunReader


def load_policy(run: RunPath) -> Policy:
    """The policy of a run as of its latest snapshot."""
    with RunReader(run) as reader:
        return Policy(rig_in_force(reader.rig, reader.facts), checked_function(reader), is_exact(reader))


def checked_function(reader: RunReader) -> QFunction:
    """A policy whose method has no twin gets the one that the run's gate trusted or, failing that, one of its log."""
    function = stored_function(reader)
    twin = function.twin or stored_witness(reader)
    if not twin and reader.rows and watched_sensors(reader.rig) and not is_exact(reader):
        from qloop.controller.learning.twin.identify import identify  # which loads scipy

        twin = identify(reader.log(max(reader.first, reader.rows - KEPT)), None).twin
    return replace(function, twin=twin)


def is_exact(reader: RunReader) -> bool:
    """Whether the run's readings came from software."""
    return bool(reader.facts["simulated"] and reader.rig.environment)
