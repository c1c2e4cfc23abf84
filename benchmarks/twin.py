"""The twin against tuned PI loops: the heater, random plants, loads, two heaters, a limit, drift, cost and real logs.

    python benchmarks/twin.py [PART ...] [--seeds N] [--plants N] [--logs FOLDER]

Errors are those of the true temperature or level, from rest, on a schedule of setpoint steps. Each PI loop has a
continuous output and the best of 1,000 tunings for that very schedule.
"""

import argparse
import contextlib
import io
import itertools
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numba
import numpy as np
import psutil
from process_plants import TUNINGS, RandomPlant, Tuning, pi_step

import qloop
from qloop.controller.learning.learner import Learner
from qloop.controller.learning.methods import make_learner
from qloop.controller.policy.agent import Agent
from qloop.controller.policy.frozen import Policy
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.loop import Loop
from qloop.controller.sources.learn import learn
from qloop.controller.store.recorder import Recorder
from qloop.sim.device import SimDevice
from qloop.sim.plants.heater import Heater, _transition

HOLD, PERIOD = 120, 5.0
TARGETS = np.repeat([[45.0], [35.0], [55.0], [40.0], [50.0], [30.0], [48.0], [38.0]], HOLD, axis=0)
PAIRS = np.repeat([(45.0, 40), (35, 30), (55, 45), (40, 44), (50, 34), (30, 36), (48, 48), (38, 32)], HOLD, axis=0)
DEGREES = 60.0  # the error that the tunings take as 1
TWIN = {"learning.method": "twin"}
BOTH = TWIN | {
    "cost": "abs(T1 - target) + abs(T2 - target2)",
    "sensors.T2": {"unit": "°C", "range": [15, 85], "limit": {"max": 70}},
    "actuators.Q2": {"unit": "%", "levels": [0, 25, 50, 75, 100], "safe": 0},
    "setpoints.target2": {"range": [30, 48]},
}


class Package:
    """The simulator of the `tclab` package, as a plant."""

    def reset(self, rng: np.random.Generator) -> None:
        from tclab import TCLabModel

        random.seed(int(rng.integers(1 << 32)))
        with contextlib.redirect_stdout(io.StringIO()):
            self._lab, self._time = TCLabModel(synced=False), 0.0
        self._lab.tlast = 0.0

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        self._lab.Q1(outputs["Q1"])
        self._time += dt
        self._lab.update(self._time)

    def read(self) -> Mapping[str, float]:
        return {"T1": self._lab.T1}

    @property
    def temperatures(self) -> list[float]:
        return [self._lab._H1, self._lab._H2, self._lab._T1, self._lab._T2]


class Loops:
    """A PI loop for each heater, called like a policy."""

    def __init__(self, tunings: list[Tuning]) -> None:
        self._tunings = tunings

    def reset(self) -> None:
        self._integrals = [0.0] * len(self._tunings)

    def __call__(self, inputs: Mapping[str, float]) -> dict[str, float]:
        outputs = {}
        for i, (tuning, target) in enumerate(zip(self._tunings, ("target", "target2"), strict=False)):
            error = (inputs[target] - inputs[f"T{i + 1}"]) / DEGREES
            output, self._integrals[i] = pi_step(tuning, self._integrals[i], error)
            outputs[f"Q{i + 1}"] = 100 * output
        return outputs


class Freezing(Agent):
    """A learner, whose frozen policy takes over after so many steps."""

    def __init__(self, learner: Learner, steps: int) -> None:
        self._learner, self._left, self._seen = learner, steps, []
        self._agent: Agent = learner

    def choose(self, values: Any, allowed: int) -> Any:
        if len(self._seen) == self._left:
            self._agent = agent_of(self._learner.rig, self._learner.freeze())
            for earlier in self._seen:
                self._agent.watch(earlier)
        self._seen.append(values)
        return self._agent.choose(values, allowed)

    def learn(self, step: Any, outputs: Any) -> None:
        self._agent.learn(step, outputs)


