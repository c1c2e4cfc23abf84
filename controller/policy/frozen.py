"""A learned policy, to call from a program of one's own."""

from collections.abc import Mapping

from qloop.controller.model.twin import Twin
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.policy.qfunction import QFunction
from qloop.controller.policy.setpoints import Told
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.schema import Rig
from qloop.controller.safety import tick
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.recall import Testimony
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import InputError


class Policy:
    """Frozen and greedy, behind the rig's safety gate. Call it once a period; it touches no device.

    `fault` is None, or the reason why the last call gave the safe outputs. `exact` readings come from software.
    """

    def __init__(self, rig: Rig, function: QFunction, exact: bool = False) -> None:
        self.rig, self.function, self._exact = rig, function, exact
        self._actions = Actions(rig)
        self._agent = agent_of(rig, function)
        self._inputs = (*rig.sensors, *rig.setpoints)
        self._safe = self._actions.values[self._actions.safe]
        self.reset()

    def reset(self, start: float | None = None) -> None:
        """Forget the history of readings and outputs, and begin any schedule again.

        `start` is when the next call is, in seconds since 1970, for a schedule of times of day. By default it is now.
        """
        self.fault: str | None = None
        self._gate = gate = Gate(self.rig, self._actions, frozen=True, bridges=bool(self.function.tables))
        if self._exact:
            gate.take_as_exact()
        if self.function.twin:
            gate.trust(Testimony(self.rig, self.function.twin))
        self._told = Told(self.rig, start)
        self._believed: Values = ()
        self._agent.foresee(self._told.ahead)
        self._agent.restart()

    def __call__(self, inputs: Mapping[str, float]) -> dict[str, float]:
        """The outputs for these readings and setpoints. A setpoint with a `value` or a schedule may be left out."""
        try:
            readings = tuple([float(inputs[name]) for name in self.rig.sensors])
            setpoints = self._told.tell(inputs, self._believed)
        except KeyError as error:
            raise InputError(f"the policy was not given {error}; it takes {', '.join(self._inputs)}") from None
        except (TypeError, ValueError) as error:
            raise InputError(f"the policy takes a number for each of {', '.join(self._inputs)}: {error}") from None
        gate = self._gate
        if gate.inspect(readings, setpoints):
            self._believed = gate.readings
            outputs = gate.admit(self._agent.choose(gate.readings + setpoints + gate.outputs, gate.allowed))
        else:
            self._believed = ()
            self._agent.skip(gate.outputs)
            outputs = gate.admit(self._safe)
        self.fault = self._fault() if gate.found and outputs == self._safe else None
        return dict(self._actions.named(outputs))

    def _fault(self) -> str | None:
        gate = self._gate
        if gate.found & tick.FALSE:
            return gate.trip or f"a false reading: {gate.remark}"
        barred = gate.limited and gate.allowed == 1 << self._actions.safe
        return gate.trip or (f"past a limit: {gate.remark}" if barred else None)


def stored_function(reader: RunReader) -> QFunction:
    """The policy in a run's latest snapshot."""
    if not (arrays := reader.arrays("policy")):
        raise InputError(f"{reader.path}: this run has no policy yet; continue it with `qloop run`")
    return QFunction.from_arrays(arrays)


def stored_witness(reader: RunReader) -> Twin | None:
    """The twin that a run's gate last checked its sensors against."""
    return Twin.from_data(data) if (data := reader.facts.get("witness")) else None
