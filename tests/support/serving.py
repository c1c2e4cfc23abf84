"""Services for tests: a supervisor or a whole service on a thread, or `qloop serve` itself."""

import contextlib
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
from support.rigs import heater

from qloop.controller.runtime.session import Session
from qloop.controller.service.connection import Connection
from qloop.controller.service.serve import Service
from qloop.controller.service.supervisor import Supervisor

SETTINGS = ("heater", "--set", "setpoints.target.value=45", "--set", "learning.method=online")


def served_heater(**overrides):
    return heater(**{"setpoints__target__value": 45.0} | overrides)


def until(condition, within=60, every=0.01):
    """The first true result. The wait is long so that a loaded machine does not matter."""
    deadline = time.monotonic() + within
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
    return result


def more_steps(supervisor, count=3):
    goal = supervisor.steps + count
    until(lambda: supervisor.steps >= goal)


@contextlib.contextmanager
def running(it):
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(it.run)
        try:
            yield it
        finally:
            it.stop()
            ended.result()


@contextlib.contextmanager
def supervised(rig, run, port=None, speed=None):
    """A service with no HTTP side."""
    with Session(rig, run) as session, running(Supervisor(session, Connection(rig, False, port, speed, print))) as it:
        yield it


@contextlib.contextmanager
def serving(rig, run, **options):
    """A healthy service. Its `http` has no token, `signed` holds the header with it, and `logged` is its log."""
    logged = []
    with (
        Service(rig, run, **{"http": "127.0.0.1:0", "log": logged.append} | options) as service,
        running(service),
        httpx.Client(base_url=service.url, trust_env=False, timeout=60) as service.http,
    ):
        service.signed, service.logged = {"Authorization": f"Bearer {service.token}"}, logged
        until(lambda: service.status()["healthy"])
        yield service


@contextlib.contextmanager
def serve_command(run, *arguments, address="127.0.0.1:0", **options):
    """The process, once it listens. Its `http` is a client."""
    command = [sys.executable, "-m", "qloop", "serve", *map(str, arguments), "--out", run, "--http", address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as process.http:
                yield process
        finally:
            process.kill()


@contextlib.contextmanager
def files_limited_to(size):
    """This process can write to no file beyond so many bytes, as if the disk were full."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
