"""Running under systemd: the unit, and the messages that it waits for."""

import contextlib
import getpass
import os
import socket
import sys
from collections.abc import Sequence

from qloop.drivers.errors import InputError

_UNIT = """\
[Unit]
Description=qloop: {name}
{network}StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={command}
{user}Restart=always
RestartSec=2
RestartPreventExitStatus=2
TimeoutStartSec=300
WatchdogSec=30
NoNewPrivileges=yes

# The guardian makes the outputs safe if the service dies or hangs, so it must get SIGTERM and time to act on it.
# KillMode=mixed would send it SIGKILL at once, and the watchdog's usual signal is SIGABRT.
KillMode=control-group
WatchdogSignal=SIGTERM
TimeoutStopSec=20
OOMPolicy=continue

[Install]
WantedBy={target}
"""


def systemd_unit(name: str, arguments: Sequence[str], user: bool = False) -> str:
    """A unit that runs `qloop serve` with these arguments, whose paths must be absolute, as the present user.

    With `user` it is for that user's own systemd, and otherwise for the system's.
    """
    if not all(argument.isprintable() for argument in arguments):
        raise InputError("a unit cannot hold a path or a setting with control characters; rename it")
    program = _quoted(sys.executable)
    words = [_quoted(word).replace("$", "$$") for word in ("-P", "-m", "qloop", "serve", *arguments)]
    return _UNIT.format(
        name="".join(it if it.isprintable() and it != "\\" else " " for it in name).replace("%", "%%").strip(),
        network="" if user else "Wants=network-online.target\nAfter=network-online.target\n",
        command=" ".join([program, *words]),
        user="" if user else f"User={getpass.getuser()}\n",
        target="default.target" if user else "multi-user.target",
    )


def notify(state: str) -> None:
    """Tell systemd, if it is listening. This never waits."""
    if sys.platform != "win32" and (address := os.environ.get("NOTIFY_SOCKET")):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto(state.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def _quoted(word: str) -> str:
    if word and all(it.isalnum() or it in "-_./:=,+" for it in word):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
