import math
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support.rigs import Scripted, heater

from qloop.controller.policy.frozen import stored_function
from qloop.controller.rig.load import BUILTIN
from qloop.controller.runtime.run import run
from qloop.controller.runtime.session import Session
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.store.reader import RunReader
from qloop.controller.store.status import clear_trip, status
from qloop.controller.store.writer import RunWriter
from qloop.drivers.errors import DeviceError, InputError, SafetyTrip


def table(path):
    with RunReader(path) as reader:
        return stored_function(reader).tables[0].q


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    path = tmp_path_factory.mktemp("heater")
    run(heater(), path, steps=60_000, sim=True)
    return path


def test_online_learns_the_heater(learned):
    first, *_, last = (stage["error"]["T1"] for stage in status(learned)["progress"])
    assert last < min(3.0, first)


def test_the_policy_heats_when_cold_and_is_safe_when_in_doubt(learned):
    policy = load_policy(learned)
    assert policy({"T1": 30, "target": 45})["Q1"] >= 50
    for inputs in ({"T1": math.nan}, {"T1": -127}, {"T1": 30, "target": math.nan}, {"T1": 71}):
        assert policy({"target": 45} | inputs) == {"Q1": 0}
    policy.reset()
    assert policy({"T1": 30, "target": 45})["Q1"] >= 50
    with pytest.raises(InputError, match="not given 'target'"):
        policy({"T1": 30})


def test_a_seed_repeats_exactly(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(heater(), tmp_path / name, steps=500, sim=True, seed=seed)
    assert np.array_equal(table(tmp_path / "a"), table(tmp_path / "b"))
    assert not np.array_equal(table(tmp_path / "a"), table(tmp_path / "c"))


def test_a_run_is_continued(tmp_path):
    run(heater(), tmp_path, steps=100, sim=True)
    assert run(heater(setpoints__target__value=40), tmp_path, seconds=250, sim=True)["steps"] == 150
    with RunReader(tmp_path) as reader:
        assert (np.diff(reader.log().time) == 5).all()
        assert np.array_equal(reader.log(-60, 120).data, reader.log().data[-60:120])
        assert stored_function(reader).tables[0].visits.sum() == 150


def test_rows_after_the_snapshot_are_learned_again(tmp_path):
    run(heater(), tmp_path, steps=400, sim=True)
    before = table(tmp_path)
    writer = RunWriter(tmp_path, heater())
    writer.put_snapshot({}, {})
    writer.flush()
    writer.put(snapshot=0)
    writer.close()
    Session(heater(), tmp_path).close()
    assert np.array_equal(table(tmp_path), before)


def test_another_rig_is_explained_and_overwrites_nothing(tmp_path):
    run(heater(), tmp_path, steps=50, sim=True)
    before = status(tmp_path)
    with pytest.raises(InputError, match=r"period was 5.0 and is now 2.0.*qloop learn"):
        run(heater(period=2), tmp_path, steps=50, sim=True)
    measured = Scripted([40])
    measured.simulated = False
    with pytest.raises(InputError, match="never share a run"):
        run(heater(), tmp_path, steps=50, device=measured)
    assert status(tmp_path) == before
    assert measured.closed
    assert not measured.acts


def test_a_second_writer_is_refused(tmp_path):
    with Session(heater(), tmp_path), pytest.raises(InputError, match="in use by another qloop"):
        run(heater(), tmp_path, steps=1, sim=True)


def test_a_trip_latches_until_cleared(tmp_path):
    for device in (Scripted([90]), Scripted([40])):
        with pytest.raises(SafetyTrip, match="qloop clear"):
            run(heater(), tmp_path, steps=500, device=device)
    assert not device.acts
    assert "stayed past" in clear_trip(tmp_path)
    assert run(heater(), tmp_path, steps=5, device=device)["trip"] is None


def test_the_simulator_stands_in_only_when_no_port_is_named_or_the_rig_allows(tmp_path):
    said = []
    assert run(heater(), tmp_path / "a", steps=1, say=said.append)["simulated"]
    assert "simulator" in said[0]
    with pytest.raises(DeviceError):
        run(heater(), tmp_path / "b", steps=1, port=str(tmp_path / "nothing"))
    rig = heater(device__fallback="sim")
    assert run(rig, tmp_path / "c", steps=1, port=str(tmp_path / "nothing"), say=said.append)["simulated"]


@pytest.mark.parametrize(("content", "message"), [(None, "no run here"), (b"junk" * 999, "cannot be read")], ids="ab")
def test_what_is_not_a_run_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "run.sqlite").write_bytes(content)
    with pytest.raises(InputError, match=message):
        status(tmp_path)


PLANT = """
print("a plant that chatters")
class Echo:
    def __init__(self, gain): self.gain = gain
    def reset(self, rng): self.t = 20.0
    def step(self, outputs, dt): self.t += 0.1 * (20 + self.gain * outputs["Q1"] - self.t)
    def read(self): return {"T1": self.t}
"""


def test_the_commands_with_a_plant_of_ones_own(cli, tmp_path):
    (tmp_path / "sim.py").write_text(PLANT)
    cli("init", "mine")
    own = ["--set", "sim.plant=sim.py:Echo", "--set", "sim.params.gain=0.4", "--set", "learning.method=online"]
    assert cli("run", "mine.toml", "--for", "10m", "--json", *own).json["steps"] == 120
    assert "T1 off by" in cli("status", "runs/mine").stdout
    refusal = cli("run", "mine.toml", "--set", "perod=1", "--json", expect=2)
    assert "did you mean 'period'" in refusal.stderr
    assert refusal.json["exit_status"] == 2


DRIVER = """
import os
from qloop.drivers.clock import RealClock
from qloop.drivers.device import Device
class Diary(Device):
    simulated = True
    def __init__(self, spec):
        self.clock, self.file = RealClock(), os.open(spec.folder / "acts", os.O_WRONLY | os.O_CREAT)
    def reset(self): pass
    def act(self, outputs): os.write(self.file, b"%d\\n" % outputs["Q1"])
    def observe(self): return {"T1": 40.0}
    def close(self): pass
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_signal_ends_a_run_that_can_be_continued(tmp_path, name):
    (tmp_path / "diary.py").write_text(DRIVER)
    (tmp_path / "rig.toml").write_bytes((BUILTIN / "heater.toml").read_bytes())
    keys = [
        "device.driver=diary.py:Diary",
        "device.guardian=false",
        "period=0.05",
        "learning.method=online",
        "sensors.T1.answer_within=never",
    ]
    command = [sys.executable, "-m", "qloop", "run", "rig.toml", "--out", "run", *(f"--set={key}" for key in keys)]
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as it:
        diary = tmp_path / "acts"
        while it.poll() is None and not (diary.exists() and len(diary.read_text().split()) > 30):
            time.sleep(0.05)
        os.kill(it.pid, getattr(signal, name))
    acts = diary.read_text().split()
    if name != "SIGKILL":
        assert (it.returncode, acts[-1]) == (0, "0")
    with RunReader(tmp_path / "run") as reader:
        assert reader.rows >= len(acts) - 20  # one second's worth
        rig, steps = reader.rig, reader.steps
    assert run(rig, tmp_path / "run", steps=5, sim=True)["steps"] == steps + 5
