"""Exported policies beside `load_policy`, and the heater's policy alone on an emulated Uno."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import qloop
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.sim.plants.heater import Heater

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.exported import SHIELD_PINS, CPolicy, closed_loop_cost, micropython_outputs, outputs, python_policy
from support.uno import Shield, Uno, compile_sketch, footprint

CASES = {
    "online": ("heater", {"learning.method": "online"}, 50_000),
    "replay": ("heater", {"learning.method": "replay"}, 50_000),
    "twin": ("heater", {}, 360),
    "twin, pendulum": ("pendulum", {}, 600),
}


def agreement(name, run, readings):
    policy = qloop.load_policy(run)
    rig, recorder = policy.rig, Recorder(policy.rig)
    Loop(rig, open_simulator(rig, 77), recorder, 77).run(agent_of(rig, policy.function), readings)
    rows = recorder.log().values[:readings, : -len(rig.actuators)]
    result = qloop.export(run, header := run / "policy.h")
    qloop.export(run, module := run / "policy.py")
    exported = {"C": CPolicy(rig, header), "Python": python_policy(module)}
    wanted, cost = outputs(rig, policy, rows), closed_loop_cost(rig, policy)
    found = {language: outputs(rig, it, rows) for language, it in exported.items()}
    found["MicroPython"] = micropython_outputs(module, rows)
    print(f"{name}: {len(rows):,} readings; load_policy's closed-loop cost is {cost:.4g}")
    for language, got in found.items():
        loop = f", cost {closed_loop_cost(rig, exported[language]) / cost - 1:+.2%}" if language in exported else ""
        print(f"  {language:12} {(got != wanted).any(axis=1).sum()} outputs differ{loop}")
    if avr := result.get("avr"):
        loss = f"{avr['loss']['percent']:+.2f}% ± {avr['loss']['margin']:.2f}%"
        print(f"  for an Uno   {avr['full_bytes']:,} → {avr['bytes']:,} bytes, cost {loss}")


def alone(run, target, minutes):
    rig = qloop.load_rig("heater", SHIELD_PINS | {"setpoints.target.value": target})
    elf = compile_sketch(qloop.write_sketch(rig, run / "alone", policy=run)["main"])
    uno, shield, temperatures, log = Uno(elf), Shield(Heater(resolution=0)), [], b""  # the ADC makes the steps
    for _ in range(minutes * 60 * 2):
        shield(uno, 0.5)
        log += uno.run(0.5)
        temperatures.append(shield.plant.temperatures[2])
    errors = np.array(temperatures) - target
    settled = errors[len(errors) // 2 :]
    ticks = np.array([int(line.split(b",")[0]) for line in log.splitlines()[1:-1]])
    print("Alone on an emulated Uno: {:,} bytes of flash of 32,256, and {:,} of RAM of 2,048".format(*footprint(elf)))
    print(f"  from cold to {target} °C: overshoot {errors.max():.2f} °C; watchdog resets {uno.resets}")
    print(f"  last {minutes / 2:g} min: mean error {np.abs(settled).mean():.2f} °C, worst {np.abs(settled).max():.2f}")
    print(f"  ticks {np.diff(ticks).min()} to {np.diff(ticks).max()} ms apart, {np.diff(ticks).mean():.2f} on average")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readings", type=int, default=10_000)
    parser.add_argument("--minutes", type=int, default=12, help="of the emulated Uno's time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, (rig, overrides, steps) in CASES.items():
            qloop.run(qloop.load_rig(rig, overrides), Path(folder, name), steps=steps, seed=options.seed, sim=True)
            agreement(name, Path(folder, name), options.readings)
        alone(Path(folder, "twin"), 45, options.minutes)


if __name__ == "__main__":
    main()
