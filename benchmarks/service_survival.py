"""Kill a service at random moments, and unplug its board, at 100 Hz over a pty.

In full: python benchmarks/service_survival.py --kills 200 --unplugs 100
"""

import argparse
import contextlib
import random
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

from served import FAST, HEATER, first_line, get, qloop, until

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.store.reader import RunReader

PERIOD = 0.01


def kills(serve: list[object], run: Path, count: int, chance: random.Random) -> None:
    """One in four lands while it starts. Each restart takes the port that the last one had."""
    losses, starting, kept, start, address = [], 0, 0, 1.0, "127.0.0.1:0"
    for kill in range(count):
        with qloop(*serve, "--out", run, "--http", address) as service:
            began = time.monotonic()
            if kill and chance.random() < 0.25:
                time.sleep(chance.uniform(0.3, 1.0) * start)
                taken, starting = None, starting + 1
            else:
                url = first_line(service)
                start, address = time.monotonic() - began, url.removeprefix("http://")
                until(url, lambda it: it["healthy"])
                time.sleep(chance.uniform(0, 3.0))
                asked = time.monotonic() - 0.1  # a status may be this old
                taken = get(url)["steps"] + (time.monotonic() - asked) / PERIOD  # no more can have been taken
            service.kill()
            service.wait()
        with RunReader(run) as reader:
            assert len(reader.log().transitions) == reader.steps
            if taken is None:
                assert reader.steps >= kept
            else:
                losses.append(max(0.0, taken - reader.steps) * PERIOD)
            kept = reader.steps
        load_policy(run)
    with contextlib.closing(sqlite3.connect(run / "run.sqlite")) as db:
        (verdict,) = db.execute("PRAGMA integrity_check").fetchone()
    print(f"{count} kills, {starting} of them while starting: the run opened after each; integrity check {verdict}")
    print(f"  transitions lost, at most: median {statistics.median(losses):.2f} s, worst {max(losses):.2f} s")


def unplugs(serve: list[object], run: Path, count: int, chance: random.Random, board) -> None:
    delays = []
    with qloop(*serve, "--out", run, "--http", "127.0.0.1:0") as service:
        url = first_line(service)
        status = until(url, lambda it: it["steps"])
        for _ in range(count):
            time.sleep(chance.uniform(0, 0.1))
            board.unplug(away := chance.uniform(0.05, 0.6))
            back = time.monotonic() + away
            status = until(url, lambda it, old=status: it["link"]["reconnects"] > old["link"]["reconnects"])
            status = until(url, lambda it, old=status: it["healthy"] and it["steps"] > old["steps"])
            delays.append(time.monotonic() - back)
    print(f"{count} unplugs: each recovered by itself")
    print(
        f"  from the board's return to new steps: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--unplugs", type=int, default=20)
    parser.add_argument("--method", default="auto")
    options, chance = parser.parse_args(), random.Random(0)
    rig = load_rig("heater", {"period": PERIOD})
    with tempfile.TemporaryDirectory() as folder, virtual_board(rig, link=Path(folder, "port")) as board:
        serve = ["serve", *HEATER, *FAST, "--port", board.port, "--set", f"learning.method={options.method}"]
        if options.unplugs:
            unplugs(serve, Path(folder, "unplugged"), options.unplugs, chance, board)
        if options.kills:
            kills(serve, Path(folder, "killed"), options.kills, chance)


if __name__ == "__main__":
    main()
