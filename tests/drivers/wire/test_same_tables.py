"""A stepped board is the simulator, to the last bit, whatever happens to the bytes in between."""

import numpy as np
import pytest
from support.contract import eventually
from support.wire import odometer

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device
from qloop.controller.runtime.run import run
from qloop.controller.store.reader import RunReader

PLANT = """
class Walk:
    def reset(self, rng):
        self.rng, self.x = rng, rng.normal()

    def step(self, outputs, dt):
        self.x += outputs["push"] * dt + 0.1 * self.rng.normal()

    def read(self):
        return {"x": self.x + 0.01 * self.rng.normal()}
"""
RIG = """
period = 0.3333333333
cost = "abs(x)"
sim.plant = "walk.py:Walk"
sensors.x = { range = [-4, 4], limit = { max = 3.5 } }
actuators.push = { levels = [-0.123456789, 0, 1e-7, 0.7], safe = 0 }
episode = { steps = 30, done = "x < -1" }
"""


def stored(folder):
    with RunReader(folder) as reader:
        return reader.arrays("learner") | reader.arrays("policy") | {"log": reader.log().data}


@pytest.mark.parametrize("faults", [{}, {"damage": 0.002, "drop": 0.002}], ids=["clean", "damaged"])
@pytest.mark.parametrize("name", ["heater", "tank", "pendulum", "walk.toml"])
def test_identical_tables(tmp_path, monkeypatch, name, faults):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk.py").write_text(PLANT)
    (tmp_path / "walk.toml").write_text(RIG)
    rig = load_rig(name, {"learning.method": "online"})
    run(rig, "sim", steps=450, sim=True, seed=5)
    with virtual_board(rig, stepped=True, seed=5, faults=faults) as board:
        device = open_device(rig, port=board.port)
        assert run(rig, "wire", steps=450, device=device, seed=5)["simulated"]
    assert device.link.retries > 20 or not faults
    assert len(stored("sim")) > 1
    np.testing.assert_equal(stored("wire"), stored("sim"))


def test_a_pause_of_the_host_makes_a_stepped_board_safe_and_loses_nothing():
    rig = odometer(device__expiry=0.5)
    with virtual_board(rig, stepped=True) as board, open_device(rig, port=board.port) as device:
        device.act({"speed": 2})
        assert eventually(lambda: board.outputs == {"speed": 0})
        device.clock.sleep_until(5)
        assert device.observe() == {"distance": 10, "clock": 5}


def test_the_wait_before_a_retry_follows_the_link():
    rig = odometer()
    with virtual_board(rig, stepped=True) as board, open_device(rig, port=board.port) as device:
        for _ in range(50):
            device.observe()
        board.faults.latency = 0.02
        for _ in range(5):
            device.observe()
        assert device.link._kinds[b"R"].wait > 0.02
