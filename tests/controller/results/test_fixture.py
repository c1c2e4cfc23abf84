import subprocess
import sys

USERS_TESTS = """
import sys

import qloop

ports = []


def test_nothing_heavy_is_imported():
    assert not {"numpy", "pydantic", "serial"} & set(sys.modules)


def test_a_run(qloop_board, tmp_path):
    rig = qloop.load_rig("heater", {"learning.method": "online"})
    board = qloop_board(rig)
    ports.append(board.port)
    assert qloop.run(rig, tmp_path, port=board.port, steps=50)["steps"] == 50
    assert board.outputs == {"Q1": 0}


def test_the_board_has_gone():
    import threading

    assert ports and "qloop board" not in [thread.name for thread in threading.enumerate()]
"""


def test_a_users_project_gets_the_fixture(tmp_path):
    (tmp_path / "test_rig.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout
