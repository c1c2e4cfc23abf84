"""What a schedule costs: reading its file, a tick of the loop, and a look ahead, for short and long ones."""

import tempfile
import time
from pathlib import Path

import numpy as np

from qloop.controller.policy.agent import Constant
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.schedule import MAX_POINTS
from qloop.controller.runtime.devices import open_device
from qloop.controller.runtime.session import Session

CALLS = 20_000


def measure(points: int, folder: Path) -> str:
    (file := folder / f"{points}.csv").write_text("".join(f"{15 * i}min,{30 + i % 7}\n" for i in range(points)))
    setpoint = {"schedule": str(file), "ramp": True} if points else {"value": 30}
    began = time.process_time()
    rig = load_rig("heater", {"learning.method": "online", "setpoints.target": setpoint})
    loaded = time.process_time() - began
    with Session(rig, tempfile.mkdtemp(dir=folder)) as session, open_device(rig, sim=True) as device:
        loop, periods = session.attach(device), np.arange(30) ** 2
        began = time.process_time()
        session.control(loop, CALLS, agent=Constant((0.0,)))
        ticked = time.process_time()
        for _ in range(CALLS):
            loop.setpoints.ahead(periods)
        tick, ahead = (1e6 * it / CALLS for it in (ticked - began, time.process_time() - ticked))
    return f"{points:>6,} points: load {1e3 * loaded:6.1f} ms, tick {tick:5.1f} µs, 30 periods ahead {ahead:4.1f} µs"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        measure(2, Path(name))  # imports and compiles
        for count in (0, 10, MAX_POINTS):
            print(measure(count, Path(name)))
