"""A learned policy, to call from a program of one's own."""

import math
from collections.abc import Mapping

from qloop.controller.policy.lookahead import agent_of
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.safety.gate import Gate
from qloop.controller.store.reader import RunPath, RunReader
from qloop.drivers.errors import InputError


class Policy:
    """Frozen and greedy, behind the rig's safety gate. Call it once a period; it touches no device."""

    def __init__(self, rig: Rig, function: QFunction) -> None:
        self.rig, self.function = rig, function
        self._actions = Actions(rig)
        self._greedy = agent_of(rig, function)
        self._defaults = {name: it.value for name, it in rig.setpoints.items() if it.value is not None}
        self._inputs = (*rig.sensors, *rig.setpoints)
        self.reset()

    def reset(self) -> None:
        """Forget the history of readings and outputs."""
        self._gate = Gate(self.rig, self._actions, frozen=True)
        self._greedy.restart()

    def __call__(self, inputs: Mapping[str, float]) -> dict[str, float]:
        """The outputs for these readings and setpoints. A setpoint with a `value` may be left out."""
        try:
            given = tuple([float(inputs[name] if name in inputs else self._defaults[name]) for name in self._inputs])
        except KeyError as error:
            raise InputError(f"the policy was not given {error}; it takes {', '.join(self._inputs)}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"the policy takes a number for each of {', '.join(self._inputs)}: {error}") from None
        gate, sensors = self._gate, len(self.rig.sensors)
        setpoints = given[sensors:]
        if math.isfinite(sum(setpoints)) and gate.inspect(given[:sensors], setpoints):
            wanted = self._greedy.choose(given + gate.outputs, gate.allowed)
        else:
            wanted = gate.shut()
        return dict(self._actions.named(gate.admit(wanted)))


def load_policy(run: RunPath) -> Policy:
    """The policy of a run as of its latest snapshot."""
    with RunReader(run) as reader:
        return Policy(reader.rig, stored_function(reader))


def stored_function(reader: RunReader) -> QFunction:
    """The policy in a run's latest snapshot."""
    if not (arrays := reader.arrays("policy")):
        raise InputError(f"{reader.path}: this run has no policy yet; continue it with `qloop run`")
    return QFunction.from_arrays(arrays)
