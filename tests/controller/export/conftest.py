import functools

import pytest

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run

RUNS = {
    "online": ("heater", {"learning.method": "online"}, 10_000),
    "replay": ("heater", {"learning.method": "replay"}, 10_000),
    "process": ("heater", {}, 360),
    "local": ("pendulum", {}, 400),
}


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """The folder of a run by one of the methods, learned when it is first asked for. Tests only read it."""

    @functools.cache
    def folder(method):
        name, overrides, steps = RUNS[method]
        out = tmp_path_factory.mktemp(method) / "run"
        run(load_rig(name, overrides), out, steps=steps, sim=True)
        return out

    return folder
