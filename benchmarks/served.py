"""What the service's benchmarks share: `qloop serve` and `qloop board` as the processes that users would start."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from typing import Any

from qloop.sim.plants.heater import Heater

HEATER = ["heater", "--set", "setpoints.target.value=45"]
FAST = ["--set", "period=0.01"]


class QuickHeater(Heater):
    """Five seconds pass in each 10 ms, so that the planner has twins to fit and tables to deliver."""

    def step(self, outputs, dt):
        super().step(outputs, dt * 500)


@contextlib.contextmanager
def qloop(*arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", "qloop", *map(str, arguments)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            yield process
        except BaseException:
            log.seek(0)
            print(*log.readlines()[-20:], sep="", file=sys.stderr)
            raise
        finally:
            process.terminate()


def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    if not (line := process.stdout.readline().strip()):
        raise SystemExit(f"{process.args} ended with status {process.wait()}")
    return line


def get(url: str, path: str = "/api/status") -> dict[str, Any]:
    with contextlib.closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET", path)
        return json.load(connection.getresponse())


def until(url: str, holds: Callable[[dict[str, Any]], object], every: float = 0.02) -> dict[str, Any]:
    deadline = time.monotonic() + 120
    while not holds(status := get(url)):
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting: {status}")
        time.sleep(every)
    return status