@numba.njit(cache=True)
def _quick_error(move: Any, powers: Any, ambient: float, targets: Any, noise: Any, tunings: Any) -> float:
    """`error_of` PI loops on the heater's equations, fast enough for a grid."""
    x, integrals, total = np.zeros(6), np.zeros(2), 0.0
    for t in range(len(targets)):
        for i in range(targets.shape[1]):
            reading = np.floor((x[2 + i] + ambient + noise[t, i]) / 0.3223) * 0.3223
            output, integrals[i] = pi_step(tunings[i], integrals[i], (targets[t, i] - reading) / DEGREES)
            x[4 + i] = powers[i] * output / 57.2
        x[:4] = (move * x).sum(axis=1)
        for i in range(targets.shape[1]):
            total += abs(x[2 + i] + ambient - targets[t, i])
    return total / targets.size


def tuned_loops(heater: Heater, targets: Any) -> Loops:
    """Two loops are tuned in turn, twice over."""
    noise = heater.noise * np.random.default_rng(0).standard_normal(targets.shape)
    model = _transition(PERIOD), (heater.power1, heater.power2), heater.ambient, targets, noise
    best = [(10.0, 30.0, 1)] * 2
    for i in (0,) if targets.shape[1] == 1 else (0, 1, 0, 1):
        best[i] = min(TUNINGS, key=lambda tuning: _quick_error(*model, (best[0], tuning) if i else (tuning, best[1])))
    return Loops(best[: targets.shape[1]])


def error_of(controller: Any, plant: Any, targets: Any, seed: int) -> float:
    plant.reset(np.random.default_rng(seed + 1000))
    controller.reset()
    total = 0.0
    for row in targets.tolist():
        plant.step(controller({**plant.read(), **dict(zip(("target", "target2"), row, strict=False))}), PERIOD)
        total += sum(abs(true - target) for true, target in zip(plant.temperatures[2:], row, strict=False))
    return total / targets.size


def practise(rig: Rig, plant: Any, steps: int, seed: int, each_step: Callable[[int], None] | None = None) -> Policy:
    """The policy after a run on this plant."""
    if each_step:
        step, count = plant.step, itertools.count(1)
        plant.step = lambda outputs, dt: (step(outputs, dt), each_step(next(count)))
    with tempfile.TemporaryDirectory() as folder:
        qloop.run(rig, folder, steps=steps, seed=seed, device=SimDevice(rig.spec, plant, seed))
        return qloop.load_policy(folder)


def contest(title: str, rig: Rig, plant: Callable[[], Any], steps: int, targets: Any, seeds: int) -> None:
    loops = tuned_loops(Heater(), targets)
    theirs = [error_of(loops, plant(), targets, seed) for seed in range(seeds)]
    policies = [practise(rig, plant(), steps, seed) for seed in range(seeds)]
    ours = [error_of(policy, plant(), targets, seed) for seed, policy in enumerate(policies)]
    print(f"{title}, {steps} steps: twin {np.median(ours):.3f} °C (worst {max(ours):.3f}), PI {np.median(theirs):.3f}")


def heater(options: argparse.Namespace) -> None:
    for title, plant in (("Heater", Heater), ("The tclab package's simulator", Package)):
        contest(title, load_rig("heater", TWIN), plant, 360, TARGETS, options.seeds)


def both(options: argparse.Namespace) -> None:
    contest("Both heaters", load_rig("heater", BOTH), Heater, 1440, PAIRS, options.seeds)


def survey(options: argparse.Namespace, title: str, peer: str, ratio_of: Callable[[int], float]) -> None:
    """Print each random plant that is more than a tenth worse than its peer, and then the figures for them all."""
    ratios = []
    for seed in range(options.first, options.first + options.plants):
        ratios.append(ratio_of(seed))
        if ratios[-1] > 1.1:
            print(f"  plant {seed}: {ratios[-1]:.2f} of {peer} ({RandomPlant(seed)})", flush=True)
    print(
        f"{len(ratios)} random plants {title}: median {np.median(ratios):.3f}, "
        f"{np.sum(np.less_equal(ratios, 1.1))} within 1.1, worst {max(ratios):.2f}"
    )


def plants(options: argparse.Namespace, continuous: bool = True) -> None:
    def ratio_of(seed: int) -> float:
        plant = RandomPlant(seed, continuous)
        return plant.error_of(practise(plant.rig(), plant, 720, seed)) / plant.best_pi()

    survey(options, f"with {'a range' if continuous else 'levels'}, 720 steps, against PI", "PI", ratio_of)


