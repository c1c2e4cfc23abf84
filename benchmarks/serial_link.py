"""Steps per second through each driver, and a serial exchange beside a bare pty echo to the same responder."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tty
from contextlib import contextmanager
from pathlib import Path

import serial

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device
from qloop.controller.runtime.run import run
from qloop.drivers.firmware.qloop_board.codec import encode


@contextmanager
def board(*options):
    command = [sys.executable, "-m", "qloop", "board", "heater", "--stepped", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def timed(exchange, count):
    times = []
    for index in range(count):
        start = time.perf_counter()
        exchange(index)
        times.append(time.perf_counter() - start)
    return times


def exchanges(rig, port, count):
    """Seconds for each reading of the board, three ways. The bare ways send ready-made lines and check nothing."""
    hello, requests = encode(b"H", 255, b" 1000 1"), [encode(b"R", sequence) for sequence in range(256)]
    with open_device(rig, port=port) as device:
        yield "qloop, observe()", timed(lambda _: device.observe(), count)
    with serial.Serial(port, timeout=5) as line:
        line.write(hello)
        while not line.readline().startswith(b"h"):
            pass
        yield "pyserial, write and readline", timed(lambda i: (line.write(requests[i & 255]), line.readline()), count)
    bare = os.open(port, os.O_RDWR | os.O_NOCTTY)
    tty.setraw(bare)
    os.write(bare, hello)
    os.read(bare, 64)
    yield "bare os.write and os.read", timed(lambda i: (os.write(bare, requests[i & 255]), os.read(bare, 64)), count)
    os.close(bare)


def rate(rig, steps, **where):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run(rig, Path(folder, "run"), steps=steps, **where)
        return steps / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=10, help="of 1,000 exchanges each way, taken in turn")
    options = parser.parse_args()
    rig = load_rig("heater", {"learning.method": "online"})
    rate(rig, 100, sim=True)
    print("Steps per second, learning online and recording")
    print(f"  {'simulator':<58}{rate(rig, options.steps, sim=True):>9,.0f}")
    for label, switches in (
        ("stepped board on a pty", ()),
        ("stepped board on a socket", ("--tcp", "0")),
        ("pty, 1 byte in 500 damaged or dropped each way", ("--fault", "damage=0.001", "--fault", "drop=0.001")),
    ):
        with board(*switches) as port:
            print(f"  {label:<58}{rate(rig, options.steps, port=port):>9,.0f}")
    times = {}
    with board() as port:
        for _ in range(options.rounds):
            for label, seconds in exchanges(rig, port, 1000):
                times.setdefault(label, []).extend(seconds)
    print("One exchange with the stepped board, median")
    medians = {label: statistics.median(seconds) for label, seconds in times.items()}
    for label, median in medians.items():
        print(f"  {label:<32}{median * 1e6:>7.1f} µs {median / medians['bare os.write and os.read']:>6.2f} × bare")


if __name__ == "__main__":
    main()
