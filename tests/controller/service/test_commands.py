import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support.rigs import heater
from support.serving import SETTINGS, serve_command, served_heater, until
from support.tools import require

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.service.client import ServiceClient
from qloop.controller.service.serve import Service
from qloop.controller.service.systemd import systemd_unit
from qloop.controller.store.status import status
from qloop.drivers.errors import InputError


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_killed_service_leaves_nothing_behind_and_resumes_as_it_was(tmp_path, cli):
    run, arguments = tmp_path / "run", (*SETTINGS, "--sim", "--speed", 200)
    with serve_command(run, *arguments) as service:
        assert cli("ctl", run, "set", "target=38", "--json").json["setpoints"] == {"target": 38}
        steps = ServiceClient(run).mode("hold")["disk"]["steps"]
        address, children = service.http.base_url.netloc.decode(), psutil.Process(service.pid).children()
    until(lambda: children and all(map(ended, children)))
    assert status(run)["steps"] >= steps > 0

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0qloop-test-{os.getpid()}")
        systemd.settimeout(60)
        environment = os.environ | {"NOTIFY_SOCKET": f"@qloop-test-{os.getpid()}"}
        with serve_command(run, *arguments, address=address, env=environment) as service:
            assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
            now = service.http.get("/api/status").json()
            assert (now["mode"], now["setpoints"]) == ("hold", {"target": 38}) and now["steps"] >= steps
            service.terminate()
            rest, log = service.communicate()
    assert (service.returncode, rest) == (0, "")
    assert [json.loads(line)["event"] for line in log.splitlines()] == ["started", "connected", "stopped"]
    assert (run / "token").read_text().strip() not in log


@pytest.mark.long
def test_a_frozen_service_is_unhealthy_and_its_board_goes_safe(tmp_path, cli):
    with (
        virtual_board(served_heater(period=0.1)) as board,
        serve_command(tmp_path, *SETTINGS, "--set", "period=0.1", "--port", board.port) as service,
    ):
        assert "Q1 100 %" in cli("ctl", tmp_path, "manual", "Q1=100").stdout
        until(lambda: board.outputs == {"Q1": 100})
        assert "did you mean 'target'" in cli("ctl", tmp_path, "set", "targt=40", expect=2).stderr
        assert "has not tripped" in cli("clear", tmp_path).stdout
        service.send_signal(signal.SIGSTOP)
        until(lambda: service.http.get("/healthz").status_code == 503 and board.outputs == {"Q1": 0})
        service.send_signal(signal.SIGCONT)
        until(lambda: service.http.get("/healthz").status_code == 200 and board.outputs == {"Q1": 100})


@pytest.mark.parametrize(
    ("rig", "options", "cause"),
    [
        (heater(), {}, "needs a value"),
        (served_heater(), {"sim": True, "port": "x"}, "not both"),
        (served_heater(), {"speed": float("nan")}, "1 or more"),
        (served_heater(), {"keep": 0}, "at least one period"),
        (served_heater(), {"http": "nowhere"}, "HOST:PORT"),
        (served_heater(episode={"ask": "Ready?"}), {"port": "x"}, "needs an operator"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, rig, options, cause):
    with pytest.raises(InputError, match=cause):
        Service(rig, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_address_in_use_is_an_error_after_which_systemd_tries_again(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use") as error:
        Service(served_heater(), tmp_path, sim=True, http=f"127.0.0.1:{taken.getsockname()[1]}")
    spared = re.search(r"RestartPreventExitStatus=(.*)", systemd_unit("heater", []))[1].split()
    assert error.value.exit_status and str(error.value.exit_status) not in spared


def test_a_run_that_is_deleted_is_unhealthy_and_ends_in_an_error(tmp_path):
    with serve_command(tmp_path / "run", *SETTINGS, "--sim", "--speed", 100) as service:
        until(lambda: service.http.get("/healthz").is_success)
        shutil.rmtree(tmp_path / "run")
        until(lambda: service.http.get("/healthz").status_code == 503)
        now = service.http.get("/api/status").json()
        assert now["state"] == "deleted" and "deleted" in now["disk"]["error"]
        until(lambda: service.http.get("/api/status").json()["steps"] > now["steps"])
        service.terminate()
        assert "deleted or moved" in service.communicate()[1].splitlines()[-1]
    assert service.returncode == 1


def test_the_unit_is_valid_and_spares_the_guardian(tmp_path, cli):
    odd = ("--set", "name=100% $HOME\\", "--out", 'my "run"; 5%')
    refused = systemd_unit("a\nExecStartPre=/bin/false\\", ["heater"])
    assert "\nExecStartPre" not in refused and "\\\n" not in refused
    cli("systemd", *SETTINGS, "--port", "port", *odd, "-o", "heater.service")
    text = (tmp_path / "heater.service").read_text()
    keys = dict(line.split("=", 1) for line in text.splitlines() if "=" in line and line[0] != "#")
    assert (keys["Type"], keys["KillMode"], keys["WatchdogSignal"]) == ("notify", "control-group", "SIGTERM")
    words = [word.replace("%%", "%").replace("$$", "$") for word in shlex.split(keys["ExecStart"])]
    assert {str(tmp_path / "port"), str(tmp_path / odd[3]), odd[1]} < set(words)
    verify = [require("systemd-analyze", "systemd"), "verify", "--man=no", tmp_path / "heater.service"]
    assert "heater.service" not in subprocess.run(verify, capture_output=True, text=True, check=True).stderr


@pytest.mark.long
def test_kills_and_unplugs_at_random_moments():
    script = Path(__file__).parents[3] / "benchmarks" / "service_survival.py"
    printed = subprocess.check_output([sys.executable, script, "--kills", "8", "--unplugs", "10"], text=True)
    assert "each recovered" in printed and "integrity check ok" in printed
