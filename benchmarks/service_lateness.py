"""How late the service's ticks are at 100 Hz over a pty, while it plans and is polled, beside a bare sleep loop.

The service's figures are the upper edges of its histogram's buckets, so they err against it. Both loops skip a tick
that is over half a period late, and it counts as later than any other.
"""

import argparse
import contextlib
import math
import multiprocessing
import socket
import tempfile
import threading
import time
from http.client import HTTPConnection
from pathlib import Path

from served import FAST, HEATER, first_line, get, qloop, until

PERIOD = 0.01
PATHS = ["/api/status", "/metrics", "/api/status", "/healthz", "/api/history?last=4", "/api/charts/learning"]


def bare_loop(seconds: float) -> list[float]:
    late, start = [], time.monotonic()
    for tick in range(round(seconds / PERIOD)):
        time.sleep(max(0.0, start + tick * PERIOD - time.monotonic()))
        lateness = time.monotonic() - start - tick * PERIOD
        late.append(lateness if lateness <= PERIOD / 2 else math.inf)
    return sorted(late)


def poll(url: str, turn: int, every: float, done: threading.Event, answers: list[int]) -> None:
    with contextlib.closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        while not done.wait(every):
            turn += 1
            connection.request("GET", PATHS[turn % len(PATHS)])
            reply = connection.getresponse()
            reply.read()
            answers.append(reply.status)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--clients", type=int, default=20)
    parser.add_argument("--every", type=float, default=0.1, help="seconds between one client's requests")
    options, done, answers = parser.parse_args(), threading.Event(), []
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        pool = stack.enter_context(multiprocessing.get_context("spawn").Pool(1))
        plant = f"sim.plant={Path(__file__).resolve().with_name('served.py')}:QuickHeater"
        port = first_line(stack.enter_context(qloop("board", *HEATER, *FAST, "--set", plant)))
        serve = ["serve", *HEATER, *FAST, "--port", port, "--out", Path(folder, "run"), "--http", "127.0.0.1:0"]
        url = first_line(stack.enter_context(qloop(*serve)))
        deaf = stack.enter_context(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))))
        deaf.sendall(b"GET /static/plotly.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 100)
        until(url, lambda it: it["healthy"])
        for turn in range(options.clients):
            threading.Thread(target=poll, args=(url, turn, options.every, done, answers), daemon=True).start()
        before = until(url, lambda it: it["steps"] > 100)
        bare = pool.apply(bare_loop, (options.seconds,))
        after = get(url)
        done.set()
        time.sleep(1.0)
    counts = [b - a for a, b in zip(before["lateness"]["counts"], after["lateness"]["counts"], strict=True)]
    missed = max(0, round((after["uptime"] - before["uptime"]) / PERIOD) - counts[-1])
    edges = list(zip(after["lateness"]["bounds"], counts, strict=False))
    print(
        f"{counts[-1]:,} ticks by {after['method']}; {answers.count(200):,} of {len(answers):,} requests answered 200"
    )
    print("events:", after["events"])
    print(f"{after['state']};", *after["learner"]["notes"])
    print("ms late   service  bare loop")
    for share in (0.5, 0.9, 0.99):
        ours = next((edge for edge, count in edges if count >= share * (counts[-1] + missed)), math.inf)
        print(f"{share:7.0%}  {1000 * ours:8.2f}  {1000 * bare[int(share * len(bare))]:9.2f}")
    print(f" missed  {missed:8}  {bare.count(math.inf):9}")


if __name__ == "__main__":
    main()
