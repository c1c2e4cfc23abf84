"""A run's frozen policy beside baselines, on the simulator, the twin or the device."""

import math
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import numpy as np

from qloop.controller.policy.agent import Agent, Constant
from qloop.controller.policy.frozen import stored_function
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.policy.schedules import rig_in_force
from qloop.controller.results.evaluation.baselines import Gains, Pairing, Pid, Switching, Thermostat, is_switch
from qloop.controller.results.evaluation.kept import keep
from qloop.controller.results.evaluation.scores import compare, measure_of, score
from qloop.controller.results.evaluation.trials import Bench, Model, Schedule, Trial, simulate
from qloop.controller.results.evaluation.tuning import pair, tune_pid, tune_thermostat
from qloop.controller.results.summary import duration
from qloop.controller.rig.actions import Actions
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.periods import ticks
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import Say, open_device, open_simulator, with_port
from qloop.controller.runtime.host import awake
from qloop.controller.runtime.stored_policy import checked_function
from qloop.controller.runtime.stored_twin import twin_plant
from qloop.controller.safety.gate import Gate
from qloop.controller.safety.recall import Testimony
from qloop.controller.store.match import differences
from qloop.controller.store.reader import RunPath, RunReader
from qloop.drivers.device import Device
from qloop.drivers.errors import InputError, SafetyTrip
from qloop.drivers.plugins import is_reference
from qloop.sim.device import SimDevice

Place = Literal["simulator", "twin", "device"]


def evaluate(
    run: RunPath,
    *,
    on: Place | None = None,
    port: str | None = None,
    device: Device | None = None,
    trials: int | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    threshold: float | None = None,
    baselines: bool = True,
    overrides: Mapping[str, Any] | None = None,
    say: Say = lambda text: print(text, file=sys.stderr),
) -> dict[str, Any]:
    """Score the policy over `trials` trials, each of `steps` or `seconds`, and keep the result for the run's report.

    A run is scored `on` its simulator if it was simulated, and otherwise on its twin. Hardware is used only if
    `port` or `device` is given, never the port that the run remembers; `device` is closed afterwards. "passed"
    says whether the policy met `threshold`, the most cost or the least reward, without a trip.
    """
    with ExitStack() as stack:
        if device:
            stack.enter_context(device)
        with RunReader(run) as reader:
            facts, function = reader.facts, stored_function(reader)
            rig = _rig_for(rig_in_force(reader.rig, facts), overrides)
        if seconds is not None and (steps is not None or not 0 < seconds < math.inf):
            raise InputError("give either --steps or --for, and more than 0")
        if threshold is not None and not math.isfinite(threshold):
            raise InputError(f"the threshold is {threshold}; give a finite number")
        models = stand_ins(rig, run)
        on = _place(rig, run, models, on, port is not None or device is not None, facts["simulated"] is not False)
        if on == "device" and facts["trip"]:
            raise SafetyTrip(f"{run} has tripped: {facts['trip']}. Once the cause is mended: qloop clear {run}")
        steps = steps if seconds is None else ticks(seconds, rig.period)
        schedule = Schedule.of(rig, trials, steps, seed, on == "device")
        agents: dict[str, Agent] = {"policy": agent_of(rig, function)}
        tuning = _add_baselines(agents, rig, models, on, seed) if baselines else {}
        results: dict[str, list[Trial]] = {}
        if on == "device":
            rig = with_port(rig, port)
            device = device or stack.enter_context(open_device(rig))
            if not device.clock.virtual:
                stack.enter_context(awake())
            bench = Bench(rig, device, _gate(rig, run), schedule)
            for name, agent in agents.items():
                say(f"Running the device under {name!r}, for up to {duration(bench.steps * rig.period)}.")
                results[name] = _on_device(bench, name, agent)
        else:
            results = {name: simulate(rig, models[on], agent, schedule) for name, agent in agents.items()}
    scores = {name: score(rig, own, schedule) for name, own in results.items()}
    mean, lower = scores["policy"]["mean"], rig.cost is not None
    met = threshold is None or (not scores["policy"]["trips"] and (mean <= threshold if lower else mean >= threshold))
    result = {
        "run": str(run),
        "rig": rig.name,
        "on": on,
        "simulated": device.simulated if device else True,
        "trials": schedule.trials,
        "trial_steps": schedule.steps,
        "trial_seconds": schedule.steps * rig.period,
        "warm_up_seconds": schedule.warm_up * rig.period,
        "episodic": schedule.episodic,
        "measure": measure_of(rig, schedule),
        "better": "lower" if lower else "higher",
        "units": {name: rig.unit(name) for name in rig.names},
        "scores": scores,
        "against": {name: compare(results["policy"], results[name], schedule) for name in list(results)[1:]},
        "pid": tuning.get("pid"),
        "thermostat": tuning.get("thermostat"),
        "overrides": {key: str(value) for key, value in (overrides or {}).items()},
        "learned_steps": facts["totals"]["steps"],
        "threshold": threshold,
        "passed": met,
    }
    try:
        keep(run, result, {name: own[0].log for name, own in results.items()})
    except OSError as error:
        say(f"The result is not kept for the report, since {run} cannot be written to: {error.strerror}.")
    return result


