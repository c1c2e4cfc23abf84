"""Plants with one sensor T1 and one actuator Q1, their exact twins, and ways to learn and to control them."""

from dataclasses import dataclass, field

import numpy as np

from qloop.controller.learning.twin.learner import TwinLearner
from qloop.controller.learning.twin.regulator import design
from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.qfunction import Filters, QFunction
from qloop.controller.policy.setpoints import Setpoints
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.sim.device import SimDevice

LEVELS = {"levels": [0, 25, 50, 75, 100], "safe": 0}
RANGE = {"range": [0, 100], "safe": 0}
FREE = {"range": [0, 85]}  # a sensor with no limit
SCHEDULE = np.repeat([45.0, 35, 55, 40, 50, 30, 48, 38], 120)


@dataclass
class Lags:
    """T1' = T1 + (gain · lagged Q1 − balance − leak · (T1 − start)) / 30, after a dead time."""

    gain: float = 0.6
    leak: float = 1.0
    balance: float = 0.0
    start: float = 21.0
    delay: int = 0
    inverse: float = 0.0
    dead_zone: float = 0.0
    wander: float = 0.0  # of a disturbance
    _line: list = field(default_factory=list)

    def reset(self, rng):
        self._rng, self._line, self._lag, self._load, self.y = rng, [0.0] * self.delay, 0.0, 0.0, self.start

    def step(self, outputs, dt):
        self._line.append(max(outputs["Q1"] - self.dead_zone, 0.0) if self.dead_zone else outputs["Q1"])
        gap = self._line.pop(0) - self._lag
        self._load = 0.98 * self._load + self.wander * self._rng.standard_normal()
        push = self.gain * (self._lag - self.inverse * gap) + self._load - self.balance
        self.y += (push - self.leak * (self.y - self.start)) / 30
        self._lag += gap / 5

    def read(self):
        return {"T1": self.y + 0.05 * self._rng.standard_normal()}


def heater(**overrides):
    """The built-in heater. In a keyword, __ stands for a dot."""
    return load_rig("heater", {key.replace("__", "."): value for key, value in overrides.items()})


def twin_of_lags(drive="Q1", delay=0, drift=0.003, actuators=("Q1",), sensors=("T1",)):
    """The twin of `Lags`, with an expression for what drives its lag."""
    states = (
        State("_y", "T1", "_y + (0.6 * _lag + _load - (_y - 21)) / 30", 70, 0.1, 0),
        State("_lag", "0", f"_lag + ({drive} - _lag) / 5", 100, 0, 0),
        State("_load", "0", "_load", 70, 1, 30 * drift, load=True),
    )
    return Twin("lags", sensors, actuators, states, {"T1": Reading("_y", 0.05)}, delay=delay)


def designed(rig, twin):
    """The policy for a twin that is given."""
    point = np.zeros(len(twin.point))
    course = Setpoints(rig, 0).ahead(np.arange(512))
    return QFunction(Filters(), (), twin, design(rig, twin, rig.cost_expression.text, point, course))


def practise(rig, plant, steps=360, prior=None):
    learner, recorder = TwinLearner(rig, 0), Recorder(rig)
    learner.announce = recorder.event
    if prior:
        learner.adopt(prior)
    Loop(rig, SimDevice(rig.spec, plant), recorder).run(learner, steps)
    assert "planner" not in dict(recorder.events), recorder.events
    return learner, recorder


def control(rig, function, plant, targets=SCHEDULE, **others):
    """T1, and then the outputs, at each period under the frozen policy. A target of None is left to the rig."""
    policy, rows = Policy(rig, function), []
    plant.reset(np.random.default_rng(1))
    reading = plant.read()
    for target in targets:
        outputs = policy({**reading, **({} if target is None else {"target": target}), **others})
        plant.step(outputs, rig.period)
        reading = plant.read()
        rows.append([reading["T1"], *outputs.values()])
    return np.array(rows).T


def settled_error(readings):
    return np.abs(readings - SCHEDULE).reshape(8, 120)[:, 90:].mean()
