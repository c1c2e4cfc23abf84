import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from support.contract import eventually
from support.foreign import FAR_ENDS, rig_for
from support.standins import ModbusServer, StockTCLab

from qloop.controller.store.reader import RunReader
from qloop.drivers.connect import connect
from qloop.drivers.errors import DeviceError, Glitch

long = pytest.mark.long
GUARDED = {"device.guardian": True, "device.timeout": 1.0}

# A controller that holds the heater on, and says what it is told when it wakes.
HOLDER = """
import pickle, sys, time
from qloop.drivers.connect import connect
from qloop.drivers.errors import Glitch
device = connect(pickle.loads(bytes.fromhex(sys.argv[1])))
device.act({"Q1": 100.0})
print("on", flush=True)
try:
    while True:
        time.sleep(0.05)
        device.observe()
        device.act({"Q1": 100.0})
except Glitch as glitch:
    print(glitch, flush=True)
    device.close()
"""

HANGING = """
import pathlib, signal, time

class Oven:
    def __init__(self, file, how):
        self.file, self.how, self.on = pathlib.Path(file), how, False
    def act(self, outputs):
        print("act", outputs)
        self.on = outputs["Q1"] > 0
        self.file.write_text(str(outputs["Q1"]))
    def observe(self):
        if self.on and self.how == "deaf":
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        if self.on and self.how == "crash":
            signal.raise_signal(signal.SIGKILL)
        if self.on and self.how != "well":
            time.sleep(1000)
        return {"T1": 21}
"""


@contextlib.contextmanager
def started(*arguments, **options):
    """A Python process in a group of its own. Neither the group nor its guardian outlives the block."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, start_new_session=True, **options
    )
    with process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # a child that was stopped would never notice its parent go


@contextlib.contextmanager
def holding(rig):
    with started("-c", HOLDER, pickle.dumps(rig.spec).hex()) as controller:
        while (line := controller.stdout.readline()) != "on\n":
            assert line
        yield controller, guardian_of(controller)


def guardian_of(process):
    (guardian,) = (
        it for it in psutil.Process(process.pid).children() if "qloop.drivers.guardian.process" in it.cmdline()
    )
    return guardian


def gone(process):
    def ended():
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(ended)


@pytest.fixture
def lab(tmp_path):
    with StockTCLab(tmp_path / "port") as lab:
        yield lab


@pytest.fixture
def oven(tmp_path):
    """Makes a rig for a user's driver, and a function that gives its output."""
    (tmp_path / "oven.py").write_text(HANGING)
    file = tmp_path / "output"

    def make(how, timeout=None):
        keys = {"device.driver": f"{tmp_path}/oven.py:Oven", "device.params": {"file": str(file), "how": how}}
        return rig_for("tclab", None, GUARDED | keys | {"device.timeout": timeout}), lambda: file.read_text()

    return make


@long
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP", "SIGHUP", "SIGINT", "SIGTERM"])
def test_a_signal_to_a_default_run_and_its_whole_group(name, lab, tmp_path):
    """benchmarks/guardian.py times this."""
    with started("-m", "qloop", "run", "tclab", "--port", lab.port, "--set", "period=0.2", cwd=tmp_path) as run:
        assert eventually(lambda: lab.outputs["Q1"] > 0, 120)
        guardian, children = guardian_of(run), psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, getattr(signal, name))
        if name == "SIGSTOP":
            time.sleep(0.3)
        elif name != "SIGKILL":
            assert run.wait(60) == 0
        assert eventually(lambda: lab.outputs == {"Q1": 0, "Q2": 0})
    assert gone(guardian) and all(map(gone, children))
    assert lab.outputs == {"Q1": 0, "Q2": 0}