def _rig_for(stored: Rig, overrides: Mapping[str, Any] | None) -> Rig:
    """The run's rig, with no port and no falling back: where it runs is for the caller to say."""
    rig = load_rig(stored, overrides)
    if changes := list(differences(stored, rig, simulated=False)):
        raise InputError(f"the policy does not fit that rig: {'; '.join(changes[:3])}. Leave that --set out")
    if rig.device.port != stored.device.port:
        raise InputError("name a port with --port, not with --set")
    return rig.model_copy(update={"device": rig.device.model_copy(update={"port": None, "fallback": None})})


def stand_ins(rig: Rig, run: RunPath) -> dict[Place, Model]:
    """What can stand in for the device, the twin first."""
    models: dict[Place, Model] = {}
    with RunReader(run) as reader:
        if rig.cost_expression and reader.arrays("learner", "twin*"):
            models["twin"] = partial(SimDevice, rig.spec, twin_plant(run))
    if rig.sim:
        models["simulator"] = partial(open_simulator, rig)
    return models


def _place(rig: Rig, run: RunPath, models: dict[Place, Model], on: Place | None, given: bool, simulated: bool) -> Place:
    if given and on not in (None, "device"):
        raise InputError("give only one of --sim, --twin and --port")
    if given or on == "device":
        if not given and not is_reference(rig.device.driver):
            raise InputError("name the device's port with --port; the one that the run used is never opened unasked")
        return "device"
    if on is None:
        on = "simulator" if "twin" not in models or (simulated and rig.sim) else "twin"
    if on not in models:
        cures = [{"twin": "--twin", "simulator": "--sim"}[place] for place in models]
        raise InputError(f"{run} has no {on} to be scored on; use {' or '.join([*cures, '--port'])}")
    return on


def _add_baselines(
    agents: dict[str, Agent], rig: Rig, models: dict[Place, Model], on: Place, seed: int
) -> dict[str, Any]:
    """Returns how each was tuned. That is on the very model that scores them, so they have every advantage."""
    place = on if on in models else next(iter(models), None)
    pairings = pair(rig, models[place]) if place and (rig.tracked or rig.bands) else []
    if not (place and pairings):
        agents["nothing"] = Constant(tuple(rig.spec.safe.values()))
        return {}
    settings = tune_thermostat(rig, models[place], pairings, seed)
    gains = tune_pid(rig, models[place], pairings, [it.aim for it in settings], seed)
    agents |= {"pid": Pid(rig, pairings, gains), "thermostat": Thermostat(rig, pairings, settings)}
    actuators = [rig.actuators[it.actuator] for own in pairings for it in own.levers]
    return {
        "pid": {
            "tuned_on": place,
            "between_levels": not all(it.range or is_switch(it) for it in actuators),
            "loops": [_loop(rig, *both) for both in zip(pairings, gains, strict=True)],
        },
        "thermostat": {"loops": [_loop(rig, *both) for both in zip(pairings, settings, strict=True)]},
    }


def _loop(rig: Rig, pairing: Pairing, tuning: Gains | Switching) -> dict[str, Any]:
    """One loop's tuning, with a gain in its first actuator's unit, and an aim in its sensor's."""
    loop = {"sensor": pairing.sensor, "actuators": [it.actuator for it in pairing.levers], **tuning._asdict()}
    if isinstance(tuning, Gains):
        name, lowering, raising = pairing.levers[0]
        safe = rig.actuators[name].safe
        loop["kp"] = tuning.kp * (raising - safe or safe - lowering)
    if not pairing.band:
        return loop | {"aim": None}
    low, high = np.clip(rig.bands[pairing.sensor], *rig.ends(pairing.sensor)).tolist()
    return loop | {"aim": low + tuning.aim * (high - low)}


def _gate(rig: Rig, run: RunPath) -> Gate:
    """A device's sensors are checked as in a run, whoever is in control."""
    gate = Gate(rig, Actions(rig))
    with RunReader(run) as reader:
        twin = checked_function(reader).twin
    if twin:
        gate.trust(testimony := Testimony(rig, twin))
        gate.prepare(testimony)
    gate.ration()
    return gate


def _on_device(bench: Bench, name: str, agent: Agent) -> list[Trial]:
    try:
        return bench.measure(agent)
    except SafetyTrip as trip:
        raise SafetyTrip(f"safety trip under {name}: {trip}. The outputs are safe, and the evaluation ends") from None
