"""What the learner, the gate and the guardian do, seen through the service."""

import contextlib
import math
import signal

import numpy as np
import psutil
import pytest
from support.serving import more_steps, serve_command, served_heater, supervised, until
from support.standins import StockTCLab

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.service.client import ServiceClient
from qloop.controller.store.reader import RunReader

pytestmark = pytest.mark.long


def kinds(supervisor):
    return [kind for kind, _ in list(supervisor.store.events)]


def recent_error(supervisor, rows=200):
    supervisor.store.flush()
    with RunReader(supervisor.store.path) as reader:
        return np.mean(reader.log(-rows).cost)


def test_it_follows_a_new_setpoint_adapts_to_drift_and_trips_for_a_dead_heater(tmp_path):
    rig = served_heater(learning__method="twin", sensors__T1__answer_within=None)
    with virtual_board(rig, stepped=True) as board, supervised(rig, tmp_path, board.port, math.inf) as it:
        more_steps(it, 1000)
        it.change(setpoints={"target": 50})
        more_steps(it, 500)
        assert recent_error(it) < 0.5 and "rollback" not in kinds(it)
        board.plant.power1 *= 0.7
        more_steps(it, 800)
        assert not it.trip and recent_error(it) < 0.2
        board.plant.power1 = 0.0
        assert "does not answer" in until(lambda: it.trip)
        assert board.outputs == {"Q1": 0}


def test_a_killed_planner_is_replaced_while_control_goes_on(tmp_path):
    def planners():
        with contextlib.suppress(psutil.Error):
            return [it for it in psutil.Process().children() if any("LokyProcess" in word for word in it.cmdline())]

    with supervised(served_heater(learning__method="twin"), tmp_path, speed=200) as it:
        until(planners)[0].kill()
        until(lambda: "planner" in kinds(it))
        until(lambda: it.session.learner.describe()["twin"], within=240)
        assert it.connections == 1 and not it.trip


@pytest.mark.parametrize("first", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_board_with_no_timeout_goes_safe_however_systemd_ends_the_service(tmp_path, first):
    """After a crash, a watchdog timeout or a stop, the unit has systemd send SIGTERM to every process left."""
    settings = ("--set", "setpoints.target.value=45", "--set", "period=0.5", "--set", "learning.method=online")
    with (
        StockTCLab(tmp_path / "port") as board,
        serve_command(tmp_path / "run", "tclab", *settings, "--port", board.port) as service,
    ):
        until(lambda: service.http.get("/healthz").is_success)
        ServiceClient(tmp_path / "run").mode("manual", {"Q1": 100})
        until(lambda: board.outputs["Q1"] == 100)
        children = psutil.Process(service.pid).children(recursive=True)
        service.send_signal(first)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.terminate()
        until(lambda: board.outputs["Q1"] == 0)
