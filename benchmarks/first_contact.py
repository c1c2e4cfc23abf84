"""Learning random plants that have a limit and a fixed target: how soon, and how far past either it takes them."""

import argparse
import math
import tempfile
from collections.abc import Mapping

import numpy as np
from process_plants import RandomPlant

import qloop
from qloop.sim.device import SimDevice

RANGE = 1.2  # of the sensor, in the plant's own measure
ROOM = 0.12  # from the target to the limit
STEPS = 500


class Watched(RandomPlant):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.trace: list[float] = []

    def step(self, outputs: Mapping[str, float], dt: float) -> None:
        super().step(outputs, dt)
        self.trace.append(self.y)


def meet(plant: Watched, method: str) -> tuple[float, float, float, bool]:
    """The overshoot as a share of the way, the share of the range past the limit, the steps to arrive, and a trip."""
    target = plant.aims[1]
    limit = {"max" if plant.gain > 0 else "min": plant.units(target + ROOM)}
    keys = {"sensors.y.limit": limit, "setpoints.target.value": plant.units(target), "learning.method": method}
    rig, tripped = qloop.load_rig(plant.rig(), keys), False
    with tempfile.TemporaryDirectory() as folder:
        try:
            qloop.run(rig, folder, steps=STEPS, device=SimDevice(rig.spec, plant, plant.seed), seed=plant.seed)
        except qloop.SafetyTrip:
            tripped = True
    past = (np.array(plant.trace) - target) / (target - plant.start)
    arrived = float(np.argmax(past > -0.1)) if past.max() > -0.1 else math.inf
    return past.max(), (max(plant.trace) - target - ROOM) / RANGE, arrived, tripped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--method", default="twin")
    options = parser.parse_args()
    results = []
    for plant in map(Watched, range(options.first, options.first + options.plants)):
        results.append(meet(plant, options.method))
        overshoot, beyond, arrived, tripped = results[-1]
        if tripped or beyond > 0 or (options.method == "twin" and (overshoot > 0.1 or arrived > STEPS)):
            what = f"overshoot {overshoot:.0%}, {beyond:.1%} past the limit, arrived at {arrived:g}"
            print(f"  {plant.seed} ({plant}): {what}{', tripped' * tripped}", flush=True)
    overshoots, beyonds, arrivals, trips = np.array(results).T
    print(
        f"{len(results)} plants: {trips.sum():.0f} tripped, and {(beyonds > 0.03).sum()} passed the limit by over 3% "
        f"(at most {beyonds.max():.1%}). Overshoot: median {np.median(overshoots):.1%} of the way, and over 10% on "
        f"{(overshoots > 0.1).sum()}. Nine tenths of the way took a median of {np.median(arrivals):.0f} steps."
    )


if __name__ == "__main__":
    main()
