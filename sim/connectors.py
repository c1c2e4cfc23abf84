"""What a virtual board is reached through: a pty, or a TCP port on loopback."""

import contextlib
import os
import select
import socket
import sys
import time
from pathlib import Path
from typing import Protocol

from qloop.drivers.errors import InputError
from qloop.drivers.transport.port import CHUNK, is_pty

NO_HOST_NAP = 0.005


class Connector(Protocol):
    port: str
    opened: int  # how many times a host has opened it

    def receive(self, timeout: float) -> bytes: ...

    def send(self, data: bytes) -> None:
        """Never blocks: as on a UART, what nobody takes is lost."""

    def close(self) -> None: ...


class Pty:
    """With `link`, the port is a symbolic link of that name, which a later Pty can take over."""

    def __init__(self, link: Path | None = None) -> None:
        if sys.platform == "win32":
            raise InputError("Windows has no ptys; give --tcp 0 for a socket:// port")
        import tty

        if link and os.path.lexists(link) and not (link.is_symlink() and is_pty(os.readlink(link))):
            raise InputError(f"{link} exists and is not a link to a pty; choose another name")
        self._fd, host_end = os.openpty()
        tty.setraw(host_end)
        self.port = self._path = os.ttyname(host_end)
        os.close(host_end)  # so that reads fail while no host has it open
        os.set_blocking(self._fd, False)
        self.opened, self._attended, self._link = 0, False, link
        if link:
            try:
                link.unlink(missing_ok=True)
                link.symlink_to(self._path)
            except OSError as error:
                self.close()
                raise InputError(f"cannot make the link {link}: {error.strerror}") from None
            self.port = str(link.absolute())

    def receive(self, timeout: float) -> bytes:
        try:
            data = os.read(self._fd, CHUNK) if select.select((self._fd,), (), (), timeout)[0] else None
        except OSError:
            data = b""
        if data == b"":
            time.sleep(NO_HOST_NAP)
        elif not self._attended:
            self.opened += 1
        self._attended = data != b""
        return data or b""

    def send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):
            os.write(self._fd, data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self._link and os.readlink(self._link) == self._path:
                self._link.unlink()
        os.close(self._fd)


class Tcp:
    """Serves one host at a time, and hangs up on a second. Port 0 is any free one."""

    def __init__(self, number: int) -> None:
        try:
            self._server = socket.create_server(("127.0.0.1", number))
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on port {number}: {error}; choose another, or 0 for any") from None
        self.number = self._server.getsockname()[1]
        self.port = f"socket://127.0.0.1:{self.number}"
        self.opened = 0
        self._host: socket.socket | None = None

    def receive(self, timeout: float) -> bytes:
        ready = select.select([self._server, self._host] if self._host else [self._server], (), (), timeout)[0]
        if self._host and self._host in ready:
            with contextlib.suppress(OSError):
                if data := self._host.recv(CHUNK):
                    return data
            self._host.close()
            self._host = None
        elif ready and self._host:
            self._server.accept()[0].close()
        elif ready:
            self._host = self._server.accept()[0]
            self._host.setblocking(False)
            self._host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.opened += 1
        return b""

    def send(self, data: bytes) -> None:
        if self._host:
            with contextlib.suppress(OSError):
                self._host.send(data)

    def close(self) -> None:
        if self._host:
            self._host.close()
        self._server.close()
