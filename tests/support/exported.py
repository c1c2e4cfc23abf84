"""Running exported policies. Each is called like `qloop.Policy`, or given many rows of inputs at once."""

import ctypes
import itertools
import json
import runpy
import subprocess

import numpy as np
from support.tools import require

from qloop.controller.export import code
from qloop.controller.export.fit import fit
from qloop.controller.export.learned import Learned
from qloop.controller.export.step import FAULTS, SCHEDULED
from qloop.controller.policy.agent import Agent
from qloop.controller.results.evaluation.scores import costs
from qloop.controller.results.evaluation.trials import Schedule, simulate
from qloop.controller.runtime.devices import open_simulator
from qloop.sim.plants.heater import Heater

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Wconversion", "-Werror"]
# What puts the built-in heater on the pins of `support.uno.Shield`.
SHIELD_PINS = {
    "device.analog_reference": "external",
    "sensors.T1.pin": "A0",
    "sensors.T1.full_scale": [-50, 280],
    "actuators.Q1.pin": 3,
    "actuators.Q1.full_scale": [0, 127.5],
}
PROBE_FAULTS = ("off", "loosening", "frozen", "shorted", "shorted far")
_NUMBERS = itertools.count()  # a library is loaded only once under one name
_LIBRARY = """
static qloop_policy one;
void reset(void) { qloop_reset(&one); }
void step(const float *in, float *out) { qloop_step(&one, in, out); }
int fault(void) { return qloop_fault(&one); }
"""
_MICROPYTHON = """
import json, sys
sys.path.insert(0, sys.argv[1])
module = __import__(sys.argv[2])
policy = module.Policy()
for line in sys.stdin:
    inputs = {it.split("=")[0]: float(it.split("=")[1]) for it in line.split()}
    print(json.dumps([policy(inputs) if inputs else policy.reset(), policy.fault]))
"""


def inputs_of(rig):
    return [*rig.sensors, *rig.setpoints]


class CPolicy:
    """A header, compiled as C99 with every warning an error."""

    def __init__(self, rig, header, *flags, more=""):
        source, library = header.with_suffix(".c"), header.with_suffix(f".{next(_NUMBERS)}.so")
        source.write_text(f'#include "{header.name}"\n{_LIBRARY}{more}')
        flags = ["-std=c99", "-O1", "-shared", "-fPIC", *STRICT, *flags]
        subprocess.run([require("gcc", "gcc"), *flags, source, "-o", library, "-lm"], check=True)
        self._rig, self.c = rig, ctypes.CDLL(str(library))
        self._in, self._out = (ctypes.c_float * len(inputs_of(rig)))(), (ctypes.c_float * len(rig.actuators))()

    def reset(self):
        self.c.reset()

    def __call__(self, inputs):
        self._in[:] = [inputs.get(name, SCHEDULED) for name in inputs_of(self._rig)]
        self.c.step(self._in, self._out)
        self.fault = [None, *FAULTS.values()][self.c.fault()]
        return dict(zip(self._rig.actuators, self._out, strict=True))


def write_both(rig, function, folder):
    """A header and a module for a policy that no run holds."""
    learned = Learned("", rig, function, True, 0)
    packed, _ = fit(learned, None)
    (header := folder / "policy.h").write_text(code.c_header(learned, packed))
    (module := folder / "policy.py").write_text(code.python_module(learned, packed))
    return header, module


def python_policy(module):
    return runpy.run_path(str(module))["Policy"]()


def outputs(rig, policy, rows):
    """As 32-bit floats, which is what C gives. Setpoints that the rows stop short of are left out."""
    policy.reset()
    found = [policy(dict(zip(inputs_of(rig), row, strict=False))) for row in rows.tolist()]
    return np.float32([[each[name] for name in rig.actuators] for each in found])


class MicroPolicy:
    """A module, under MicroPython. Use it in a `with`."""

    def __init__(self, module, *options):
        command = [require("micropython", "micropython"), *options, "-c", _MICROPYTHON, module.parent, module.stem]
        self._process = subprocess.Popen(command, stdin=-1, stdout=-1, stderr=subprocess.STDOUT, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.communicate()

    def reset(self):
        self({})

    def __call__(self, inputs):
        print(*(f"{name}={float(value)!r}" for name, value in inputs.items()), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line.startswith("["), line + self._process.stdout.read()
        found, self.fault = json.loads(line)
        return found


def micropython_outputs(rig, module, rows, *options):
    with MicroPolicy(module, *options) as policy:
        return outputs(rig, policy, rows)


def meet_fault(policy, fault, after=60, periods=400, seed=0):
    """The heater under a policy, with a probe that fails after so many periods.

    Returns the hottest that it gets, and the periods until the policy gives a fault for good, or None.
    """
    plant, since = Heater(), None
    plant.reset(np.random.default_rng(seed))
    shown = hottest = plant.ambient
    for t in range(-after, periods):
        true, share = plant.read()["T1"], min(1.0, t / 60)
        if t < 0 or fault is None:
            shown = true
        elif fault == "off":  # it cools in the air
            shown += 0.2 * (plant.ambient - shown)
        elif fault == "loosening":
            shown = true + share * (plant.ambient - true)
        elif fault != "frozen":
            shown = {"shorted": 20.0, "shorted far": -50.0}[fault]
        found = policy({"T1": round(shown, 2), "target": 45.0})
        assert not (policy.fault and found["Q1"])
        since = None if not policy.fault else t if since is None else since
        if since is not None and t - since > 10:
            break
        plant.step(found, 5.0)
        hottest = max(hottest, plant.temperatures[2])
    return hottest, since


def closed_loop_cost(rig, policy, trials=None):
    """The mean cost on the rig's simulator with a policy in control."""
    schedule = Schedule.of(rig, trials, seed=2)
    return costs(simulate(rig, lambda seed: open_simulator(rig, seed), _Called(rig, policy), schedule), schedule).mean()


class _Called(Agent):
    def __init__(self, rig, policy):
        self._names, self._policy = rig.names, policy

    def restart(self):
        self._policy.reset()

    def choose(self, values, allowed):
        return tuple(self._policy(dict(zip(self._names, values, strict=True))).values())
