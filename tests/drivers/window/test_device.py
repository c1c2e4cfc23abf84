import subprocess
import sys
import time

import numpy as np
import pytest
from support.contract import eventually
from support.foreign import COIL, FAR_ENDS, PATIENT, RANGE, rig_for
from support.rigs import Scripted
from support.standins import RtuUnit, StockTCLab

from qloop.controller.runtime.run import run
from qloop.drivers.clock import RealClock
from qloop.drivers.connect import adopt, connect
from qloop.drivers.errors import Glitch
from qloop.drivers.window.device import WindowedDevice

long = pytest.mark.long
WORDS = {"actuators.Q1.command": None, "actuators.Q1.commands": {"0": "SET 0", "100": "SET 100"}}
NAMED = {"device.identify": "ID?", "device.identity": "Oven *"}


def rig_with(kind="tclab", port=None, keys=None, **actuator):
    return rig_for(kind, port, PATIENT | RANGE | {f"actuators.Q1.{k}": v for k, v in actuator.items()} | (keys or {}))


def hold(device, seconds):
    for _ in range(round(seconds / 0.1)):
        time.sleep(0.1)
        device.keep_alive()


class Relay(Scripted):
    """On a virtual clock. Each command takes the next of `delays` to act, or raises it."""

    def __init__(self, delays=()):
        super().__init__([30])
        self.delays, self.edges = list(delays), [(0.0, 0.0)]

    def act(self, outputs):
        if isinstance(delay := self.delays.pop(0) if self.delays else 0, Exception):
            self.edges.append((self.clock.now(), outputs["Q1"]))
            raise delay
        self.clock.sleep_until(self.clock.now() + delay)
        if outputs["Q1"] != self.edges[-1][1]:
            self.edges.append((self.clock.now(), outputs["Q1"]))

    def follow(self, device, until):
        while self.clock.now() < until:
            wait = device.tend() + 1e-6
            self.clock.sleep_until(min(until, self.clock.now() + wait))


def test_the_least_times_count_from_when_a_slow_device_has_switched():
    relay = Relay(np.random.default_rng(0).uniform(0, 0.4, 1000))
    device = WindowedDevice(relay, rig_with(window=2, min_on=1.5, min_off=3).spec)
    device.act({"Q1": 20.0})
    relay.follow(device, 600)
    lengths = np.diff([when for when, _ in relay.edges])
    assert lengths[0::2].min() >= 2.999 and lengths[1::2].min() >= 1.499
    assert lengths[1::2].sum() / 600 == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("error", [Glitch, OSError])
def test_an_edge_that_is_not_confirmed_ends_the_pulses_and_is_reported(error):
    relay = Relay([0, error("no reply")])
    device = WindowedDevice(relay, rig_with(window=2, min_on=1).spec)
    device.act({"Q1": 50.0})
    relay.follow(device, 10)
    assert [value for _, value in relay.edges] == [0, 100, 0] and not device.live
    with pytest.raises(error, match="no reply"):
        device.observe()
    assert device.observe() == {"T1": 30}


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("modbus", COIL | {"device.guardian": True}),
        ("text", WORDS | NAMED),
        pytest.param("tclab", {"device.guardian": True}, marks=long),
        pytest.param("stream", NAMED, marks=long),
        pytest.param("modbus", {}, marks=long),
    ],
)
def test_a_share_becomes_pulses(kind, keys, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port") as far:
        with connect(rig_with(kind, far.port, keys, window=0.5).spec) as device:
            device.act({"Q1": 30.0})
            for _ in range(6):
                hold(device, 0.5)
                device.observe()
        times, values = np.array(far.switched).T
    assert set(values) == {0, 100} and values[-1] == 0
    # Whole cycles, less the first, which begins wherever in a window the share was set.
    rises, falls = times[2::2], times[3::2]
    assert (falls - rises)[:-1].sum() / (rises[-1] - rises[0]) == pytest.approx(0.3, abs=0.08)


@pytest.fixture(params=[False, True], ids=["thread", "guardian"])
def held(request, tmp_path):
    """A lab and its device, set safe in a pulse that min_on holds."""
    with StockTCLab(tmp_path / "port") as lab:
        rig = rig_with("tclab", lab.port, {"device.guardian": request.param}, window=600, min_on=100)
        with connect(rig.spec) as device:
            device.act({"Q1": 50.0})
            assert eventually(lambda: lab.outputs["Q1"] == 100)
            device.act({"Q1": 0.0})
            hold(device, 0.2)
            assert lab.outputs["Q1"] == 100
            yield lab, device


def test_a_stalled_controller_leaves_no_pulse_on(held):
    lab, device = held
    assert eventually(lambda: lab.outputs["Q1"] == 0)
    with pytest.raises(Glitch, match="silent"):
        device.observe()


@pytest.mark.parametrize("how", ["halt", "reset", "close"])
def test_the_end_of_control_does_not_wait_for_min_on(held, how):
    lab, device = held
    getattr(device, how)()
    assert lab.outputs["Q1"] == 0


@long
def test_a_run_learns_through_a_relay_and_leaves_it_off(tmp_path):
    with RtuUnit(tmp_path / "port") as unit:
        keys = COIL | {"device.guardian": True, "period": 0.4, "sensors.T1.answer_within": "never"}
        rig = rig_with("modbus", unit.port, keys | {"sensors.T1.max_jump": 15}, window=0.4, min_on=0.1, min_off=0.1)
        assert run(rig, tmp_path / "run", steps=20)["steps"] == 20
        assert len(unit.switched) > 4 and unit.outputs["Q1"] == 0
        assert np.diff([when for when, _ in unit.switched])[:-1].min() > 0.099


def test_a_callers_own_object_gets_pulses():
    class Kettle:
        def act(self, outputs):
            acts.append(outputs["Q1"])

        def observe(self):
            return {"T1": 30}

    acts, device = [], Scripted([30], RealClock())
    for driver, seen in ((Kettle(), acts), (device, device.acts)):
        with adopt(driver, rig_with(window=0.2).spec) as adopted:
            adopted.act({"Q1": 50.0})
            hold(adopted, 0.6)
            assert set(seen) == {0, 100} and seen.count(100) >= 2


@long
def test_a_program_that_ends_without_closing_leaves_no_pulse_on(tmp_path):
    with StockTCLab(tmp_path / "port") as lab:
        keys = RANGE | {"actuators.Q1.window": 600, "device.guardian": False, "device.port": lab.port}
        code = "import qloop, time; from qloop.drivers.connect import connect\n"
        code += f"connect(qloop.load_rig('tclab', {keys}).spec).act({{'Q1': 50.0}}); time.sleep(0.5)"
        subprocess.run([sys.executable, "-c", code], check=True)
        assert [value for _, value in lab.switched] == [100, 0]
