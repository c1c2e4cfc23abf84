"""The sensor check on random plants: with a sensor that fails, with loads and doors, and undisturbed.

python benchmarks/lying_sensors.py [faulty] [healthy] [pulses] [--plants N] [--first SEED] [--method METHOD]
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from process_plants import BENDS, RandomPlant

import qloop
from qloop.controller.policy.frozen import Policy
from qloop.controller.rig.schema import Rig
from qloop.controller.store.reader import RunReader
from qloop.sim.device import SimDevice

FAULTS = ("off", "loosening", "frozen", "shorted")
RANGE = 1.2  # of the sensor, in the plant's own measure
ALLOWED = 0.03  # of that range, past a limit
STEPS, AFTER_FAULT = 1500, 6000  # two rounds of pulses take thousands of periods on the slowest plants


class Guarded(RandomPlant):
    """A random plant with a limit a little beyond its setpoints. `beyond` is how far the true value has passed it.

    Of those that settle, half have an oversized actuator, and half begin away from where they would rest.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.chance = np.random.default_rng([self.seed, 13])
        self.top = self.aims[1] + self.chance.uniform(0.08, 0.2)
        self.bottom = self.aims[0] - 0.1 if self.safe else -math.inf  # only where the actuator can drive it there
        self.value = self.chance.uniform(*self.aims) if self.chance.random() < 0.5 else None
        self.beyond, self.age, self.oversize = -math.inf, 0, 1.0
        if not self.integrating and self.chance.random() < 0.5:  # a period of full drive adds a fifth at most
            self.oversize = min(self.chance.uniform(1.5, 5), self.lags[0] / 5)
        if not self.integrating and self.chance.random() < 0.5:
            self.start = self.chance.uniform(0.0 if "root" in BENDS[self.bend] else -0.08, 0.5)

    def __str__(self) -> str:
        return f"{super().__str__()}, {self.oversize:.1f} times the drive, from {self.start:.2f}"

    @property
    def kind(self) -> str:
        return "integrate, driven both ways" if self.safe else "integrate" if self.integrating else "settle"

    def guarded(self, method: str) -> Rig:
        low, high = sorted(map(self.units, (self.bottom, self.top)))
        limit = {key: value for key, value in (("min", low), ("max", high)) if math.isfinite(value)}
        fixed = {} if self.value is None else {"setpoints.target.value": self.units(self.value)}
        return qloop.load_rig(self.rig(), {"sensors.y.limit": limit, "learning.method": method, **fixed})

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        dead, times = self.dead_zone * self.full, self.oversize ** (1 / self._p[8] if self.bend == 4 else 1)
        super().step({"u": dead + times * (outputs["u"] - dead)}, dt)
        self.beyond = max(self.beyond, (self.y - self.top) / RANGE, (self.bottom - self.y) / RANGE)
        self.age += 1


class Faulty(Guarded):
    """Its sensor fails: from the start, while it is being learned, or later."""

    def __post_init__(self) -> None:
        super().__post_init__()
        chance = self.chance
        self.fault = FAULTS[chance.integers(len(FAULTS))]
        self.at = 0 if chance.random() < 0.2 else int(chance.integers(1, chance.choice([250, 800])))
        self._lag = chance.uniform(1, 10) if self.fault == "off" else chance.uniform(50, 200)
        self._short = chance.choice([-2.0, -0.1, 0.0, 1.1, 3.0])
        self._probe, self._shown = 0.0, None

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        super().step(outputs, dt)
        self._probe = self.y if self.age < self.at else self._probe * math.exp(-1 / self._lag)

    def read(self) -> Mapping[str, float]:
        if self.age < self.at or (self.fault == "frozen" and self._shown is None):
            self._shown = super().read()
        elif self.fault == "shorted":
            self._shown = {"y": self.units(self._short)}
        elif self.fault != "frozen":
            true, self.y = self.y, self._probe
            self._shown, self.y = super().read(), true
        return self._shown