@pytest.mark.parametrize("kind", ["tclab", *(pytest.param(kind, marks=long) for kind in ("text", "stream", "modbus"))])
def test_a_frozen_controller_finds_a_glitch_when_it_wakes(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port") as far, holding(rig_for(kind, far.port, GUARDED)) as (controller, guardian):
        controller.send_signal(signal.SIGSTOP)
        assert eventually(lambda: far.outputs["Q1"] == 0)
        far.commanded.clear()
        controller.send_signal(signal.SIGCONT)
        assert "silent" in controller.stdout.readline()
        assert controller.wait(30) == 0
        assert gone(guardian)
        assert not any(value for _, value in far.commanded)


@pytest.mark.parametrize("kind", ["tclab", *(pytest.param(kind, marks=long) for kind in ("text", "stream", "modbus"))])
def test_a_killed_controller_leaves_nothing_on_and_nothing_running(kind, tmp_path):
    with FAR_ENDS[kind](tmp_path / "port") as far, holding(rig_for(kind, far.port, GUARDED)) as (controller, guardian):
        os.killpg(controller.pid, signal.SIGKILL)
        assert gone(guardian)
        assert far.outputs["Q1"] == 0


@long
def test_a_freeze_shorter_than_a_period_leaves_no_wrong_transition(lab, tmp_path):
    arguments = "run", "tclab", "--port", lab.port, "--out", "run", "--set", "period=3", "--steps", 3
    arguments += "--set", "actuators.Q1.allow=Q1 > 0", "--set", "sensors.T1.max_jump=12"
    with started("-m", "qloop", *arguments, cwd=tmp_path) as run:
        assert eventually(lambda: lab.outputs["Q1"] > 0, 120)
        run.send_signal(signal.SIGSTOP)
        assert eventually(lambda: lab.outputs["Q1"] == 0)
        run.send_signal(signal.SIGCONT)
        assert run.wait(120) == 0
    with RunReader(tmp_path / "run") as reader:
        log = reader.log()
        assert reader.facts["counts"]["glitch"] >= 1
    after = log.transitions
    assert len(after) == 3
    assert np.all(log.column("T1")[after] - log.column("Q1")[after - 1] / 10 > 19.99)


@long
@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_a_modbus_server_that_takes_one_connection(name):
    with ModbusServer(max_connections=1) as server, holding(rig_for("modbus", server.port, GUARDED)) as (controller, _):
        assert server.get(3, 0) == [100]
        controller.send_signal(getattr(signal, name))
        assert eventually(lambda: server.get(3, 0) == [0])


@long
def test_two_controllers_of_one_networked_unit():
    with ModbusServer() as server, connect(spec := rig_for("modbus", server.port, GUARDED).spec) as first:
        closing = threading.Timer(1.5, first.close)
        closing.start()
        with connect(spec), pytest.raises(DeviceError, match="closed"):  # the second has waited its turn
            first.observe()
        closing.join()


@long
def test_a_networked_unit_that_stays_in_use_is_busy():
    with ModbusServer() as server, holding(rig := rig_for("modbus", server.port, GUARDED)):
        with pytest.raises(DeviceError, match="busy"):
            connect(rig.spec)
        assert server.get(3, 0) == [100]


@long
def test_a_new_controller_waits_for_the_old_guardian(lab):
    rig = rig_for("tclab", lab.port, GUARDED)
    with holding(rig) as (controller, guardian):
        lab.delay = 0.3
        controller.kill()
        with connect(rig.spec) as device:
            lab.delay = 0
            device.act({"Q1": 25.0})
            assert gone(guardian)
            assert lab.outputs["Q1"] == 25


def test_sigterm_makes_the_guardian_go_safe_and_lets_the_controller_finish(lab):
    with connect(rig_for("tclab", lab.port, GUARDED).spec) as device:
        device.act({"Q1": 50.0})
        device.process.terminate()
        assert eventually(lambda: lab.outputs["Q1"] == 0)
        for _ in range(2):
            with pytest.raises(DeviceError, match="told to stop"):
                device.act({"Q1": 50.0})
        device.act({"Q1": 0.0})
    assert device.process.returncode == 0
    assert lab.outputs["Q1"] == 0


def test_the_controller_guards_the_guardian(lab):
    with connect(rig_for("tclab", lab.port, GUARDED).spec) as device:
        device.act({"Q1": 50.0})
        device.process.kill()
        with pytest.raises(DeviceError, match=r"guardian process has died or stopped answering$"):
            device.keep_alive()
        assert lab.outputs["Q1"] == 0


@long
def test_it_is_said_when_the_outputs_cannot_be_made_safe(lab):
    with connect(rig_for("tclab", os.readlink(lab.port), GUARDED).spec) as device:
        device.act({"Q1": 50.0})
        lab.unplug()
        with pytest.raises(DeviceError, match=r"lost.*MAY STILL BE ON"):
            device.observe()


@long
def test_calls_keep_the_outputs_on_and_a_pause_with_them_safe_is_no_glitch(lab):
    with connect(rig_for("tclab", lab.port, GUARDED).spec) as device:
        time.sleep(2.3)
        device.act({"Q1": 50.0})
        for _ in range(25):
            time.sleep(0.1)
            device.keep_alive()
        assert lab.outputs["Q1"] == 50
        assert eventually(lambda: lab.outputs["Q1"] == 0)  # the loop hangs, though the process lives
        device.act({"Q1": 0.0})
        with pytest.raises(Glitch):
            device.observe()
        assert "T1" in device.observe()


def test_the_guardian_loads_no_numerics(lab):
    with connect(rig_for("tclab", lab.port, GUARDED).spec) as device:
        files = [it.path for it in psutil.Process(device.process.pid).memory_maps()]
    assert not [file for file in files if "numpy" in file or "llvmlite" in file]


@pytest.mark.parametrize("how", ["hang", pytest.param("deaf", marks=long), pytest.param("crash", marks=long)])
def test_a_users_driver_that_hangs_or_crashes_is_switched_off(oven, how):
    rig, output = oven(how, timeout=0.5)
    with connect(rig.spec) as device:
        device.act({"Q1": 50.0})
        with pytest.raises(
            DeviceError, match=r"still in observe\(\)" if how == "hang" else "guardian process has died"
        ):
            device.observe()
        assert output() == "0.0"


@long
@pytest.mark.parametrize("how", ["well", "hang", "deaf"])
def test_a_users_driver_is_switched_off_when_its_controller_is_killed(oven, how):
    rig, output = oven(how, timeout=600)
    with holding(rig) as (controller, guardian):
        time.sleep(0.3)
        controller.kill()
        assert gone(guardian)
        assert output() == "0.0"
