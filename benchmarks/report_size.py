"""The time and size of `qloop report` on a long run, process start included."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rig", default="heater")
    parser.add_argument("--method", default="online")
    parser.add_argument("--steps", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run(load_rig(options.rig, {"learning.method": options.method}), folder, steps=options.steps, sim=True)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "qloop", "report", folder], check=True, capture_output=True)
        seconds, size = time.perf_counter() - start, Path(folder, "report.html").stat().st_size
    print(f"{options.steps:,} steps of {options.rig} by {options.method}: {seconds:.2f} s, {size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
