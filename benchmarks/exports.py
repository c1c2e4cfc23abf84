"""Exported policies beside `load_policy`, what they take of small processors, and the heater alone on an Uno."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import qloop
from qloop.controller.cli.tables import describe_fit, describe_needs
from qloop.controller.export.needs import TARGETS
from qloop.controller.policy.lookahead import agent_of
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.sim.plants.heater import Heater

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import exported
from support.processors import OnArm, OnUno, SketchOnUno
from support.uno import Shield, Uno, compile_sketch, footprint

CASES = {
    "online": ("heater", {"learning.method": "online"}, 50_000),
    "replay": ("heater", {"learning.method": "replay"}, 50_000),
    "twin": ("heater", {}, 360),
    "continuous": ("heater", {"actuators.Q1": {"range": [0, 100], "safe": 0}}, 360),
    "pendulum": ("pendulum", {}, 600),
    "cartpole": ("cartpole", {}, 1000),
}
TRIALS = 4


def agreement(name, run, readings):
    policy = qloop.load_policy(run)
    rig, recorder = policy.rig, Recorder(policy.rig)
    Loop(rig, open_simulator(rig, 77), recorder, 77).run(agent_of(rig, policy.function), readings)
    # As floats, which is what C takes.
    rows = np.array([[float(f"{it:.6g}") for it in row] for row in recorder.log().values[:, : -len(rig.actuators)]])
    result = qloop.export(run, header := run / "policy.h")
    qloop.export(run, module := run / "policy.py")
    compiled = {"C": exported.CPolicy(rig, header), "C, 32 bits": exported.CPolicy(rig, header, "-DQLOOP_SINGLE=1")}
    wanted, cost = exported.outputs(rig, policy, rows), exported.closed_loop_cost(rig, policy, TRIALS)
    found = {key: exported.outputs(rig, it, rows) for key, it in compiled.items()}
    found["Python"] = exported.outputs(rig, exported.python_policy(module), rows)
    found["MicroPython"] = exported.micropython_outputs(rig, module, rows[:100], "-X", "heapsize=20M")
    print(f"{name}: {len(rows):,} readings; load_policy's closed-loop cost is {cost:.4g}")
    for key, got in found.items():
        gaps = (np.abs(got - wanted[: len(got)]) / [np.ptp(rig.ends(it)) for it in rig.actuators]).max(axis=1)
        loop = (
            f"; cost {exported.closed_loop_cost(rig, compiled[key], TRIALS) / cost - 1:+.2%}" if key in compiled else ""
        )
        print(f"  {key:12} {(gaps > 1e-4).sum()} of {len(got)} outputs differ by over 0.01% of the range{loop}")
    for key, needs in result["needs"].items():
        print(
            f"  {key:7} estimated {needs['flash']:,} bytes of flash, {needs['ram']:,} of RAM, "
            f"{needs['usual_seconds'] * 1e3:.3g} ms a step and at most {needs['seconds'] * 1e3:.3g}"
        )
        if key in ("uno", "r4"):
            board = OnUno(rig, header) if key == "uno" else OnArm(rig, header, "cortex-m4", counting=True)
            exported.outputs(rig, board, rows[: 30 if key == "uno" else 4])
            usual, longest = np.quantile(board.cycles, [0.5, 1]) * 1e3 / TARGETS[key].hertz
            note = "" if key == "uno" else ", at a cycle for each instruction"
            print(f"          emulated  {board.flash:,}, {board.ram:,}, {usual:.3g} and {longest:.3g}{note}")


def fitted(run, board):
    result = qloop.export(run, header := run / "fitted.h", board=board, max_loss=100)
    policy, needs = qloop.load_policy(run), result["needs"][board]
    print(f"  for {needs['board']}: {describe_fit(result['table'])}\n  {describe_needs(needs)}")
    each = policy, exported.CPolicy(policy.rig, header, "-DQLOOP_SINGLE=1")
    print(
        "  cost {:.4g} under load_policy, and {:.4g} in 32 bits".format(
            *(exported.closed_loop_cost(policy.rig, it, 10) for it in each)
        )
    )


def alone(run, target, minutes):
    rig = qloop.load_rig("heater", exported.SHIELD_PINS | {"setpoints.target.value": target})
    elf = compile_sketch(main := qloop.write_sketch(rig, run / "alone", policy=run)["main"])
    uno, shield, temperatures, log = Uno(elf), Shield(Heater(resolution=0)), [], b""  # the ADC makes the steps
    for _ in range(minutes * 60 * 4):
        shield(uno, 0.25)
        log += uno.run(0.25)
        temperatures.append(shield.plant.temperatures[2])
    errors = np.array(temperatures) - target
    settled = errors[len(errors) // 2 :]
    ticks = np.array([int(line.split(b",")[0]) for line in log.splitlines()[1:-1]])
    print("Alone on an emulated Uno: {:,} bytes of flash of 32,256, and {:,} of RAM of 2,048".format(*footprint(elf)))
    print(f"  from cold to {target} °C: overshoot {errors.max():.2f} °C; watchdog resets {uno.resets}")
    print(f"  last {minutes / 2:g} min: mean error {np.abs(settled).mean():.2f} °C, worst {np.abs(settled).max():.2f}")
    print(f"  ticks {np.diff(ticks).min()} to {np.diff(ticks).max()} ms apart, {np.diff(ticks).mean():.2f} on average")
    return main


def faults(run, main):
    policy, board = qloop.load_policy(run), SketchOnUno(main, 2.5)
    print("A probe that fails: the hottest that the heater gets (its limit is 70 °C), and the periods until it is off")
    with exported.MicroPolicy(run / "policy.py") as micro:
        every = {"load_policy": policy, "C": exported.CPolicy(policy.rig, run / "policy.h"), "MicroPython": micro}
        for name, each in (every | {"Uno": board}).items():
            results = {it: each.reset() or exported.meet_fault(each, it) for it in exported.PROBE_FAULTS}
            print(f"  {name:12}", "; ".join(f"{it} {hot:.1f}, {t}" for it, (hot, t) in results.items()), flush=True)
    print(f"  the Uno's stack left {board.unused_ram} bytes of RAM untouched")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--readings", type=int, default=500)
    parser.add_argument("--minutes", type=int, default=12, help="of the emulated Uno's time")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases:
            (rig, overrides, steps), run = CASES[name], Path(folder, name)
            qloop.run(qloop.load_rig(rig, overrides), run, steps=steps, seed=options.seed, sim=True)
            agreement(name, run, options.readings)
            if name == "cartpole":
                fitted(run, "esp32")
            if name == "twin":
                faults(run, alone(run, 45, options.minutes))


if __name__ == "__main__":
    main()
