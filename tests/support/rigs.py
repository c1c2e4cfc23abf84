"""Small rigs and a scripted device, for testing the loop and the gate."""

from qloop.controller.policy.agent import Agent
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.drivers.clock import VirtualClock
from qloop.drivers.device import Device


def heater(**overrides):
    """The built-in heater by `online`, with a sensor that need not answer. In a keyword, __ stands for a dot."""
    keys = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_rig("heater", {"learning.method": "online", "sensors.T1.answer_within": "never"} | keys)


class Scripted(Device):
    """Gives T1 the listed readings and then the last one for ever; an exception is raised, a function called."""

    simulated = True

    def __init__(self, script, clock=None):
        self.clock = clock or VirtualClock()
        self.script = list(script)
        self.acts = []
        self.closed = False

    def reset(self):
        self.acts.append(0.0)

    def act(self, outputs):
        self.acts.append(outputs["Q1"])

    def observe(self):
        item = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        if isinstance(item, BaseException):
            raise item
        return {"T1": item() if callable(item) else item}

    def close(self):
        self.closed = True


class Insistent(Agent):
    """Asks for the output that a function gives, allowed or not."""

    def __init__(self, wish=lambda: 100.0):
        self.wish = wish

    def choose(self, values, allowed):
        return (self.wish(),)


def drive(rig, device, steps, agent=None):
    """The log of a loop, by default one whose agent always wants full power."""
    recorder = Recorder(rig)
    Loop(rig, device, recorder).run(agent or Insistent(), steps)
    return recorder.log()
