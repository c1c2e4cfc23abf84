"""Runs that a released qloop stored must open, whole, in every later one. Never make a fixture again: add one.

`python tests/controller/store/test_format.py` writes the fixture of the present format, if there is none.
"""

import contextlib
import hashlib
import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields

import qloop
from qloop.controller.policy.frozen import stored_function
from qloop.controller.runtime.session import Session
from qloop.controller.store.rows import MODES
from qloop.controller.store.schema import FORMAT
from qloop.controller.store.writer import RunWriter

HERE = Path(__file__).parent
RUNS = {
    "online": ("tank", {"learning.method": "online"}, 300),
    "replay": ("tank", {"learning.method": "replay", "episode.steps": 100, "actuators.pump.max_step": 50}, 300),
    "process-twin": ("heater", {}, 240),
    "local-twin": ("pendulum", {}, 100),
}
every_fixture = pytest.mark.parametrize("fixture", sorted(HERE.glob("format-*.zip")), ids=lambda path: path.stem)


def measured(run):
    with qloop.RunReader(run) as reader:
        return {"steps": reader.steps, "rows": hashlib.sha256(reader.log().data.tobytes()).hexdigest()}


def learned(run):
    with qloop.RunReader(run) as reader:
        log, tables = reader.log(), reader.arrays("policy", "[0-9].q")
        function = stored_function(reader)
    # These readings do not answer its outputs, so the policy is asked with no twin fitted to check them.
    policy, names = qloop.Policy(log.rig, function), (*log.rig.sensors, *log.rig.setpoints)
    return {
        "tables": [hashlib.sha256(tables[name].tobytes()).hexdigest() for name in sorted(tables)],
        "outputs": [[*policy(dict(zip(names, row, strict=False))).values()] for row in log.values[-40:].tolist()],
    }


def contents(run):
    with qloop.RunReader(run) as reader:
        log, arrays = reader.log(), {name: repack_fields(it).tobytes() for name, it in reader.snapshot().items()}
        facts = {key: reader.facts[key] for key in ("rig", "totals", "counts", "snapshot", "learner", "trip")}
        return (
            log.data.tobytes(),
            log.wall.round(4).tolist(),
            log.modes.tolist(),
            log.masks,
            reader.events(),
            arrays,
            facts,
        )


def unpacked(folder, name, fixture=HERE / "format-1.zip"):
    shutil.unpack_archive(fixture, folder)
    return folder / name, json.loads((folder / "expected.json").read_text())[name]


def migrate(run):
    with qloop.RunReader(run) as reader:
        RunWriter(run, reader.rig).close()
    with qloop.RunReader(run) as reader:
        assert reader.format == FORMAT


def test_the_present_format_has_a_fixture():
    assert (HERE / f"format-{FORMAT}.zip").exists()


@pytest.mark.parametrize("name", RUNS)
@every_fixture
def test_a_stored_run_is_read_as_it_is_and_migrates_whole(tmp_path, fixture, name):
    run, expected = unpacked(tmp_path, name, fixture)
    stored, before = (run / "run.sqlite").read_bytes(), contents(run)
    assert measured(run).items() <= expected.items()
    with qloop.RunReader(run) as reader:
        assert reader.span().rows.sum() == reader.rows
    assert (run / "run.sqlite").read_bytes() == stored
    migrate(run)
    assert contents(run) == before


@pytest.mark.parametrize("name", RUNS)
@every_fixture
def test_a_stored_run_keeps_its_policy_and_continues(tmp_path, fixture, name):
    run, expected = unpacked(tmp_path, name, fixture)
    assert learned(run).items() <= expected.items()
    with qloop.RunReader(run) as reader:
        rig, stored = reader.rig, reader.arrays("policy")
    if rig.method != "twin":
        with Session(rig, run) as session:
            assert np.allclose(session.learner.freeze().to_arrays()["0.q"], stored["0.q"], rtol=1e-4)
    assert qloop.run(rig, run, steps=5, sim=True)["steps"] == expected["steps"] + 5


def test_format_1_gives_its_modes_from_its_events_and_opens_with_keys_that_are_gone(tmp_path):
    run, _ = unpacked(tmp_path, "online")
    with contextlib.closing(sqlite3.connect(run / "run.sqlite")) as db, db:
        db.executemany("INSERT INTO events VALUES (NULL, 1, ?, 'mode', ?)", [(40, "paused"), (90, "hold")])
        rig = json.loads(db.execute("SELECT json FROM facts WHERE key = 'rig'").fetchone()[0])
        rig["sensors"]["level"] |= {"answer_within": 60, "driven_by": "pump", "limit": {"max": 55, "wait": True}}
        db.execute("UPDATE facts SET json = ? WHERE key = 'rig'", (json.dumps(rig),))
    migrate(run)
    with qloop.RunReader(run) as reader:
        assert [MODES[it] for it in reader.log().modes] == ["learn"] * 40 + ["paused"] * 50 + ["hold"] * 211
        assert reader.facts["rig"]["sensors"]["level"]["limit"] == {"max": 55}


# Each child is killed a little later than the one before, until one has finished.
KILLED = """
import itertools, os, shutil, signal, sys, time
from qloop.controller.store import database
from pathlib import Path
run = Path(sys.argv[1])
for n in itertools.count():
    copy = shutil.copytree(run, run.with_name(f"killed-{n}"))
    if not (child := os.fork()):
        database.rewrite(copy)
        os._exit(0)
    time.sleep(0.002 * 1.15**n)
    os.kill(child, signal.SIGKILL)
    if not os.waitpid(child, 0)[1]:
        break
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_migration_that_is_killed_loses_nothing(tmp_path):
    run, _ = unpacked(tmp_path, "local-twin")
    subprocess.run([sys.executable, "-c", KILLED, run], check=True)
    copies, before = list(tmp_path.glob("killed-*")), contents(run)
    assert len(copies) > 1
    for copy in copies:
        assert contents(copy) == before
        migrate(copy)
        assert contents(copy) == before


if __name__ == "__main__" and not (HERE / f"format-{FORMAT}.zip").exists():
    with tempfile.TemporaryDirectory() as folder:
        for name, (rig, keys, steps) in RUNS.items():
            qloop.run(qloop.load_rig(rig, keys | {"folder": "."}), Path(folder, name), steps=steps, sim=True)
        expected = {name: measured(Path(folder, name)) | learned(Path(folder, name)) for name in RUNS}
        Path(folder, "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(str(HERE / f"format-{FORMAT}"), "zip", folder)
