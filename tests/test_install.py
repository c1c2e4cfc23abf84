"""qloop as users get it: installed outside the checkout. QLOOP_TEST_PYTHON names another Python to try."""

import csv
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest
from support.serving import until

long = pytest.mark.long

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PYTHON = os.environ.get("QLOOP_TEST_PYTHON", sys.executable)
IMPORT_ALL = """
import importlib, pkgutil, qloop
for module in pkgutil.walk_packages(qloop.__path__, "qloop."):
    if not module.name.startswith("qloop.drivers.firmware."):
        try:
            importlib.import_module(module.name)
        except (qloop.InputError, ImportError) as error:
            print(module.name)
"""
MODBUS = """
import qloop, sys
from support.standins import RtuUnit
keys = {"device.driver": "modbus", "sensors.T1.input_register": 0, "sensors.T1.scale": 0.01}
with RtuUnit(sys.argv[1], echoes=True) as unit:
    assert qloop.check(qloop.load_rig("tclab", keys | {"actuators.Q1.holding_register": 0}), unit.port)["ok"]
"""


def call(*command, expect=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from what is committed, by way of a source distribution."""
    folder = tmp_path_factory.mktemp("wheel")
    call("git", "clone", "-q", ROOT, folder / "clone")
    call(sys.executable, "-m", "build", "-o", folder, folder / "clone")
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def home(tmp_path_factory, wheel):
    """A user's folder, with modules of the same names as ours, and qloop with no extras in ./env."""
    folder = tmp_path_factory.mktemp("home")
    for name in ("controller", "sim", "drivers"):
        (folder / f"{name}.py").write_text("raise SystemExit('the user\\'s own module was imported')")
    call(PYTHON, "-m", "venv", folder / "env")
    call(folder / "env/bin/pip", "install", "-q", wheel)
    return folder


def test_every_package_is_listed():
    files = [file for top in ("controller", "drivers", "sim") for file in (ROOT / top).rglob("__init__.py")]
    found = {".".join(("qloop", *file.parent.relative_to(ROOT).parts)) for file in files}
    assert found - set(PROJECT["tool"]["setuptools"]["packages"]) == set()


@long
def test_the_wheel_has_every_file(wheel):
    tracked = call("git", "ls-files", "controller", "drivers", "sim", cwd=wheel.parent / "clone").stdout.split()
    wanted = {f"qloop/{name}" for name in (*tracked, "py.typed", "__init__.pyi")}
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


@long
def test_it_runs_with_no_extras_from_a_read_only_place(home):
    # A file where the folder should be stops even root from writing a cache there.
    package = next((home / "env").glob("lib/*/site-packages/qloop"))
    for cache in list(package.rglob("__pycache__")):
        call("rm", "-r", cache)
        cache.touch()
    options = {"cwd": home, "env": os.environ | {"XDG_CACHE_HOME": str(home / "cache"), "HOME": str(home)}}
    qloop = home / "env/bin/python", "-m", "qloop"
    assert json.loads(call(*qloop, "run", "heater", "--steps", 200, "--json", **options).stdout)["steps"] == 200
    options["env"]["NUMBA_DEBUG_CACHE"] = "1"
    again = call(*qloop, "run", "heater", "--steps", 1, **options).stderr
    assert "data loaded from" in again
    assert "data saved to" not in again
    call(*qloop, "report", "runs/heater", **options)
    call(*qloop, "export", "runs/heater", "--format", "c", "-o", "policy.h", **options)
    call(*qloop, "sketch", "tclab-shield", "-o", "sketch", **options)
    assert "[gym]" in call(*qloop, "run", "gym:Taxi-v4", expect=2, **options).stderr
    lacking = call(home / "env/bin/python", "-c", IMPORT_ALL, **options).stdout.split()
    assert all("gym" in name or "modbus" in name or "pytest" in name for name in lacking), lacking


@long
def test_it_installs_from_git_with_every_extra(home, wheel):
    pip = home / "env/bin/pip"
    call(pip, "uninstall", "-qy", "qloop")
    call("rm", "-rf", *(home / "env").glob("lib/*/site-packages/qloop"))
    call(pip, "install", "-q", f"qloop[gym,modbus,dask] @ git+file://localhost{wheel.parent / 'clone'}", "pytest")
    assert call(home / "env/bin/python", "-c", IMPORT_ALL, cwd=home).stdout == ""
    call(home / "env/bin/qloop", "run", "gym:Taxi-v4", "--steps", 100, cwd=home)


@long
@pytest.mark.timeout(1800)
def test_it_works_with_the_lowest_version_of_everything(wheel, tmp_path):
    extras = PROJECT["project"]["optional-dependencies"]
    stated = PROJECT["project"]["dependencies"] + extras["gym"] + extras["modbus"] + extras["dask"]
    assert all(">=" in it for it in stated)
    call(PYTHON, "-m", "venv", tmp_path / "env")
    call(tmp_path / "env/bin/pip", "install", "-q", "--no-compile", wheel, *(it.replace(">=", "==") for it in stated))
    python, qloop = tmp_path / "env/bin/python", tmp_path / "env/bin/qloop"
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TMPDIR": str(tmp_path)}}

    assert all("pytest" in name for name in call(python, "-c", IMPORT_ALL, **options).stdout.split())
    assert "Usage" in call(qloop, "run", "--help", **options).stdout
    call(python, "-c", MODBUS, tmp_path / "port", **options)
    call(qloop, "run", "gym:Taxi-v4", "--steps", 100, **options)
    assert json.loads(call(qloop, "run", "heater", "--steps", 300, "--json", **options).stdout)["phase"] != "probing"
    call(qloop, "report", "runs/heater", **options)
    call(qloop, "export", "runs/heater", "-o", "log.csv", **options)

    rows = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    lines = [f"{row['time']},{float(row['T1']) * 1.8 + 32},{row['Q1']}" for row in rows]
    (tmp_path / "fahrenheit.csv").write_text("\n".join(["time,T1 [degF],Q1", *lines]))
    learned = call(
        qloop, "learn", "heater", "fahrenheit.csv", "--out", "again", "--check", "log.csv", "--json", **options
    )
    assert json.loads(learned.stdout)["rmse"]["T1"] < 2

    command = qloop, "serve", "heater", "--sim", "--out", "runs/heater", "--http", "127.0.0.1:0"
    command += "--set", "setpoints.target.value=45", "--speed", "60"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as service:
        try:
            with httpx.Client(base_url=service.stdout.readline().strip(), trust_env=False, timeout=60) as http:
                until(lambda: http.get("/api/status").json().get("steps", 0) > 305, within=300, every=0.5)
                assert "qloop_" in http.get("/metrics").text
                assert http.get("/").status_code == 200
        finally:
            service.terminate()
    assert service.returncode == 0