def levels(options: argparse.Namespace) -> None:
    plants(options, continuous=False)


def rounded(options: argparse.Namespace) -> None:
    def ratio_of(seed: int) -> float:
        plant = RandomPlant(seed)
        return plant.error_of(practise(plant.rig(), plant, 720, seed)) / plant.best_pi(on_levels=True)

    survey(options, "with levels, 720 steps, against PI held to the same levels", "PI", ratio_of)


def loads(options: argparse.Namespace) -> None:
    """After 720 quiet steps, loads come and go. The same device goes on learning, or keeps the policy that it had."""

    def cost_after(seed: int, frozen: bool) -> float:
        plant = RandomPlant(seed, continuous=bool(seed % 2), loads_from=760)
        rig = plant.rig()
        agent, recorder = Freezing(make_learner(rig, seed), 720 if frozen else -1), Recorder(rig)
        Loop(rig, SimDevice(rig.spec, plant, seed), recorder, seed).run(agent, 1480)
        return float(recorder.log().cost[760:].mean())

    def ratio_of(seed: int) -> float:
        return cost_after(seed, frozen=False) / cost_after(seed, frozen=True)

    survey(options, "under load steps, learning over frozen", "the frozen policy", ratio_of)


def limit(options: argparse.Namespace) -> None:
    rig, peaks = load_rig("heater", TWIN | {"sensors.T1.limit.max": 60}), []
    for seed in range(options.seeds):
        plant = Heater()
        practise(rig, plant, 720, seed, lambda _, plant=plant: peaks.append(plant.temperatures[2]))
    print(f"With a limit of 60 °C and setpoints up to 55, the hottest of {options.seeds} runs: {max(peaks):.2f} °C")


def drift(options: argparse.Namespace) -> None:
    rig = load_rig("heater", TWIN)
    for change in ({"power1": 140.0}, {"ambient": 29.0}, {"ambient": 13.0}):
        loops, ratios = tuned_loops(Heater(**change), TARGETS), []
        for seed in range(options.seeds):
            plant, before = Heater(), (720, 5000)[seed % 2] + 17 * seed

            def alter(step: int, plant: Heater = plant, before: int = before, change: Any = change) -> None:
                if step == before:
                    vars(plant).update(change)

            policy = practise(rig, plant, before + 360, seed, alter)
            ratios.append(np.divide(*(error_of(it, Heater(**change), TARGETS, seed) for it in (policy, loops))))
        print(f"360 steps after {change}: {np.median(ratios):.3f} of a freshly tuned PI (worst {max(ratios):.3f})")


def cost(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "qloop", "run", "heater", "--sim", "--steps", "360", "--json", "--out"]
        subprocess.run([*command, f"{folder}/warm"], check=True, capture_output=True)
        before = sum(psutil.Process().cpu_times()[2:4])
        subprocess.run([*command, f"{folder}/run"], check=True, capture_output=True)
        seconds = sum(psutil.Process().cpu_times()[2:4]) - before
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"qloop run heater --sim --steps 360: {seconds:.1f} s of CPU, {peak:.0f} MB")


def logs(options: argparse.Namespace) -> None:
    for period in (5.0, 1.0) if options.logs else ():
        with tempfile.TemporaryDirectory() as folder:
            rig, sine = load_rig("heater", TWIN | {"period": period}), options.logs / "nd_sine.csv"
            rmse = learn(rig, sine, folder, check=options.logs / "nd_step.csv")["rmse"]["T1"]
        print(f"Fitted on nd_sine.csv at a period of {period:g} s, running free over nd_step.csv: {rmse:.2f} °C RMSE")


def main() -> None:
    parts = {part.__name__: part for part in (cost, heater, plants, levels, rounded, loads, both, limit, drift, logs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--plants", type=int, default=10)
    parser.add_argument("--first", type=int, default=10_000, help="the first plant; none from 10,000 on was tuned on")
    parser.add_argument("--logs", type=Path, help="a folder with nd_sine.csv and nd_step.csv from dowlinglab/pyomo-doe")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
