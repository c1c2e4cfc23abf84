"""How much faster `qloop sweep` is with more processes than with one, process start included."""

import argparse
import json
import subprocess
import sys
import tempfile
import time


def timed(jobs: int, seeds: int, steps: int) -> tuple[float, object]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "qloop", "sweep", "heater", "--out", folder, "--json"]
        command += ["--set=learning.method=online", "--vary=learning.discount=0.9,0.97"]
        command += [f"--jobs={jobs}", f"--seeds={seeds}", f"--steps={steps}"]
        start = time.perf_counter()
        done = subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start, json.loads(done.stdout)["ranking"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--steps", type=int, default=60_000)
    options = parser.parse_args()
    (alone, first), (together, second) = (timed(jobs, options.seeds, options.steps) for jobs in (1, options.jobs))
    print(f"{2 * options.seeds} trials of {options.steps:,} steps")
    print(f"1 process: {alone:.1f} s; {options.jobs}: {together:.1f} s; {alone / together:.2f} times faster")
    print(f"identical results: {first == second}")


if __name__ == "__main__":
    main()
