"""The generated sketch on an emulated Uno at 115200 baud: its size, a whole step, and the wait to connect."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device
from qloop.sim.plants.heater import Heater

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.uno import Shield, Uno, UnoOnPty, compile_sketch, footprint


def main():
    rig = load_rig("tclab-shield")
    with tempfile.TemporaryDirectory() as folder:
        elf = compile_sketch(write_sketch(rig, Path(folder, "shield"))["main"])
        print("Two sensors and two actuators: {:,} bytes of flash, {} bytes of RAM".format(*footprint(elf)))
        uno = Uno(elf)
    uno.run(0.005)
    start, steps = uno.time, []
    with (
        UnoOnPty(uno, Shield(Heater(), speed=100), lockstep=True) as board,
        open_device(rig, port=board.port) as device,
    ):
        print(f"Handshake and names: {(uno.time - start) * 1e3:.1f} ms of emulated time")
        device.link.shortest_wait = 0.25  # a slow emulator is not a lost line
        for step in range(300):
            start = uno.time
            device.act({"Q1": (100, 50, 0)[step % 3], "Q2": (100, 50)[step % 2]})
            device.observe()
            steps.append((uno.time - start) * 1e3)
    print(f"Set two outputs, read two sensors: median {statistics.median(steps):.2f} ms, longest {max(steps):.2f} ms")
    for deaf in (0.0, 0.5, 2.0):
        with virtual_board(rig, faults={"deaf": deaf}) as board:
            start = time.perf_counter()
            with open_device(rig, port=board.port):
                print(f"Connecting to a virtual board that is deaf for {deaf} s: {time.perf_counter() - start:.3f} s")


if __name__ == "__main__":
    main()
