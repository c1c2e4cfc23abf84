"""How soon the heaters of an emulated stock TCLab go off after a signal to `qloop run tclab`, and what that costs.

The peer is a script on the `tclab` package, in its `with` block. POSIX only; run it from a checkout.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from qloop.controller.rig.load import load_rig
from qloop.drivers.connect import connect

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.contract import eventually
from support.standins import StockTCLab

WATCH = 4.0  # seconds
PEER = """
import sys, time, tclab
tclab.tclab.find_arduino = lambda port: (sys.argv[1], "Arduino Uno")
with tclab.TCLab() as lab:
    lab.Q1(100)
    time.sleep(1000)
"""


def time_to_off(arguments: list[str], number: signal.Signals) -> str:
    with tempfile.TemporaryDirectory() as folder, StockTCLab(Path(folder, "port")) as lab:
        quiet = subprocess.DEVNULL
        with subprocess.Popen([sys.executable, *arguments, lab.port], cwd=folder, stdout=quiet, stderr=quiet) as run:
            try:
                assert eventually(lambda: lab.outputs["Q1"] > 0, 120), "the heater never came on"
                os.kill(run.pid, number)
                started = time.monotonic()
                off = eventually(lambda: not any(lab.outputs.values()), WATCH)
                return f"{time.monotonic() - started:.2f} s" if off else f"on after {WATCH:g} s"
            finally:
                run.kill()


def cost(guardian: bool, steps: int) -> str:
    with tempfile.TemporaryDirectory() as folder, StockTCLab(Path(folder, "port")) as lab:
        spec = load_rig("tclab", {"device.port": lab.port, "device.guardian": guardian}).spec
        started, times = time.perf_counter(), []
        with connect(spec) as device:
            text = f"connects in {time.perf_counter() - started:.2f} s"
            for _ in range(steps):
                started = time.perf_counter()
                device.observe()
                device.act({"Q1": 25.0})
                times.append(time.perf_counter() - started)
            for child in psutil.Process().children():
                text += f", takes {child.memory_info().rss / 1e6:.0f} MB"
        return f"{text}, median step {statistics.median(times) * 1e3:.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    print(f"{'heaters off':<12}{'qloop':<16}tclab package")
    for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGHUP) * options.repeats:
        ours = time_to_off(["-m", "qloop", "run", "tclab", "--port"], number)
        print(f"{number.name:<12}{ours:<16}{time_to_off(['-c', PEER], number)}")
    print("with a guardian:", cost(True, options.steps))
    print("without:        ", cost(False, options.steps))


if __name__ == "__main__":
    main()
