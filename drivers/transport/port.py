"""A serial port on which no call waits past its deadline, and every failure is a `DeviceError`."""

import contextlib
import errno
import os
import re
import select
import socket
import sys
import time
from typing import Any, Literal

import serial

from qloop.drivers.closing import Closing
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.firmware.qloop_board.codec import Lines as Lines

WRITE_WITHIN = 1.0  # seconds
POLL = 0.002  # the read timeout of ports that have no descriptor to wait on; changing it costs up to 50 ms
CHUNK = 4096

Lock = Literal["strict", "advisory", "none"]


class Port(Closing):
    """An open port: a path, a COM name, usb:VID:PID[:SERIAL] or a pyserial URL. Deadlines are `time.monotonic`.

    An advisory lock keeps out other qloop processes, and a strict one every program but root's. `settings` go to
    pyserial, as in parity="E". A port that fails closes itself, so that the device can come back under its name.
    """

    def __init__(
        self, name: str, baud: int = 115200, *, longest: int = 1024, lock: Lock = "advisory", **settings: Any
    ) -> None:
        self.name, self._longest = name, longest
        self._lines = Lines(longest)
        self._ready: list[bytes] = []
        self.path = resolve(name)
        if not self.path.lower().startswith("rfc2217://"):  # which refuses any write timeout
            settings = {"write_timeout": WRITE_WITHIN} | settings
        try:
            self.serial = serial.serial_for_url(self.path, baud, timeout=POLL, exclusive=lock != "none", **settings)
        except (ValueError, OverflowError) as error:
            raise InputError(f"cannot open {name}: {error}; check the port's name and baud rate") from None
        except Exception as error:  # pyserial lets termios.error and others through
            raise DeviceError(_why_not(name, error)) from None
        self._fd, self._poll = self._tune(lock), None
        if self._fd is not None and sys.platform == "linux":  # macOS cannot poll a tty
            poller = select.poll()
            poller.register(self._fd, select.POLLIN)
            self._poll = poller.poll

    def write(self, data: bytes) -> None:
        """Send all of `data`. If this fails, some of it may have gone."""
        try:
            if self._fd is not None:
                try:
                    data = data[os.write(self._fd, data) :]
                except BlockingIOError:
                    time.sleep(POLL)
            if data:
                self.serial.write(data)
        except serial.SerialTimeoutException:
            self.close()
            raise DeviceError(f"{self.name} has stopped taking data; unplug the device and plug it in again") from None
        except OSError as error:
            raise self._lost(error) from None

    def read(self, deadline: float) -> bytes:
        """The bytes that have come, as soon as there are any, or none at the deadline. It always looks once."""
        try:
            while True:
                if self._fd is None:
                    if not self.is_open:
                        raise serial.PortNotOpenError()
                    data: bytes = self.serial.read(min(CHUNK, self.serial.in_waiting or 1))
                elif not select.select((self._fd,), (), (), max(0.0, deadline - time.monotonic()))[0]:
                    return b""
                elif not (data := os.read(self._fd, CHUNK)):
                    raise ConnectionError("the other end has gone, or another program is reading it")
                if data or time.monotonic() >= deadline:
                    return data
        except BlockingIOError:
            return b""
        except OSError as error:
            raise self._lost(error) from None

    def exchange(self, data: bytes, within: float) -> bytes:
        """`write`, then `read` for so many seconds, with less work when nothing goes wrong."""
        written = 0
        if self._fd is not None and self._poll:
            try:
                written = os.write(self._fd, data)
                if written == len(data) and not self._poll(within * 1000):
                    return b""
                if written == len(data) and (reply := os.read(self._fd, 256)):
                    return reply
            except OSError:
                pass  # the calls below meet it again, and explain it
        self.write(data[written:])
        return self.read(time.monotonic() + within)

    def read_line(self, deadline: float) -> bytes | None:
        """The next whole line without its end, or None at the deadline, even if bytes keep coming."""
        while not self._ready:
            self._ready = self._lines.feed(self.read(deadline))
            if not self._ready and time.monotonic() >= deadline:
                return None
        return self._ready.pop(0)

    def discard(self) -> None:
        """Forget what has come so far, half a line included."""
        self._lines, self._ready = Lines(self._longest), []
        deadline = time.monotonic() + 0.05
        while self.read(0.0) and time.monotonic() < deadline:
            pass

    @property
    def is_open(self) -> bool:
        return bool(self.serial.is_open)

    def close(self) -> None:
        self._fd = None
        with contextlib.suppress(OSError):
            self.serial.close()

    def _tune(self, lock: Lock) -> int | None:
        """Ask for low latency. Returns the descriptor if there is one: pyserial's read takes twice as long."""
        if (stream := getattr(self.serial, "_socket", None)) is not None:
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "win32" or ("://" in self.path and not self.path.lower().startswith("socket://")):
            return None
        import fcntl
        import termios

        with contextlib.suppress(AttributeError, NotImplementedError, ValueError):  # Linux only, and not on a pty
            self.serial.set_low_latency_mode(True)
        # A pty would keep the flag after our death, and so lock out the next run.
        if lock == "strict" and stream is None and not is_pty(os.path.realpath(self.path)):
            with contextlib.suppress(OSError):
                fcntl.ioctl(self.serial.fileno(), termios.TIOCEXCL)
        return int(self.serial.fileno())

    def _lost(self, error: OSError) -> DeviceError:
        cause = error if self.is_open else "it is closed"
        self.close()
        return DeviceError(f"lost {self.name} ({cause}); check its cable and power, and that no other program uses it")


