"""Finite problems for the binned learners, and an independent exact solver."""

import mdptoolbox.mdp
import numpy as np

from qloop.controller.learning.methods import make_learner
from qloop.controller.rig.actions import to_bits
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.drivers.clock import VirtualClock
from qloop.drivers.device import Device


def random_tables(states, actions, seed):
    """Transitions by action, state and next state, and rewards by state and action."""
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(states, 0.5), (actions, states)), rng.random((states, actions))


def peer_q(transitions, rewards, discount):
    solver = mdptoolbox.mdp.PolicyIteration(transitions, rewards, discount)
    solver.run()
    return rewards + discount * (transitions @ np.array(solver.V)).T


class World(Device):
    """`move(state, action, rng)` gives the next state, the reward and whether the task has ended."""

    simulated = True

    def __init__(self, move, seed=0, masks=None, limit=np.inf):
        self.clock, self.move, self.rng = VirtualClock(), move, np.random.default_rng(seed)
        self.masks, self.limit = masks, limit
        self.reset()

    def reset(self):
        self.state, self.age, self.time, self.terminated, self.truncated = 0, 0, self.clock.now(), False, False

    def act(self, outputs):
        self.action = int(outputs["action"])

    def observe(self):
        if self.clock.now() > self.time:
            self.time, self.age = self.clock.now(), self.age + 1
            self.state, self.reward, self.terminated = self.move(self.state, self.action, self.rng)
            self.truncated = self.age >= self.limit
        if self.masks is not None:
            self.mask = to_bits(self.masks[self.state])
        return {"state": float(self.state)}

    def close(self):
        pass


def table_move(transitions, rewards):
    cumulative = transitions.cumsum(axis=2)
    return lambda x, u, rng: (int(cumulative[u, x].searchsorted(rng.random())), float(rewards[x, u]), False)


def finite_rig(states, actions, sensor=None, **learning):
    return Rig.model_validate(
        {
            "period": 1.0,
            "reward": "device",
            "sensors": {"state": {"states": states} | (sensor or {})},
            "actuators": {"action": {"levels": list(range(actions)), "safe": 0}},
            "learning": learning,
        }
    )


def learn(rig, device, steps, seed=0, learner=None):
    """The learner after so many more transitions, and their log."""
    learner, recorder = learner or make_learner(rig, seed), Recorder(rig)
    Loop(rig, device, recorder, seed).run(learner, steps)
    return learner, recorder.log()


def q_of(learner):
    """As rewards."""
    return -learner.freeze().tables[0].q
