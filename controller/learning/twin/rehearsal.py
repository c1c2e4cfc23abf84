"""Trying a policy on the twin before it may drive the device: with noise, and with the twin made a little wrong."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.jit import bound, kernel
from qloop.controller.kernels.native import Routine, compiled, run
from qloop.controller.model.estimator import Estimator, make_estimator, send
from qloop.controller.model.twin import Twin
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.stages import cost_program, value_names
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

ACT = 80  # periods under each load or setpoint
SETTLING = 30  # periods at rest before the start, for an agent's estimate to settle
MISJUDGED = 1.15  # a fitted gain may well be this many times too high or too low
LATE = 0.5  # and its dead time this share of a period too short
LOAD = 0.03  # of each output's range: a disturbance that comes, and then goes
JUMPS = (0.2, -0.1)  # of a setpoint's range: one that saturates most actuators, and one back past the start


class Outcome(NamedTuple):
    cost: float  # of the average period
    movement: float  # of the outputs in a period, as a share of their ranges


class Rehearsal:
    """The same scene for every agent. It begins at `rest`, a point of the twin."""

    def __init__(self, rig: Rig, twin: Twin, cost: str, rest: Floats, setpoints: Floats) -> None:
        self._rig, self._rest, self._all = rig, rest, Actions(rig).all
        self._plant, self._cost = make_estimator(rig, twin), compiled(cost_program(rig, twin, cost))
        spans = np.array([np.ptp(it.range or 0.0) * (-1) ** k for k, it in enumerate(rig.setpoints.values())])
        jumps = (0.0, 0.0, *JUMPS) if spans.any() else (0.0, 0.0)
        self._setpoints = np.repeat([setpoints + jump * spans for jump in jumps], ACT, axis=0)
        self._spans = np.array([np.ptp(rig.ends(name)) or 1.0 for name in rig.actuators])
        self._loads = np.zeros((len(self._setpoints), len(rig.actuators)))
        self._loads[:ACT] = LOAD * self._spans * (-1) ** np.arange(len(rig.actuators))
        self._noise = np.random.default_rng(0).standard_normal((len(self._loads), len(rig.sensors))) * self._plant.noise

    def play(self, agent: Agent) -> Outcome:
        rig, plant = self._rig, self._plant
        p, m = len(rig.sensors), len(rig.actuators)
        values, felt = np.zeros(len(value_names(rig))), np.zeros(m)
        plant.point[:], plant.flight[:], values[-2 * m : -m] = self._rest, self._rest[-m:], self._rest[-m:]
        run(plant.read, plant.point, values)
        values[p : -2 * m] = self._setpoints[0]
        agent.restart()
        for _ in range(SETTLING):
            getattr(agent, "observe", lambda it: agent.choose(it, self._all))(tuple(values[:-m].tolist()))
        costs, moves = np.zeros(len(self._loads)), np.zeros((len(self._loads), m))
        step = bound(_step, plant, self._cost, values, felt, felt, felt)
        for t, load in enumerate(self._loads):
            values[:p] += self._noise[t]
            values[p : -2 * m] = self._setpoints[t]
            felt[:] = agent.choose(tuple(values[:-m].tolist()), self._all)
            costs[t], moves[t] = step(plant, self._cost, values, felt, self._rest[-m:], load), values[-m:]
        return Outcome(
            float(np.nan_to_num(costs.mean(), nan=math.inf)), float((np.abs(moves) / self._spans).max(axis=1).mean())
        )


@kernel
def _step(plant: Estimator, cost: Routine, values: Floats, outputs: Floats, rest: Floats, load: Floats) -> float:
    """Apply the outputs for a period, bring the values up to date, and return the cost."""
    m = len(outputs)
    for j in range(m):
        change = outputs[j] - values[len(values) - 2 * m + j]
        values[len(values) - 2 * m + j], values[len(values) - m + j] = outputs[j], change
        outputs[j] = rest[j] + MISJUDGED * (outputs[j] - LATE * change - rest[j]) + load[j]
    send(plant, outputs)
    run(plant.step, plant.point, plant.point)
    run(plant.read, plant.point, values)
    run(cost, values, outputs)
    return float(outputs[0])
