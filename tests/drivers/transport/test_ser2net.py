import socket
import subprocess
import time

import psutil
import pytest
from support.contract import eventually
from support.foreign import FAR_ENDS, rig_for
from support.tools import require

from qloop.drivers.connect import connect


@pytest.mark.long
@pytest.mark.parametrize("scheme", ["socket", "rfc2217"])
@pytest.mark.parametrize("kind", FAR_ENDS)
def test_behind_ser2net(kind, scheme, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        number = spare.getsockname()[1]
    with FAR_ENDS[kind](tmp_path / "port") as far:
        (tmp_path / "ser2net.yaml").write_text(
            f"connection: &one\n  accepter: {'telnet(rfc2217),' * (scheme == 'rfc2217')}tcp,127.0.0.1,{number}\n"
            f"  connector: serialdev,{far.port},115200n81,local\n"
        )
        command = [require("ser2net", "ser2net"), "-n", "-u", "-c", tmp_path / "ser2net.yaml"]
        with subprocess.Popen(command) as server:
            try:
                assert eventually(lambda: any(it.status == "LISTEN" for it in sockets_of(server)))
                # A pty has no modem lines, so ser2net never confirms setting them.
                url = f"{scheme}://127.0.0.1:{number}" + "?ign_set_control" * (scheme == "rfc2217")
                with connect(rig_for(kind, url, {"device.timeout": 1, "device.guardian": True}).spec) as device:
                    device.act({"Q1": 50.0})
                    time.sleep(0.2)
                    assert 25 <= device.observe()["T1"] < 27
                assert far.outputs["Q1"] == 0
            finally:
                server.kill()


def sockets_of(process):
    return psutil.Process(process.pid).net_connections()