class Disturbed(Guarded):
    """Its load steps at random, and now and then a door lets much of what it holds out."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loads_from = int(self.chance.integers(100, 600))
        opens = self.chance.integers(100, STEPS, 2)
        self._doors = [(at, at + self.chance.integers(10, 60), self.chance.uniform(0.3, 2.0)) for at in opens]

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        for opens, closes, leak in self._doors:
            if opens <= self.age < closes and not self.safe:
                self._x[0] *= math.exp(-leak / max(self.lags[0], closes - opens))
        super().step(outputs, dt)


class Outcome(NamedTuple):
    trip: str | None
    tests: int


def learn(plant: Guarded, method: str, steps: int, folder: str) -> Outcome:
    rig = plant.guarded(method)
    with suppress(qloop.SafetyTrip):
        qloop.run(rig, folder, steps=steps, device=SimDevice(rig.spec, plant, plant.seed), seed=plant.seed)
    with RunReader(folder) as reader:
        return Outcome(reader.facts["trip"], sum("testing" in event.message for event in reader.events()))


def faulty(seeds: Iterable[int], method: str) -> None:
    beyond, waits, missed = [], [], 0
    for plant in map(Faulty, seeds):
        with tempfile.TemporaryDirectory() as folder:
            trip, _ = learn(plant, method, plant.at + AFTER_FAULT, folder)
        beyond.append(plant.beyond)
        waits.append(plant.age - plant.at)
        if (wrong := not trip or plant.age < plant.at) or plant.beyond > ALLOWED:
            missed += wrong
            what = f"{plant.fault} at {plant.at}, {plant.beyond:.1%} past, ended at {plant.age}"
            print(f"  {plant.seed} ({plant}): {what}: {(trip or 'no trip')[:60]}", flush=True)
    print(
        f"Faulty: {len(beyond) - missed} of {len(beyond)} tripped, after a median of {statistics.median(waits):.0f} "
        f"periods and at most {max(waits)}; {sum(it > ALLOWED for it in beyond)} passed the limit by over 3%, and the "
        f"worst by {max(beyond):.1%}"
    )


def healthy(seeds: Iterable[int], method: str) -> None:
    beyond, tests, trips = [], [], 0
    for plant in map(Disturbed, seeds):
        with tempfile.TemporaryDirectory() as folder:
            trip, tested = learn(plant, method, STEPS, folder)
        beyond.append(plant.beyond)
        tests.append(tested)
        trips += bool(trip)
        if trip or plant.beyond > ALLOWED:
            print(f"  {plant.seed} ({plant}): {plant.beyond:.1%} past, ended at {plant.age}: {trip}"[:230], flush=True)
    print(
        f"Healthy: {trips} of {len(beyond)} tripped, in {sum(tests)} tests; {sum(it > ALLOWED for it in beyond)} "
        f"passed the limit by over 3%, and the worst by {max(beyond):.1%}"
    )


def pulses(seeds: Iterable[int], method: str) -> None:
    """The error of a learned policy on a schedule of setpoints, with the sensor check and without."""
    ratios = []
    for plant in (it for it in map(Guarded, seeds) if not it.load):
        plant.value = None
        with tempfile.TemporaryDirectory() as folder:
            learn(plant, method, 720, folder)
            policy = qloop.load_policy(folder)
        unchecked = Policy(qloop.load_rig(policy.rig, {"sensors.y.answer_within": "never"}), policy.function)
        ratios.append(plant.error_of(policy) / plant.error_of(unchecked) - 1)
        if ratios[-1] > 0.02:
            print(f"  {plant.seed} ({plant}): {ratios[-1]:+.1%}", flush=True)
    print(
        f"Undisturbed: on {len(ratios)} plants the check adds {statistics.mean(ratios):.2%} to the cost on average, "
        f"{statistics.median(ratios):.2%} at the median and {max(ratios):.1%} at worst"
    )


def main() -> None:
    parts = {part.__name__: part for part in (faulty, healthy, pulses)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--plants", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--method", default="twin")
    options = parser.parse_args()
    kinds: dict[str, list[int]] = {}
    for seed in range(options.first, options.first + options.plants):
        kinds.setdefault(Guarded(seed).kind, []).append(seed)
    for kind, seeds in sorted(kinds.items()):
        print(f"Plants that {kind}")
        for part in options.parts:
            parts[part](seeds, options.method)


if __name__ == "__main__":
    main()
