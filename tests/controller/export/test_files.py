"""The formats, the command, and what happens to the files."""

import ast
import csv
import json
import re
import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.exported import STRICT, python_policy
from support.rigs import Scripted, heater
from support.tools import require

from qloop.controller.export import code, data
from qloop.controller.export.export import export
from qloop.controller.export.fit import fit
from qloop.controller.export.learned import Learned
from qloop.controller.model.twin import Reading, State
from qloop.controller.policy.regulator import Regulator
from qloop.controller.policy.value_table import Ruler
from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.run import run
from qloop.controller.runtime.stored_policy import load_policy
from qloop.controller.sources.learn import learn
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import InputError

MAIN = """
#include "policy.h"
#include "policy.h"
float other(void);
int main(void) {
    static qloop_policy policy;
    float in[QLOOP_INPUTS] = {0}, out[QLOOP_OUTPUTS];
    qloop_step(&policy, in, out);
    return out[0] != other();
}
"""
OTHER = MAIN.replace("int main", "float other").replace("out[0] != other()", "out[0]")


def log_of(folder):
    with RunReader(folder) as reader:
        return reader.log()


def test_awkward_names_stay_text_in_a_header_for_c_and_cpp_in_two_files_and_in_python(learned, tmp_path):
    text = 'x */ "\n#error injected\n""" \'\'\' import os \u202e coding: utf-7 ??/\\'
    table = heater().model_dump(exclude_defaults=True) | {"name": text}
    table["sensors"] |= {name: {"range": [0, 1], "unit": text} for name in ("int", "NAN", "policy", "self", "ok")}
    policy = Learned.of(learned("online"))
    policy = replace(policy, rig=Rig.model_validate(table), function=replace(policy.function, twin=None))
    packed, _ = fit(policy, None)
    for name, source in {"policy.h": code.c_header(policy, packed), "main.c": MAIN, "other.c": OTHER}.items():
        (tmp_path / name).write_text(source, encoding="utf-8")
    for compiler in ([require("gcc", "gcc"), "-std=c99"], [require("g++", "g++"), "-std=c++11", "-x", "c++"]):
        subprocess.run([*compiler, *STRICT, "main.c", "other.c", "-lm"], cwd=tmp_path, check=True)
        subprocess.run([tmp_path / "a.out"], check=True)
    fast = subprocess.run(["gcc", "-ffast-math", "-c", "main.c"], cwd=tmp_path, capture_output=True, text=True)
    assert "would hide false readings" in fast.stderr
    module = ast.parse(code.python_module(policy, packed))
    assert [ast.unparse(it) for it in ast.walk(module) if isinstance(it, ast.Import | ast.ImportFrom)] == [
        "import math"
    ]


def test_the_python_policy_is_called_like_the_loaded_one(tmp_path):
    run(heater(setpoints__target__value=45, actuators__Q1__min_off=10), tmp_path / "run", steps=3000, sim=True)
    export(tmp_path / "run", tmp_path / "policy.py")
    policy, loaded = python_policy(tmp_path / "policy.py"), load_policy(tmp_path / "run")
    readings = log_of(tmp_path / "run").column("T1")[:200].tolist()
    wanted = [loaded({"T1": it}) for it in readings]
    assert [policy({"T1": it}) for it in readings] == wanted
    policy.reset()
    assert [policy({"T1": it}, enabled=False) for it in readings] == [{"Q1": 0}] * 200 != wanted
    for wrong in ({}, {"T1": None}, {"T1": "warm"}):
        with pytest.raises(ValueError, match="no number for T1"):
            policy(wrong)


def test_json_and_npz_hold_the_whole_policy(learned, tmp_path):
    function = load_policy(learned("replay")).function
    export(learned("replay"), tmp_path / "policy.json")
    export(learned("replay"), tmp_path / "arrays", "npz")
    text, arrays = json.loads((tmp_path / "policy.json").read_text()), np.load(tmp_path / "arrays", allow_pickle=False)
    assert text["limits"] == [{"sensor": "T1", "max": 70, "margin": pytest.approx(1.4)}]
    assert text["actions"][text["safe"]] == [0]
    assert text["filters"]["update"] == [list(it) for it in function.filters.update]
    assert json.loads(arrays["policy"].item())["filters"] == text["filters"]
    assert Rig.model_validate(text["rig"]).names == ("T1", "target", "Q1")
    for number, (table, given) in enumerate(zip(function.tables, text["tables"], strict=True)):
        assert [axis["points"] for axis in given["axes"]] == [axis.points.tolist() for axis in table.axes]
        assert given["q"] == arrays[f"q{number}"].tolist() == table.q.reshape(*table.shape, -1).tolist()
        assert ("allowed" in given) == (f"allowed{number}" in arrays) == (table.allowed is not None)


