"""A heated block to which things happen, and a twin of it."""

from dataclasses import dataclass

import numpy as np

from qloop.controller.model.twin import Reading, State, Twin
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.load import load_rig
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.recall import Testimony

BODY, ELEMENT = 0.035, 0.25  # the shares of the way that each goes in a period


@dataclass
class Block:
    """An element in a block, a period at a time. Every field may change while it runs.

    `fault` is "off" (the probe goes `cooling` of the way to the air each period), "frozen", "wild", or a number.
    """

    gain: float = 2.0  # kelvin per percent
    air: float = 21.0
    rate: float = ELEMENT
    leak: float = 1.0  # with none, it integrates, like a tank
    load: float = 0.0
    floor: float = -np.inf
    noise: float = 0.04
    fault: object = None
    cooling: float = 0.2
    slipping: float = 0.0  # the share of its contact that the probe loses each period

    def __post_init__(self):
        self.rng = np.random.default_rng(0)
        self.element, self.true, self.contact = 0.0, self.air, 1.0
        self.probe = self.shown = self.hottest = self.coldest = self.true

    def reset(self, rng):
        """Like a real one, it stays as hot as it is."""

    def step(self, outputs, dt=5.0):
        for _ in range(round(dt / 5)):
            self.true += BODY * (self.element + self.load - self.leak * (self.true - self.air))
            self.true = max(self.true, self.floor)
            self.element += self.rate * (self.gain * (outputs["Q1"] - outputs.get("cool", 0) / 4) - self.element)
            self.contact = max(0.0, self.contact - self.slipping)
            touched = self.air + self.contact * (self.true - self.air)
            self.probe = self.probe + self.cooling * (self.air - self.probe) if self.fault == "off" else touched
            self.hottest, self.coldest = max(self.hottest, self.true), min(self.coldest, self.true)

    def read(self):
        if self.fault in (None, "off"):
            self.shown = round(16 * (self.probe + self.rng.normal(0, self.noise))) / 16
        elif self.fault != "frozen":
            self.shown = self.rng.normal(30, 2) if self.fault == "wild" else self.fault
        return {"T1": self.shown}


def block_rig(**overrides):
    """The built-in heater's rig, whose limit is 70, with a target of 45. In a keyword, __ stands for a dot."""
    keys = {key.replace("__", "."): value for key, value in overrides.items()}
    return load_rig("heater", {"setpoints.target.value": 45} | keys)


def block_twin(rig, gain=2.0, air=21.0, element=ELEMENT, leak=1.0, load=0.0, noise=0.045, **facts):
    drive = "Q1 - cool / 4" if "cool" in rig.actuators else "Q1"
    states = (
        State("_T", "T1", f"_T + {BODY} * (_element + _load + _bias + _leak * (_air - _T))", 70, 0.5, 0.002),
        State("_element", "0", f"_element + _rate * (_gain * ({drive}) - _element)", 200, 0, 0),
        State("_load", "0", "_load", 200, 0.01, 0.01, load=True),
    )
    parameters = {"_gain": gain, "_air": air, "_rate": element, "_leak": leak, "_bias": load}
    signals, readings = (tuple(rig.sensors), tuple(rig.actuators)), {"T1": Reading("_T", noise, load="_load")}
    return Twin("lags", *signals, states, readings, parameters=parameters, facts={"rows": 1000} | facts)


class Bench:
    """A block behind a gate that trusts a twin, under a PI loop or a constant `wish`."""

    def __init__(self, block, rig=None, frozen=False, **twin):
        self.block, self.rig = block, rig or block_rig()
        self.gate = Gate(self.rig, Actions(self.rig), frozen)
        self.gate.trust(Testimony(self.rig, block_twin(self.rig, **twin)))
        self.wish, self.applied, self._integral = None, [], 0.0

    @property
    def tests(self):
        return sum("testing" in message for _, message in self.gate.news)

    def run(self, steps):
        """Returns the reason for a trip, if there is one."""
        gate = self.gate
        for _ in range(steps):
            reading = self.block.read()["T1"]
            wanted = self._control(45 - reading) if gate.inspect((reading,), (45.0,)) else gate.outputs
            self.applied.append(gate.shut() if gate.trip else gate.admit(wanted))
            if gate.trip:
                return gate.trip
            self.block.step(dict(zip(self.rig.actuators, self.applied[-1], strict=True)))
        return None

    def _control(self, error):
        if self.wish is not None:
            return self.wish
        lowest = self.rig.ends("Q1")[0]
        if lowest - 25 < 4 * error + self._integral < 100:
            self._integral += 0.15 * error
        drive = 4 * error + self._integral
        return (min(max(drive, lowest), 100), min(max(-4 * drive, 0), 100))[: len(self.rig.actuators)]
