"""Deciding from a twin."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from qloop.controller.kernels.jit import bound
from qloop.controller.kernels.native import run
from qloop.controller.model.estimator import make_estimator
from qloop.controller.model.twin import blank_twin
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.decide import Choice, decide, observe
from qloop.controller.policy.greedy import Greedy
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.riccati import Riccati
from qloop.controller.policy.rollout import least_q, make_rollout, set_out
from qloop.controller.policy.stages import make_riccati
from qloop.controller.policy.value_table import ValueTable
from qloop.controller.rig.actions import Actions, Values
from qloop.controller.rig.periods import QUICK
from qloop.controller.rig.schema import Rig
from qloop.controller.rig.setpoints import Outlook
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log


def make_choice(rig: Rig) -> Choice:
    actions = np.array(Actions(rig).values)
    slack = [np.diff(it.levels).max() / 2 if it.range else 0.0 for it in rig.actuators.values()]
    return Choice(
        actions, np.array(slack), np.zeros(len(actions)), np.zeros(1), np.zeros(len(actions)), np.zeros(len(slack))
    )


class Lookahead(Agent):
    """Takes the outputs with the least Q, and learns nothing."""

    def __init__(self, rig: Rig, function: QFunction) -> None:
        assert function.twin and function.regulator
        self.function, self._rig, self._actions = function, rig, Actions(rig)
        self.estimator = make_estimator(rig, function.twin)
        self.riccati = make_riccati(rig, function.twin, function.regulator, self.estimator)
        self.choice = make_choice(rig)
        self.periods = function.twin.delay + np.cumsum(self.riccati.lengths) - 1  # whose setpoints the stages take
        self._outlook: Outlook | None = None
        self._values = np.zeros(len(rig.names))
        self._readings, self._setpoints, self._outputs = np.split(self._values, [len(rig.sensors), -len(rig.actuators)])
        self._observe = bound(observe, self.estimator, self.riccati, self._readings, self._outputs, True)
        self._decide = bound(decide, self.estimator, self.riccati, self.choice, self._actions.mask(1))
        self.rollout = rollout = make_rollout(rig, function.twin, function.value) if function.value else None
        if rollout:
            self._set_out = bound(set_out, rollout, self.riccati.origin, self._setpoints)
            self._least_q = bound(least_q, rollout, self.choice, self._actions.mask(1))
        self.far = False  # whether the table of V made the last decision, and not the regulator
        self._first = True
        self.table = Greedy(rig, function) if function.tables else None  # of corrections

    def foresee(self, outlook: Outlook) -> None:
        self._outlook = outlook

    def restart(self) -> None:
        self._first = True

    def choose(self, values: Values, allowed: int) -> Values:
        self.watch(values)
        return self.best(allowed)

    def skip(self, outputs: Values) -> None:
        if not self._first:
            self.watch((*[np.nan] * len(self._readings), *self._setpoints, *outputs))

    def follow(self, log: Log, skip: int = 0) -> None:
        """Estimate the state over recorded rows, less the first `skip`, as if this agent had been in control."""
        marks = zip(log.marked(FIRST)[skip:], log.marked(FALSE_READING)[skip:], strict=True)
        for (first, false), values in zip(marks, log.values[skip:], strict=True):
            self._first |= bool(first)
            if false:
                self.skip(tuple(values[-len(self._outputs) :]))
            else:
                self.watch(tuple(values))

    def watch(self, values: Values) -> None:
        self._values[:] = values
        self._observe(self.estimator, self.riccati, self._readings, self._outputs, self._first)
        self._first = False
        if self.table and math.isfinite(sum(values)):
            self.table.best(values, self._actions.all)
            self.choice.correction[:] = self.table.q

    def best(self, allowed: int, shift: Values | None = None) -> Values:
        """The outputs for the values last watched, with the setpoints moved by `shift`."""
        ahead = self.riccati.ahead
        ahead[:] = self._outlook(self.periods) if self._outlook else self._setpoints
        if shift:
            ahead += shift
        rollout, mask = self.rollout, self._actions.mask(allowed)
        self.far = bool(rollout and self._set_out(rollout, self.riccati.origin, ahead[0]) > rollout.handover)
        if rollout and self.far:
            action = self._least_q(rollout, self.choice, mask)
        else:
            action = self._decide(self.estimator, self.riccati, self.choice, mask)
        if action < 0:
            self._first = True
            return self._actions.values[self._actions.safe]
        return tuple(self.choice.outputs.tolist())

    @property
    def flat_out(self) -> bool:
        """Whether the best outputs are all at their bounds."""
        if self.far:
            return bool(np.all((self.choice.outputs == self.riccati.low) | (self.choice.outputs == self.riccati.high)))
        return bool(self.riccati.slope.all())

    def successor(self, outputs: Values) -> Floats:
        """Where the twin says that the next tick's rollouts will begin."""
        point = self.riccati.origin.copy()
        point[-len(outputs) :] = outputs
        run(self.estimator.step, point, point)
        return point

    def temporal_difference(self, predicted: Floats) -> float:
        """How much more the present state costs, V and all, than the `successor` that was predicted for it."""
        origin, states = self.riccati.origin, len(self.estimator.nudge)
        return self._value(origin) - self._value(np.concatenate([predicted[:states], origin[states:]]))

    def _value(self, origin: Floats) -> float:
        riccati, (spare, choice) = self.riccati, self._spares
        if self.rollout and self.far:
            choice.value[0] = self._set_out(self.rollout, origin, riccati.ahead[0])
        else:
            spare.path[:], spare.gains[:], spare.origin[:] = riccati.path, riccati.gains, origin
            self._decide(self.estimator, spare, choice, self._actions.mask(1))
        run(self.estimator.read, origin, spare.values)
        spare.values[len(self._readings) : -2 * len(self._outputs)] = riccati.ahead[0]
        run(spare.cost, spare.values, spare.result)
        return float(spare.result[0] + choice.value[0])

    @cached_property
    def _spares(self) -> tuple[Riccati, Choice]:
        """For rollouts that must leave the plan in force as it is."""
        own: dict[str, Any] = {
            key: getattr(self.riccati, key).copy() for key in ("path", "gains", "origin", "curvature", "slope")
        }
        return self.riccati._replace(**own), make_choice(self._rig)

    def forecast(self) -> Floats | None:
        if self._first or self.far:
            return None
        estimator, riccati, m = self.estimator, self.riccati, len(self._outputs)
        outputs = np.vstack([estimator.flight, riccati.path[1:, -m:].repeat(riccati.lengths, axis=0)])
        point, readings = estimator.point.copy(), np.empty((len(outputs), len(self._readings)))
        for held, shown in zip(outputs, readings, strict=True):
            point[-m:] = held
            run(estimator.step, point, point)
            run(estimator.read, point, shown)
        return readings


def agent_of(rig: Rig, function: QFunction) -> Greedy | Lookahead:
    """The agent that follows a frozen Q function."""
    return Lookahead(rig, function) if function.regulator else Greedy(rig, function)


def warm_up(rig: Rig) -> None:
    """Load the kernels of a policy that is yet to come, so that doing so will not delay a tick."""
    zeros, ones = (0.0,) * len(rig.sensors), (1.0,) * len(rig.actuators)
    twin = blank_twin(tuple(rig.sensors), tuple(rig.actuators))
    setpoints = (0.0,) * len(rig.setpoints)
    regulator = Regulator("0", 1.0, (1,), (0.0, *zeros, *ones), setpoints, zeros, ones, ones, zeros)
    value = ValueTable((), np.zeros(1, np.float32), "0", 1, 1.0, 0.0) if rig.period < QUICK else None
    Lookahead(rig, QFunction(Filters(), (), twin, regulator, value)).successor(ones)
