"""How long a log in long form takes to read, and in how much memory: python benchmarks/logs.py [YEARS ...]

A year has a reading every minute, and a heater that switches every quarter of an hour, as Home Assistant exports them.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

MINUTES = 525_600


def write(path: Path, years: int) -> None:
    with path.open("w") as file:
        file.write("entity_id,state,last_changed\n")
        for entity, every in (("sensor.room", 1), ("switch.heater", 15)):
            for start in range(0, years * MINUTES, MINUTES // 12):
                minutes = np.arange(start, start + MINUTES // 12, every)
                states = (
                    (20 + np.sin(minutes / 5)).round(2) if every == 1 else np.where(minutes // every % 2, "on", "off")
                )
                stamps = np.datetime64("2030-01-01T00:00:00.000") + minutes.astype("timedelta64[m]")
                file.writelines(f"{entity},{a},{b}Z\n" for a, b in zip(states, stamps.astype(str), strict=True))


def read(path: Path) -> tuple[int, float, float]:
    """The steps, the seconds of CPU and the most megabytes, imports included."""
    import qloop
    from qloop.controller.sources.headings import Reading
    from qloop.controller.sources.learn import read_source

    rig, how = qloop.load_rig("heater", {"period": 60}), Reading({"T1": "sensor.room", "Q1": "switch.heater"})
    log, _ = read_source(rig, path, how, False, print)
    most = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return len(log.transitions), time.process_time(), most


def main() -> None:
    print("| Years | File | Steps | CPU | Memory |\n|---|---|---|---|---|")
    for years in map(int, sys.argv[1:] or (1, 10)):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            write(path := Path(folder, "history.csv"), years)
            steps, seconds, most = pool.submit(read, path).result()
            print(f"| {years} | {path.stat().st_size / 1e6:.0f} MB | {steps:,} | {seconds:.1f} s | {most:.0f} MB |")


if __name__ == "__main__":
    main()
