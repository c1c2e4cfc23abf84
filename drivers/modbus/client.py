"""Modbus requests and replies. pymodbus makes and reads the frames; they travel on our own port."""

import logging
import time

from qloop.drivers.errors import InputError
from qloop.drivers.transport.port import Port

try:
    from pymodbus import FramerType
    from pymodbus.client.base import ModbusBaseSyncClient
    from pymodbus.exceptions import ModbusException as ModbusException
    from pymodbus.framer import FramerRTU  # type: ignore[attr-defined]
    from pymodbus.transport import CommParams
except ImportError:
    raise InputError('the modbus driver needs pymodbus: pip install "qloop[modbus]"') from None

MOST_BYTES = 600  # in search of one reply; the longest frame has 260
LAST_READ, MIRRORED = 4, (5, 6)  # functions: those up to 4 read, and these two are answered with their own request
REFUSED = 0x80  # set in the function of an exception response

logging.getLogger("pymodbus").addHandler(logging.NullHandler())  # what it would print, we raise


class Client(ModbusBaseSyncClient):
    """pymodbus's own ports have no USB ids and no rfc2217://, and its serial read has no overall deadline.

    Some RS-485 adapters hear their own requests. Such an echo would confirm a write that no unit has heard, so it is
    looked for in every other request, and reads come first. Once there has been one, only what follows it counts.
    """

    port: Port

    def __init__(self, tcp: bool, timeout: float, gap: float) -> None:
        framer = FramerType.SOCKET if tcp else FramerType.RTU
        super().__init__(framer, 0, CommParams(timeout_connect=timeout), None, None, None)
        self._tcp, self._timeout, self._gap = tcp, timeout, gap
        self._deadline = self._heard = 0.0
        self._request = self._received = b""
        self._echoes = False

    def connect(self) -> bool:
        return True

    def send(self, request: bytes, addr: object = None) -> int:
        time.sleep(max(0.0, self._heard + self._gap - time.monotonic()))
        self.port.discard()
        self.port.write(request)
        self._deadline, self._request, self._received = time.monotonic() + self._timeout, request, b""
        return len(request)

    def recv(self, size: int | None) -> bytes:
        while True:
            data = self.port.read(self._deadline)
            self._heard, self._received = time.monotonic(), self._received + data
            if not data or len(self._received) > MOST_BYTES:
                raise TimeoutError
            if self._tcp:
                return data
            _, echo, rest = self._received.partition(self._request)
            self._echoes |= bool(echo) and self._request[1] not in MIRRORED
            if reply := find_reply(self._request, rest if self._echoes else self._received):
                return reply


def find_reply(request: bytes, data: bytes) -> bytes | None:
    """The RTU frame that answers a request, among stray bytes: a line that changes direction often leaves a 0x00."""
    unit, function = request[:2]
    for start in range(len(data) - 2):
        if data[start] == unit and data[start + 1] & ~REFUSED == function:
            size = 5 if data[start + 1] & REFUSED else 5 + data[start + 2] if function <= LAST_READ else 8
            frame = data[start : start + size]
            if len(frame) == size and FramerRTU.compute_CRC(frame) == 0:  # as it is over any frame with its own CRC
                return frame
    return None