@pytest.mark.parametrize("method", ["process", pytest.param("local", marks=pytest.mark.long)])
def test_json_and_npz_describe_a_twin_policy_well_enough_to_build_it_again(method, learned, tmp_path):
    function = load_policy(learned(method)).function
    export(learned(method), tmp_path / "policy.json")
    export(learned(method), tmp_path / "policy.npz")
    text, arrays = json.loads((tmp_path / "policy.json").read_text()), np.load(tmp_path / "policy.npz")
    twin = text["twin"]
    assert tuple(State(**it) for it in twin["states"]) == function.twin.states
    assert {name: Reading(**it) for name, it in twin["readings"].items()} == function.twin.readings
    assert (twin["parameters"], twin["delay"]) == (function.twin.parameters, function.twin.delay)
    assert Regulator.from_data(text["regulator"]) == function.regulator
    assert json.loads(arrays["policy"].item())["twin"] == twin
    assert (text["value"] is not None) == (method == "local")
    if function.value:
        assert tuple(Ruler(**it) for it in text["value"]["rulers"]) == function.value.rulers
        assert text["value"]["values"] == arrays["values"].tolist()
        np.testing.assert_array_equal(arrays["values"].ravel(), function.value.values)


def test_csv_is_the_log_exactly_and_learn_reads_it_back(learned, tmp_path, mocker):
    mocker.patch.object(data, "CELLS_AT_ONCE", 1000)
    log = log_of(learned("replay"))
    tracemalloc.start()
    assert export(learned("replay"), tmp_path / "log.csv")["rows"] == len(log)
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 1_000_000 + 2 * log.data.nbytes
    table = np.genfromtxt(tmp_path / "log.csv", delimiter=",", names=True)
    assert table.dtype.names[:5] == ("time", "T1", "target", "Q1", "cost")
    for name in log.rig.names:
        np.testing.assert_array_equal(table[name], log.column(name))
    np.testing.assert_array_equal(table["cost"][1:], log.cost[1:])
    learn(log.rig, tmp_path / "log.csv", tmp_path / "again")
    np.testing.assert_allclose(log_of(tmp_path / "again").values, log.values)


def test_csv_marks_false_readings_and_keeps_clear_of_a_signal_named_like_a_column(tmp_path):
    rig = heater(setpoints__cost={"value": -1})
    run(rig, tmp_path / "run", steps=3, device=Scripted([20, 21, -np.inf, 22, 23]))
    export(tmp_path / "run", tmp_path / "log.csv")
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [(it["T1"], it["false_reading"], it["cost"], it["_cost"] != "") for it in rows[:4]] == [
        ("20", "0", "-1", False),
        ("21", "0", "-1", True),
        ("", "1", "-1", False),
        ("22", "0", "-1", False),
    ]


def test_a_failure_leaves_the_old_file_and_no_other(learned, tmp_path, mocker):
    (path := tmp_path / "log.csv").write_text("old")
    mocker.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    with pytest.raises(InputError, match="No space left"):
        export(learned("process"), path)
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("log.csv", "old")]


def test_what_is_refused(tmp_path):
    run(heater(), folder := tmp_path / "run", steps=10, sim=True)
    (tmp_path / "link").symlink_to(folder / "run.sqlite")
    for path, format, options, message in [
        (folder / "run.sqlite", "csv", {}, "part of a run"),
        (folder / "run.sqlite-wal", "json", {}, "part of a run"),
        (tmp_path / "link", "npz", {}, "part of a run"),
        (folder, "c", {}, "not a plain file"),
        (folder / "run.sqlite" / "x.h", None, {}, "cannot write"),
        (tmp_path / "x", None, {}, "give --format"),
        (tmp_path / "x", "pyton", {}, "did you mean 'python'"),
        (tmp_path / "x.csv", None, {"max_bytes": 10}, "is for the formats c and python"),
        (tmp_path / "x.py", None, {"board": "uno"}, "is for the format c"),
        (tmp_path / "x.h", None, {"board": "esp3"}, "did you mean 'esp32'"),
        (tmp_path / "x.h", None, {"board": "uno", "max_loss": -1}, "give a percentage"),
        (tmp_path / "x.h", None, {"max_loss": float("nan")}, "give a percentage"),
    ]:
        with pytest.raises(InputError, match=message):
            export(folder, path, format, **options)
    assert len(log_of(folder)) == 11
    assert sorted(it.name for it in tmp_path.iterdir()) == ["link", "run"]


def test_the_command(learned, cli, tmp_path):
    done = cli("export", learned("replay"), "--format", "c", "-o", "new/policy.h")
    assert "is exact" in done.stdout
    assert re.search(
        r"On an Uno it takes about [\d,]+ bytes of flash and \d+ of RAM, and a step [\d.]+ ms", done.stdout
    )
    assert cli("export", learned("replay"), "--board", "Pico", "-o", "pico.h", "--json").json["needs"].keys() == {
        "rp2040"
    }
    assert "qloop_step" in (tmp_path / "new/policy.h").read_text()
