"""The waits that users and devices feel: reading to output, start to first step, and status on a long run."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import served

import qloop
from qloop.controller.runtime.devices import open_simulator

STAMP = """
import time
class Stamp:
    def reset(self, rng): pass
    def read(self): return {"T1": 21.0}
    def step(self, outputs, dt): print("stepped", time.time())
"""


def reading_to_output(name, method, steps, folder):
    """Median microseconds from `observe` returning to `act` being called, while learning."""
    rig = qloop.load_rig(name, {"learning.method": method})
    device, read, waits = open_simulator(rig), [], []
    observe, act = device.observe, device.act

    def timed_observe():
        readings = observe()
        read.append(time.perf_counter())
        return readings

    def timed_act(outputs):
        if read:
            waits.append(time.perf_counter() - read.pop())
        act(outputs)

    device.observe, device.act = timed_observe, timed_act
    qloop.run(rig, folder, steps=steps, device=device)
    return 1e6 * statistics.median(waits[steps // 2 :])


def pendulum_over_a_pty(folder):
    """A real-time board in another process, with the twin planning meanwhile."""
    with served.qloop("board", "pendulum") as board:
        result = qloop.run("pendulum", folder, port=served.first_line(board), steps=600)
    print(f"Pendulum at 20 Hz over a pty: {result['overruns']} of 600 ticks missed;", *result["learner"]["notes"])


def timed(*arguments, repeats=5):
    """Median seconds that a command takes, or until its plant first says "stepped"."""
    seconds = []
    for _ in range(repeats):
        began = time.time()
        said = subprocess.run([sys.executable, "-m", "qloop", *arguments], capture_output=True, text=True, check=True)
        _, stepped, rest = said.stderr.partition("stepped ")
        seconds.append((float(rest.split()[0]) if stepped else time.time()) - began)
    return statistics.median(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000, help="of the long run; in full, 10000000")
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, method in (("heater", "online"), ("heater", "replay"), ("heater", "twin"), ("pendulum", "twin")):
            print(
                f"Reading to output, {name} by {method}: {reading_to_output(name, method, 1000, name + method):.1f} µs"
            )
        pendulum_over_a_pty("wired")
        print(f"qloop --help: {timed('--help'):.2f} s")
        Path("stamp.py").write_text(STAMP)
        for method in ("online", "replay", "twin"):
            keys = f"--set=sim.plant={folder}/stamp.py:Stamp", f"--set=learning.method={method}"
            print(
                f"First step by {method}: {timed('run', 'heater', '--sim', '--steps=1', '--out', method, *keys):.2f} s"
            )
        qloop.run(qloop.load_rig("gym:FrozenLake-v1", {"learning.method": "online"}), "long", steps=steps, sim=True)
        print(f"qloop status on {steps:,} steps: {timed('status', 'long'):.2f} s")


if __name__ == "__main__":
    main()
