import json
import subprocess
import sys

import pytest
from support.wire import odometer

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device
from qloop.drivers.errors import DeviceError, InputError


def test_it_prints_its_port_then_its_outputs_and_cleans_up(tmp_path):
    command = [sys.executable, "-m", "qloop", "board", "heater", "--stepped", "--watch", "--link", "board"]
    with subprocess.Popen([*command, "--fault", "junk=2"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as board:
        try:
            assert board.stdout.readline() == f"{tmp_path / 'board'}\n"
            with open_device(load_rig("heater"), port=str(tmp_path / "board")) as device:
                assert device.identity == "heater (qloop protocol 1, virtual and stepped)"
                device.act({"Q1": 75})
                assert [json.loads(board.stdout.readline())["outputs"]["Q1"] for _ in range(2)] == [0, 75]
        finally:
            board.terminate()
    assert board.returncode == 0
    assert not (tmp_path / "board").is_symlink()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"faults": {"damge": 0.1}}, "did you mean 'damage'"),
        ({"faults": {"drop": 2}}, "fault drop"),
        ({"link": "x", "tcp": 0}, "not both"),
        ({"tcp": 70000}, "cannot listen"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        virtual_board("heater", **options)


def test_a_link_never_replaces_a_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="exists"):
        virtual_board("heater", link=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_plant_that_fails_stops_the_board_with_its_own_message():
    rig = odometer(sensors__clok={"range": [0, 1]})
    with (
        pytest.raises(InputError, match="did you mean 'clock'"),
        virtual_board(rig, stepped=True) as board,
        open_device(rig, port=board.port) as device,
        pytest.raises(DeviceError, match="lost"),
    ):
        device.observe()
