import errno
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest
import serial
from support.contract import eventually
from support.tools import require
from support.wire import odometer

from qloop.controller.boards.virtual import virtual_board
from qloop.controller.runtime.devices import open_device
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.transport.port import Port, resolve
from qloop.sim.connectors import Pty


@pytest.fixture
def pty():
    far = Pty()
    yield far
    far.close()


def soon(seconds=5.0):
    return time.monotonic() + seconds


def test_half_a_line_is_kept_until_its_end_comes_and_a_long_one_is_dropped(pty):
    with Port(pty.port, longest=10) as port:
        pty.send(b"one\r\n" + b"x" * 11 + b"\n23.")
        assert port.read_line(soon()) == b"one"
        assert port.read_line(soon(0.02)) is None
        pty.send(b"5\rstale\nhalf")
        assert port.read_line(soon()) == b"23.5"
        port.discard()
        pty.send(b"fresh\n")
        assert port.read_line(soon()) == b"fresh"


def test_a_second_opener_is_refused_until_the_first_lets_go(pty):
    with Port(pty.port), pytest.raises(DeviceError, match=r"busy.*stop that one"):
        Port(pty.port)
    Port(pty.port).close()


def test_missing_denied_and_unfit_ports_each_get_their_cure(tmp_path, mocker):
    with pytest.raises(DeviceError, match=r"there is no port.*qloop ports"):
        Port(str(tmp_path / "gone"))
    (tmp_path / "file").touch()
    with pytest.raises(DeviceError, match="as a serial port"):
        Port(str(tmp_path / "file"))
    mocker.patch(
        "serial.serial_for_url", side_effect=serial.SerialException(errno.EACCES, "no")
    )  # root is never denied
    with pytest.raises(DeviceError, match=r"permission denied.*dialout"):
        Port(str(tmp_path / "file"))


@pytest.mark.parametrize("name", ["usb:2341", "usb:xyz:1", "socket://127.0.0.1", "nonsense://x"])
def test_a_malformed_name_is_bad_input(name):
    with pytest.raises(InputError):
        Port(name)


def test_a_usb_id_is_looked_up_afresh_and_must_be_unambiguous(mocker):
    one, two = (SimpleNamespace(vid=0x2341, pid=0x43, serial_number=it, device=f"COM{it}") for it in "12")
    seen = mocker.patch("serial.tools.list_ports.comports", return_value=[one])
    assert resolve("usb:2341:0043") == "COM1"
    seen.return_value = [one, two]
    assert resolve("usb:2341:43:2") == "COM2"
    with pytest.raises(DeviceError, match="add :SERIAL"):
        resolve("usb:2341:0043")
    with pytest.raises(DeviceError, match="there is no port"):
        resolve("usb:1a86:7523")


def test_a_write_that_hangs_times_out(pty, mocker):
    mocker.patch("qloop.drivers.transport.port.WRITE_WITHIN", 0.05)
    with Port(pty.port) as port, pytest.raises(DeviceError, match="stopped taking data"):
        port.write(b"x" * 1_000_000)


def test_an_unplugged_port_closes_itself():
    far = Pty()
    port = Port(far.port)
    far.close()
    for call in (lambda: port.read_line(soon()), lambda: port.write(b"x"), port.discard):
        with pytest.raises(DeviceError, match="lost"):
            call()
        assert not port.is_open


def test_a_socket_board_serves_one_host_at_a_time():
    rig = odometer()
    with virtual_board(rig, stepped=True, tcp=0) as board, open_device(rig, port=board.port) as device:
        with pytest.raises(DeviceError, match="other program"):
            open_device(rig, port=board.port)
        assert device.observe() == {"distance": 0, "clock": 0}


@pytest.mark.parametrize(
    ("accepter", "url"), [("tcp", "socket://{}"), ("telnet(rfc2217),tcp", "rfc2217://{}?ign_set_control")]
)
def test_through_ser2net(tmp_path, accepter, url):
    program = require("ser2net", "ser2net")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        number = probe.getsockname()[1]
    rig, opened = odometer(), []

    def connected():
        try:
            opened.append(open_device(rig, port=url.format(f"127.0.0.1:{number}")))
        except DeviceError as error:
            assert "cannot reach" in str(error)
        return opened

    with virtual_board(rig, stepped=True) as board:
        (tmp_path / "ser2net.yaml").write_text(
            f"connection: &board\n  accepter: {accepter},127.0.0.1,{number}\n"
            f"  connector: serialdev,{board.port},115200n81,local\n"
        )
        command = [program, "-n", "-u", "-c", tmp_path / "ser2net.yaml"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                assert eventually(connected)
                with opened[0] as device:
                    device.act({"speed": 2})
                    device.clock.sleep_until(3)
                    assert device.observe() == {"distance": 6, "clock": 3}
                assert board.outputs == {"speed": 0}
            finally:
                server.kill()
