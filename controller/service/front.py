"""The loop's side of the HTTP process: starting it, answering it, and starting it again if it dies.

It is sent one ("listen", address, setup), and answers ("listening", address) or ("refused", errno). From then on it
asks (number, name, arguments), and is answered (number, HTTP status, body).
"""

import contextlib
import errno
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from qloop.controller.service.access import Address
from qloop.drivers.errors import InputError, QloopError
from qloop.drivers.guardian.channel import Channel

RESTART_AFTER = 1.0  # seconds

Handlers = Mapping[str, Callable[..., Any]]


class AddressUnavailable(InputError):
    """The port is busy, or the address is not this machine's yet. That may pass, so systemd is to try again."""

    exit_status = 1


class Front:
    """The process is started at once, so that it does its imports while the run is being opened."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._closing = threading.Event()
        self._spawn()

    def listen(self, setup: dict[str, Any], handlers: Handlers, complain: Callable[[str], None]) -> None:
        """Returns once `address` takes requests."""
        self._setup, self._handlers, self._complain = setup, handlers, complain
        self._bind()
        threading.Thread(target=self._work, name="qloop-front", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self._end()

    def _spawn(self) -> None:
        """In a process group of its own, which Ctrl-C does not reach."""
        command = [sys.executable, "-P", "-m", "qloop.controller.service.web"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        assert self.process.stdin and self.process.stdout
        self._channel = Channel(self.process.stdout, self.process.stdin)

    def _end(self) -> None:
        self.process.kill()
        self.process.wait()
        self._channel.hang_up()

    def _bind(self) -> None:
        self._channel.send("listen", self.address, self._setup)
        try:
            answer, detail = self._channel.receive(None)
        except EOFError:
            raise QloopError("the HTTP process ended as it was starting") from None
        if answer == "refused":
            cause = os.strerror(detail) if detail > 0 else "no such host"
            kind = AddressUnavailable if detail in (errno.EADDRINUSE, errno.EADDRNOTAVAIL) else InputError
            raise kind(f"cannot listen on {self.address}: {cause}; choose another address with --http")
        self.address = detail

    def _work(self) -> None:
        while True:
            with contextlib.suppress(EOFError):
                while True:
                    request = (self._channel, *self._channel.receive(None))
                    # Each has a thread, so that one that waits for the disk does not hold up a stop.
                    threading.Thread(target=self._answer, args=request, daemon=True).start()
            self._end()
            if self._closing.wait(RESTART_AFTER):
                return None
            try:
                self._spawn()
                self._bind()
                self._complain("the HTTP process died and has been started again; control went on")
            except (QloopError, OSError) as error:
                self._complain(str(error))
            if self._closing.is_set():
                return self._end()

    def _answer(self, channel: Channel, number: int, name: str, arguments: dict[str, Any]) -> None:
        try:
            channel.send(number, 200, self._handlers[name](**arguments))
        except QloopError as error:
            channel.send(number, 422 if isinstance(error, InputError) else 503, str(error))
        except Exception as error:  # a request that is never answered would look like a frozen service
            self._complain(cause := f"{name} failed: {error!r}")
            channel.send(number, 500, cause)