def is_pty(path: str) -> bool:
    return bool(re.match(r"/dev/(pts/|ttys\d)", path))


def resolve(name: str) -> str:
    """What pyserial calls the port now. A USB id is looked up afresh, and nothing is opened."""
    if not name.lower().startswith("usb:"):
        if re.match(r"(?i)socket://|rfc2217://", name) and not re.fullmatch(r"\w+://[^?]+:\d{1,5}/?(\?.*)?", name):
            raise InputError(f"port {name}: give a host and a port number, as in socket://localhost:4000")
        return name
    if not (parts := re.fullmatch(r"(?i)usb:([0-9a-f]{1,4}):([0-9a-f]{1,4})(?::(.+))?", name)):
        raise InputError(f"port {name}: write it as usb:VID:PID or usb:VID:PID:SERIAL in hex, as in usb:2341:0043")
    from serial.tools.list_ports import comports

    ids = int(parts[1], 16), int(parts[2], 16)
    found = [it for it in comports() if (it.vid, it.pid) == ids and parts[3] in (None, it.serial_number)]
    if not found:
        raise DeviceError(_missing(name))
    if len(found) > 1:
        choices = ", ".join(f"{it.device} (serial number {it.serial_number})" for it in found)
        raise DeviceError(f"{name} matches several ports: {choices}; add :SERIAL or name the path")
    return str(found[0].device)


def _missing(name: str) -> str:
    from serial.tools.list_ports import comports

    seen = ", ".join(found.device for found in comports()) or "none"
    return f"there is no port {name}; plug the device in, or find its name with `qloop ports` (seen now: {seen})"


def _why_not(name: str, error: Exception) -> str:
    number = getattr(error, "errno", None)
    # On Windows pyserial keeps only the error's text, and a port in use is "denied".
    if number in (errno.ENOENT, errno.ENODEV, errno.ENXIO) or "FileNotFoundError" in str(error):
        return _missing(name)
    if number in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        return f"{name} is busy: another program has it in use; stop that one (another qloop, or a serial monitor)"
    if number in (errno.EACCES, errno.EPERM):
        return (
            f"permission denied for {name}; join the group that owns it (on Debian: sudo usermod -aG dialout $USER) "
            "and log in again"
        )
    if "://" in name:
        return f"cannot reach {name} ({error.__context__ or error}); check that its server runs and is not in use"
    return f"cannot use {name} as a serial port ({error}); find the right name with `qloop ports`"
