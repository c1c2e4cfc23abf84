"""Trying a policy on the twin before it may drive the device: with noise, and with the twin made a little wrong."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.kernels.jit import bound, kernel
from qloop.controller.kernels.native import Routine, compiled, run
from qloop.controller.model.estimator import Estimator, make_estimator, send
from qloop.controller.model.twin import Twin
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.stages import cost_program, output_spans, value_names
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import Floats

ACT = 40  # periods under a load, and as many after it
SETTLING = 30  # periods at rest before the start, for an agent's estimate to settle
MISJUDGED = 1.1  # a fitted gain may well be this many times too high or too low
LATE = 0.5  # and its dead time this share of a period too short
LOAD = 0.01  # of each output's range: a disturbance that comes, and then goes
JUMPS = (0.4, -0.3)  # of a setpoint's range, from where it began: enough to saturate most actuators, both ways


class Outcome(NamedTuple):
    cost: float  # of the average period
    movement: float  # of the outputs in a period, as a share of their ranges


class Rehearsal:
    """The same scene for every agent. It begins at the regulator's rest, and a load comes and goes.

    Meanwhile the setpoints follow `course`, which agents may look ahead along. After that, those that have a range
    jump unannounced.
    """

    def __init__(self, rig: Rig, twin: Twin, regulator: Regulator, course: Floats) -> None:
        self._rig, self._rest, self._all = rig, np.array(regulator.rest), Actions(rig).all
        self._plant, self._cost = make_estimator(rig, twin), compiled(cost_program(rig, twin, regulator.cost))
        ranges = [(it.range if not it.schedule else None) or (0.0, 0.0) for it in rig.setpoints.values()]
        low, high = np.reshape(ranges, (-1, 2)).T
        jumps = [(np.clip(course[0] + it * (high - low), low, high) - course[0]) * (high > low) for it in JUMPS]
        horizon = sum(regulator.lengths)
        self._course, calm = course, 2 * ACT + (horizon if np.ptp(course, axis=0).any() else 0)
        lasting = max(horizon, 2 * ACT) if (high > low).any() else 0
        self.jumps = bool(lasting)
        self._jumps = np.repeat([0 * low, *jumps], [calm] + [lasting] * len(jumps), axis=0)
        self._spans = output_spans(rig)
        self._gains = np.repeat([MISJUDGED, MISJUDGED, 1 / MISJUDGED], [calm, lasting, lasting])
        self._loads = np.zeros((len(self._jumps), len(rig.actuators)))
        self._loads[:ACT] = LOAD * self._spans * (-1) ** np.arange(len(rig.actuators))
        self._noise = np.random.default_rng(0).standard_normal((len(self._loads), len(rig.sensors))) * self._plant.noise

    def play(self, agent: Agent) -> Outcome:
        rig, plant = self._rig, self._plant
        p, m = len(rig.sensors), len(rig.actuators)
        values, felt = np.zeros(len(value_names(rig))), np.zeros(m)
        plant.point[:], plant.flight[:], values[-2 * m : -m] = self._rest, self._rest[-m:], self._rest[-m:]
        run(plant.read, plant.point, values)
        values[p : -2 * m], t = self._course[0], 0
        agent.foresee(lambda periods: self._course.take(t + periods, axis=0, mode="clip") + self._jumps[t])
        agent.restart()
        for _ in range(SETTLING):
            agent.watch(tuple(values[:-m].tolist()))
        costs, moves = np.zeros(len(self._loads)), np.zeros((len(self._loads), m))
        step = bound(_step, plant, self._cost, values, felt, felt, felt, 1.0)
        for t, load in enumerate(self._loads):
            values[:p] += self._noise[t]
            values[p : -2 * m] = self._course[min(t, len(self._course) - 1)] + self._jumps[t]
            felt[:] = agent.choose(tuple(values[:-m].tolist()), self._all)
            costs[t], moves[t] = (
                step(plant, self._cost, values, felt, self._rest[-m:], load, self._gains[t]),
                values[-m:],
            )
        cost = float(np.nan_to_num(costs.mean(), nan=math.inf))
        return Outcome(cost, float((np.abs(moves) / self._spans).max(axis=1).mean()))


@kernel
def _step(
    plant: Estimator, cost: Routine, values: Floats, outputs: Floats, rest: Floats, load: Floats, gain: float
) -> float:
    """Apply the outputs for a period, bring the values up to date, and return the cost."""
    m = len(outputs)
    for j in range(m):
        change = outputs[j] - values[len(values) - 2 * m + j]
        values[len(values) - 2 * m + j], values[len(values) - m + j] = outputs[j], change
        outputs[j] = rest[j] + gain * (outputs[j] - LATE * change - rest[j]) + load[j]
    send(plant, outputs)
    run(plant.step, plant.point, plant.point)
    run(plant.read, plant.point, values)
    run(cost, values, outputs)
    return float(outputs[0])
