import subprocess
import sys

import numpy as np
import pytest
from support.rigs import Insistent, drive, heater

from qloop.controller.learning.learner import Learner
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.run import run
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.sources.learn import learn
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import InputError


def write_log(path, wishes):
    rig, wishes = heater(), iter(np.repeat(wishes, 30))
    log = drive(rig, open_simulator(rig), 179, Insistent(lambda: 25.0 * next(wishes)))
    table = np.column_stack([log.time, log.column("T1"), log.column("Q1")])
    np.savetxt(path, table, delimiter=",", header="Time,T1,Q1", comments="")
    return path


def measured(rig):
    device = open_simulator(rig, 5)
    device.simulated = False
    return device


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    write_log(folder / "a.csv", [4, 0, 2, 1, 3, 0])
    write_log(folder / "b.csv", [2, 2, 3, 3, 0, 1])
    learn("heater", folder / "a.csv", folder / "run")
    return folder


def test_the_command_checks_the_twin_on_another_log(cli, folder):
    result = cli("learn", "heater", folder / "a.csv", "--out", "run", "--check", folder / "b.csv", "--json").json
    assert (result["steps"], result["simulated"]) == (179, False)
    assert 0 < result["rmse"]["T1"] < 0.5


def test_logs_and_runs_pool_once_each_and_the_run_carries_on(folder, tmp_path):
    assert learn("heater", [folder / "run", folder / "b.csv", folder / "b.csv"], tmp_path)["steps"] == 358
    rig = load_rig("heater", {"setpoints.target.value": 45})
    result = run(rig, tmp_path, steps=120, device=measured(rig))
    assert result["steps"] == 478
    assert result["progress"][-1]["error"]["T1"] < 0.6


def test_a_new_cost_takes_no_device_time(folder, tmp_path):
    learn(load_rig("heater", {"cost": "abs(T1 - target) + 10 * Q1"}), folder / "run", tmp_path)
    cold = {"T1": 21, "target": 45}
    assert (load_policy(folder / "run")(cold), load_policy(tmp_path)(cold)) == ({"Q1": 100}, {"Q1": 0})


def test_new_bins_and_a_new_period_take_no_device_time(folder, tmp_path):
    assert learn(load_rig("heater", {"state.T1": 9, "period": 10}), folder / "run", tmp_path)["steps"] == 89
    assert load_policy(tmp_path).function.tables[0].shape == (9,)


def test_a_twin_stands_in_for_the_simulator(folder):
    real, rig = heater(), heater(sim={"twin": str(folder / "run")})
    ours, theirs = (drive(it, open_simulator(it), 100, Insistent(lambda: 2)).column("T1") for it in (rig, real))
    assert np.abs(ours - theirs).max() < 1


def test_a_prior_spares_probing_and_measurements_overrule_it(folder, tmp_path):
    rig = load_rig("heater", {"setpoints.target.value": 40, "sim.params.power1": 130})
    run(rig, tmp_path, steps=200, device=measured(rig), prior=folder / "run")
    with RunReader(tmp_path) as reader:
        assert reader.steps == 200
        assert np.abs(reader.log().column("T1")[100:] - 40).mean() < 0.6


def test_a_bad_source_writes_nothing(folder, tmp_path):
    run(heater(), tmp_path / "simulated", steps=9, sim=True)
    for source, message in ((tmp_path / "none.csv", "cannot read"), (tmp_path / "simulated", "--prior")):
        with pytest.raises(InputError, match=message):
            learn("heater", [folder / "a.csv", source], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def online():
    return load_rig("heater", {"learning.method": "online"})


def test_a_source_that_is_interrupted_is_learned_once(folder, tmp_path, mocker):
    absorb = Learner.absorb

    def interrupted(learner, log):
        absorb(learner, log[:50])
        raise KeyboardInterrupt

    mocker.patch.object(Learner, "absorb", interrupted)
    with pytest.raises(KeyboardInterrupt):
        learn(online(), folder / "a.csv", tmp_path)
    mocker.stopall()
    assert learn(online(), folder / "a.csv", tmp_path)["steps"] == 179
    with RunReader(tmp_path) as reader:
        assert reader.arrays("policy")["0.visits"].sum() == 179


# Each child is killed a little later than the one before, until one has finished.
KILLED = """
import itertools, os, signal, sys, time
import qloop
from qloop.controller.store import writer
writer.FLUSH_EVERY = 0.002
rig, log, runs = qloop.load_rig("heater", {"learning.method": "online"}), *sys.argv[1:]
qloop.learn(rig, log, f"{runs}/whole")
for n in itertools.count():
    if not (child := os.fork()):
        qloop.learn(rig, log, f"{runs}/{n}")
        os._exit(0)
    time.sleep(0.03 * 1.4**n)
    os.kill(child, signal.SIGKILL)
    if not os.waitpid(child, 0)[1]:
        break
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_kill_at_any_moment_leaves_a_source_whole_or_out(tmp_path):
    (log := tmp_path / "log.csv").write_text(
        "time,T1,Q1\n" + "".join(f"{5 * n},{40 + n % 9},50\n" for n in range(5001))
    )
    subprocess.run([sys.executable, "-c", KILLED, log, tmp_path / "runs"], check=True)
    runs = [it.parent for it in tmp_path.glob("runs/*/run.sqlite")]
    assert len(runs) > 2
    for folder in runs:
        with RunReader(folder) as reader:
            assert len(reader.log()) in (0, 5001)
        assert learn(online(), log, folder)["steps"] == 5000
        with RunReader(folder) as reader:
            assert reader.arrays("policy")["0.visits"].sum() == 5000
