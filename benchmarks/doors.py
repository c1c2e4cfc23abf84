"""Every command, public call and HTTP route, on a usual input and on one ten times the size.

Commands are timed as processes, start included, with their peak memory. POSIX only.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import served

import qloop
from qloop.drivers.connect import connect

RUNS = {  # the rig, the method and the usual number of steps
    "online": ("tank", "online", 50_000),
    "replay": ("gym:Taxi-v4", "replay", 10_000),
    "twin": ("tank", "twin", 720),
    "local": ("pendulum", "twin", 600),
}


def command(*arguments):
    """Seconds and megabytes of one command."""
    began = time.perf_counter()
    with tempfile.TemporaryFile("w+") as said:
        process, peak = psutil.Popen([sys.executable, "-m", "qloop", *map(str, arguments)], stdout=said, stderr=said), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.005)
        if process.returncode:
            said.seek(0)
            sys.exit(f"qloop {arguments} failed: {said.read()}")
    return f"{time.perf_counter() - began:6.2f} s {peak / 1e6:4.0f} MB"


def call(function, repeats=3):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - began)
    return f"{1e3 * statistics.median(seconds):9.2f} ms   "


def row(name, measure):
    print(f"{name:<34}", *(measure(size) for size in (1, 10)), sep="   ", flush=True)


def runs(name):
    rig, method, steps = RUNS[name]
    chosen = "--set", f"learning.method={method}"
    command("run", rig, "--sim", "--steps", 200, "--out", f"warm-{name}", *chosen)
    row(
        f"run {name}, {steps:,} steps",
        lambda k: command("run", rig, "--sim", "--steps", k * steps, "--out", f"{name}{k}", *chosen),
    )
    row("  resume for a step", lambda k: command("run", rig, "--sim", "--steps", 1, "--out", f"{name}{k}", *chosen))
    for verb in ("status", "evaluate", "report"):
        row(f"  {verb}", lambda k, verb=verb: command(verb, f"{name}{k}"))
    for kind in ("c", "python", "json", "npz", "csv"):
        row(
            f"  export {kind}",
            lambda k, kind=kind: command("export", f"{name}{k}", "--format", kind, "-o", f"{name}{k}.{kind}"),
        )
    row("  learn from the run", lambda k: command("learn", rig, f"{name}{k}", "--out", f"again-{name}{k}", *chosen))
    if not rig.startswith("gym:"):
        row(
            "  learn from its CSV",
            lambda k: command("learn", rig, f"{name}{k}.csv", "--out", f"csv-{name}{k}", *chosen),
        )
    row("  qloop.status", lambda k: call(lambda: qloop.status(f"{name}{k}")))
    row("  qloop.load_policy", lambda k: call(lambda: qloop.load_policy(f"{name}{k}")))


def tables():
    rng = np.random.default_rng(0)
    for k in (1, 10):
        states = 100 * k
        np.savez(f"mdp{k}.npz", P=rng.dirichlet(np.full(states, 0.1), (4, states)), R=rng.random((states, 4)))
    for method in ("value-iteration", "policy-iteration", "q-learning"):
        command("solve", "mdp1.npz", "--method", method)
        row(f"solve {method}, 100 states", lambda k, method=method: command("solve", f"mdp{k}.npz", "--method", method))


def others():
    row("--help", lambda k: command("--help"))
    row("init", lambda k: command("init", f"rig{k}"))
    row("ports", lambda k: command("ports"))
    row("sketch", lambda k: command("sketch", "tclab-shield", "-o", f"sketch{k}"))
    row("sweep, 2 seeds", lambda k: command("sweep", "tank", "--seeds", 2 * k, "--steps", 360, "--out", f"sweep{k}"))
    with served.qloop("board", "tank", "--stepped") as board:
        port = served.first_line(board)
        row("check", lambda k: command("check", "tank", "--port", port))
        row(
            "run by serial, 720 steps",
            lambda k: command("run", "tank", "--port", port, "--steps", 720 * k, "--out", f"wire{k}"),
        )


def drivers():
    """A step through each of the other drivers and its guardian, against an emulated device."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.foreign import FAR_ENDS, rig_for

    for kind, stand_in in FAR_ENDS.items():
        with stand_in(Path(kind).absolute()) as emulated:
            rig = rig_for(kind, emulated.port, {"device.guardian": True})
            with connect(rig.spec) as device:
                step = lambda device=device, rig=rig: (device.act(rig.spec.safe), device.observe())  # noqa: E731
                row(f"a step by {kind}", lambda k, step=step: call(step, 20 * k))


def routes():
    with contextlib.ExitStack() as stack:
        urls = {}
        for k in (1, 10):
            command("run", *served.HEATER, "--steps", 720 * k, "--out", f"served{k}")
            service = stack.enter_context(
                served.qloop("serve", *served.HEATER, "--out", f"served{k}", "--http", "127.0.0.1:0")
            )
            urls[k] = served.first_line(service)
            served.until(urls[k], lambda status: status["state"] == "running")
        for path in ("/", "/healthz", "/metrics", "/api/status", "/api/rig"):
            row(f"GET {path}", lambda k, path=path: call(lambda: urllib.request.urlopen(urls[k] + path).read(), 20))
        clients = {k: qloop.ServiceClient(f"served{k}") for k in urls}
        row("POST /api/setpoints", lambda k: call(lambda: clients[k].setpoints({"target": 44})))
        row("ctl", lambda k: command("ctl", f"served{k}"))


def main():
    parts = {name: (lambda name=name: runs(name)) for name in RUNS} | {
        it.__name__: it for it in (tables, others, drivers, routes)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    chosen = parser.parse_args().parts or parts
    print(f"{'':<34}   {'usual':^16}   {'ten times':^16}")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
        for name in chosen:
            parts[name]()


if __name__ == "__main__":
    main()
