import shutil
from functools import partial

import pytest
from support.processes import PLANT, process_rig

from qloop.controller.results.evaluation.evaluate import evaluate
from qloop.controller.results.sweeps.bundle import Bundle, portable
from qloop.controller.results.sweeps.pool import cluster
from qloop.controller.results.sweeps.sweep import sweep as loud_sweep
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.run import run
from qloop.drivers.errors import InputError

sweep = partial(loud_sweep, say=lambda text: None)


@pytest.fixture
def rig(tmp_path):
    """A plant that imports a neighbour, prints, and raises or kills its process for some lags."""
    path = process_rig(tmp_path / "rig", {"y": {"u": 0.4}}, [30, 50], hold=10)
    (path.parent / "ambient.py").write_text("AMBIENT = 20\n")
    faults = "        print(1 / self.lag)\n        if self.lag < 0:\n            os._exit(1)\n"
    plant = PLANT.replace("aim = 20", "aim = AMBIENT").replace("rng):\n", "rng):\n" + faults)
    (path.parent / "plant.py").write_text("import os\nfrom ambient import AMBIENT\n" + plant)
    return path


def test_it_ranks_keeps_failures_apart_and_resumes(rig, tmp_path, cli):
    options = ("--steps", 300, "--seeds", 2, "--out", "out", "--jobs", 1, "--json")
    first = cli("sweep", rig, "--vary", "sim.params.lag=0,500,5", *options, expect=1).json
    assert [row["setting"] for row in first["ranking"]] == [{"sim.params.lag": 5}, {"sim.params.lag": 500}]
    assert [(it["seed"], "ZeroDivisionError" in it["error"]) for it in first["failed"]] == [(0, True), (1, True)]
    assert [len(list((tmp_path / "out" / kind).iterdir())) for kind in ("trials", "failed")] == [4, 2]
    assert "ZeroDivisionError" in (tmp_path / first["page"]).read_text(encoding="utf-8")

    again = sweep(rig, tmp_path / "out", vary={"sim.params.lag": [500, 5]}, seeds=2, steps=300)
    assert (again["resumed"], again["ranking"]) == (4, first["ranking"])

    run(load_rig(rig, {"sim.params.lag": 5}), tmp_path / "run", steps=300, seed=1, sim=True)
    assert evaluate(tmp_path / "run", baselines=False)["scores"]["policy"]["mean"] == first["ranking"][0]["scores"][1]


def test_a_bundle_stands_in_for_a_folder_that_is_not_there(rig, tmp_path):
    (rig.parent / "unrelated.py").write_text("")
    (tmp_path / "table.csv").write_text("1,2")
    checked = load_rig(rig, {"sim.plant": f"{rig.parent / 'plant.py'}:Process"})
    bundle = Bundle.of(checked, [tmp_path / "table.csv"])
    assert set(bundle.files) == {"plant.py", "ambient.py", "../table.csv"}
    with bundle.placed(portable(checked)) as placed:
        assert placed.folder == rig.parent
    (rig.parent / "ambient.py").write_text("AMBIENT = 0\n")
    assert Bundle.of(checked).digests["ambient.py"] != bundle.digests["ambient.py"]
    with bundle.placed(portable(checked)) as placed:
        assert placed.sim.plant == "plant.py:Process"
        assert {name: (placed.folder / name).read_bytes() for name in bundle.files} == bundle.files
    assert not placed.folder.exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"vary": {"learning.methd": ["online"]}}, "method"),
        ({"vary": {"period": []}}, "0 trials"),
        ({"seeds": 10**9}, "10,000"),
        ({"steps": 10**9}, "steps"),
        ({"jobs": 2, "scheduler": ""}, "either"),
        ({"overrides": {"sim": None}}, "simulator"),
        ({"overrides": {"sim.plant": "gone.py:Plant"}}, "gone.py"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        sweep("heater", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_a_trial_that_kills_its_worker_loses_only_itself(rig, tmp_path):
    result = sweep(rig, tmp_path / "out", vary={"sim.params.lag": [-1, 5, 6, 7]}, seeds=1, steps=300, jobs=2)
    assert len(result["ranking"]) == 3
    assert [(it["name"], "worker died" in it["error"]) for it in result["failed"]] == [("sim.params.lag=-1", True)]


@pytest.mark.long
def test_a_cluster_without_our_files_gives_identical_results(rig, tmp_path, mocker):
    from distributed import LocalCluster

    options = {"vary": {"learning.method": ["online", "replay", "twin"]}, "seeds": 2, "steps": 200}
    here = sweep(rig, tmp_path / "here", **options)
    shutil.copytree(rig.parent, tmp_path / "edited")
    (tmp_path / "edited/ambient.py").write_text("AMBIENT = 25\n")
    # The folder goes once it has been read, as if the workers were on another machine.
    mocker.patch(
        "qloop.controller.results.sweeps.sweep.cluster",
        lambda address: shutil.rmtree(rig.parent, True) or cluster(address),
    )
    with LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0") as dask:
        there = sweep(rig, tmp_path / "there", scheduler=dask.scheduler_address, **options)
        options["vary"] = {"learning.method": ["online"]}
        edited = sweep(tmp_path / "edited/rig.toml", tmp_path / "there", scheduler=dask.scheduler_address, **options)
    assert not rig.exists()
    assert (len(here["ranking"]), here["failed"], edited["failed"], edited["resumed"]) == (3, [], [], 0)
    assert there["ranking"] == here["ranking"]
    assert not {row["mean"] for row in edited["ranking"]} & {row["mean"] for row in here["ranking"]}
