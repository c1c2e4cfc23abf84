"""Runs that a released qloop stored must open, whole, in every later one. Never make a fixture again: add one.

`python tests/controller/store/test_format.py` writes the fixture of the present format, if there is none.
"""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import qloop
from qloop.controller.policy.frozen import stored_function
from qloop.controller.runtime.session import Session
from qloop.controller.store.schema import FORMAT

HERE = Path(__file__).parent
RUNS = {
    "online": ("tank", {"learning.method": "online"}, 300),
    "replay": ("tank", {"learning.method": "replay", "episode.steps": 100, "actuators.pump.max_step": 50}, 300),
    "process-twin": ("heater", {}, 240),
    "local-twin": ("pendulum", {}, 100),
}


def facts(run):
    with qloop.RunReader(run) as reader:
        log, function = reader.log(), stored_function(reader)
    policy, names = qloop.load_policy(run), (*log.rig.sensors, *log.rig.setpoints)
    return {
        "steps": qloop.status(run)["steps"],
        "rows": hashlib.sha256(log.data.tobytes()).hexdigest(),
        "tables": [hashlib.sha256(table.q.tobytes()).hexdigest() for table in function.tables],
        "outputs": [[*policy(dict(zip(names, row, strict=False))).values()] for row in log.values[-40:].tolist()],
    }


def test_the_present_format_has_a_fixture():
    assert (HERE / f"format-{FORMAT}.zip").exists()


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("fixture", sorted(HERE.glob("format-*.zip")), ids=lambda path: path.stem)
def test_a_stored_run_opens_whole_and_continues(tmp_path, fixture, name):
    shutil.unpack_archive(fixture, tmp_path)
    run, expected = tmp_path / name, json.loads((tmp_path / "expected.json").read_text())[name]
    assert facts(run) == expected
    with qloop.RunReader(run) as reader:
        rig, stored = reader.rig, stored_function(reader)
    with Session(rig, run) as session:
        resumed = session.learner.freeze()
    assert np.allclose(resumed.tables[0].q, stored.tables[0].q, rtol=1e-4)
    assert qloop.run(rig, run, steps=5, sim=True)["steps"] == expected["steps"] + 5


if __name__ == "__main__" and not (HERE / f"format-{FORMAT}.zip").exists():
    with tempfile.TemporaryDirectory() as folder:
        for name, (rig, keys, steps) in RUNS.items():
            qloop.run(qloop.load_rig(rig, keys | {"folder": "."}), Path(folder, name), steps=steps, sim=True)
        Path(folder, "expected.json").write_text(json.dumps({name: facts(Path(folder, name)) for name in RUNS}))
        shutil.make_archive(str(HERE / f"format-{FORMAT}"), "zip", folder)
