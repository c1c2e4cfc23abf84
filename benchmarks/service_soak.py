"""Serve the simulator at full speed, and see that memory, time per step and restart time stay flat.

At the end of each stage a copy of the run is restarted, as after a kill. In full: --steps 10000000
"""

import argparse
import contextlib
import sqlite3
import tempfile
import time
from pathlib import Path

import psutil
from served import HEATER, first_line, get, qloop, until

SERVE = ["serve", *HEATER, "--sim", "--http", "127.0.0.1:0"]


def cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def restart(serve: list[str], run: Path, copy: Path) -> tuple[float, float]:
    """Seconds from the command to its first reading, by the clock and of the control process's CPU."""
    copy.mkdir()
    with (
        contextlib.closing(sqlite3.connect(run / "run.sqlite")) as source,
        contextlib.closing(sqlite3.connect(copy / "run.sqlite")) as target,
    ):
        source.backup(target)
    began = time.monotonic()
    with qloop(*serve, "--out", copy) as service:
        until(first_line(service), lambda it: it["readings"]["T1"] is not None)
        took = time.monotonic() - began, cpu(psutil.Process(service.pid))
    (copy / "run.sqlite").unlink()
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--stages", type=int, default=5)
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    serve = [*SERVE, "--set", f"learning.method={options.method}"]
    print("       steps  control MB  HTTP MB  CPU µs a step  restart s  (CPU s)  bytes a step")
    with tempfile.TemporaryDirectory() as folder, qloop(*serve, "--speed", "max", "--out", Path(folder, "run")) as it:
        url, control, run = first_line(it), psutil.Process(it.pid), Path(folder, "run")
        (web,) = (child for child in control.children() if "qloop.controller.service.web" in child.cmdline())
        steps, used = 0, cpu(control)
        for stage in range(1, options.stages + 1):
            while (status := get(url))["steps"] < options.steps * stage / options.stages:
                if not status["healthy"] and status["steps"]:
                    raise SystemExit(f"at step {status['steps']:,}: {status['problems']}")
                time.sleep(0.5)
            for chart in ("history", "charts/learning"):
                get(url, f"/api/{chart}")
            before, spent = steps, used
            steps, used = get(url)["steps"], cpu(control)
            memory = [process.memory_info().rss / 1e6 for process in (control, web)]
            size = (run / "run.sqlite").stat().st_size / steps
            control.suspend()  # so that the restart has the machine to itself
            try:
                seconds, cpu_seconds = restart(serve, run, Path(folder, f"copy{stage}"))
            finally:
                control.resume()
            print(
                f"{steps:12,}  {memory[0]:10.1f}  {memory[1]:7.1f}  {1e6 * (used - spent) / (steps - before):13.1f}  "
                f"{seconds:9.2f}  {cpu_seconds:7.2f}  {size:12.1f}",
                flush=True,
            )
        print("events:", get(url)["events"])


if __name__ == "__main__":
    main()
