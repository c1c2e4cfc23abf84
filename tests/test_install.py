"""qloop as users get it: installed outside the checkout. QLOOP_TEST_PYTHON names another Python to try."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).parent.parent
IMPORT_ALL = """
import importlib, pkgutil, qloop
for module in pkgutil.walk_packages(qloop.__path__, "qloop."):
    if not module.name.startswith("qloop.drivers.firmware."):
        try:
            importlib.import_module(module.name)
        except (qloop.InputError, ImportError) as error:
            print(module.name)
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
    call(os.environ.get("QLOOP_TEST_PYTHON", sys.executable), "-m", "venv", folder / "env")
    call(folder / "env/bin/pip", "install", "-q", wheel)
    return folder


def test_the_wheel_has_every_file(wheel):
    tracked = call("git", "ls-files", "controller", "drivers", "sim", cwd=wheel.parent / "clone").stdout.split()
    wanted = {f"qloop/{name}" for name in (*tracked, "py.typed", "__init__.pyi")}
    assert wanted - set(zipfile.ZipFile(wheel).namelist()) == set()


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


def test_it_installs_from_git_with_every_extra(home, wheel):
    pip = home / "env/bin/pip"
    call(pip, "uninstall", "-qy", "qloop")
    call("rm", "-rf", *(home / "env").glob("lib/*/site-packages/qloop"))
    call(pip, "install", "-q", f"qloop[gym,modbus,dask] @ git+file://localhost{wheel.parent / 'clone'}", "pytest")
    assert call(home / "env/bin/python", "-c", IMPORT_ALL, cwd=home).stdout == ""
    call(home / "env/bin/qloop", "run", "gym:Taxi-v4", "--steps", 100, cwd=home)
