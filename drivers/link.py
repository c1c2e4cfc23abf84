"""Requests and replies over a port that may lose, damage, delay or add bytes."""

import random
from time import monotonic

from qloop.drivers.errors import DeviceError
from qloop.drivers.firmware.qloop_board.codec import decode, encode
from qloop.drivers.port import Port

FIRST_WAIT, LONGEST_WAIT = 0.05, 0.25  # seconds before a request is sent again
LEAST_TRIES = 4  # so that a pause of the host is not taken for the board's silence


class Refused(DeviceError):
    """The board did not carry out the request."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the board refused a request ({reason}); flash it again from `qloop sketch`")
        self.reason = reason


class Silence(DeviceError):
    """No reply came. `heard` is the last line that came instead."""

    def __init__(self, message: str, heard: bytes) -> None:
        super().__init__(message)
        self.heard = heard


class Link:
    """One request at a time, sent again until it is answered. The board acts on it once.

    The wait before sending again follows the round trips seen, for each kind of request: a slow sensor makes
    reading slow, but not setting. A second reply to one request shows that the board was slow, not the link lossy.
    """

    def __init__(self, port: Port) -> None:
        self.port = port
        self.shortest_wait = 0.01
        self.within = 3.0  # seconds for a whole exchange; a board that reboots is deaf for 2
        self.retries = 0
        self.sent = 0.0  # when the last request was first sent
        self._sequence = random.SystemRandom().randrange(256)  # unlike that of an earlier host's stray reply
        self._waits: dict[bytes, float] = {}
        self._last = b"", 0.0  # the kind of the last request, and how long its exchange took

    def ask(self, kind: bytes, fields: bytes = b"") -> list[bytes]:
        """The fields of the reply."""
        port = self.port
        self._sequence = sequence = (self._sequence + 1) & 255
        request = encode(kind, sequence, fields)
        self.sent = start = tried = monotonic()
        port.write(request)
        answer, tries, heard = kind.lower(), 1, b""
        wait = self._waits.setdefault(kind, FIRST_WAIT)
        while True:
            line = port.read_line(tried + wait)
            now = monotonic()
            if line:
                # A print with no line end, or a reply cut short, may come before the frame on its line.
                frame = decode(line) or decode(line[max(line.rfind(it + request[1:3]) for it in (answer, b"!")) :])
                if frame and frame[1] == sequence and frame[0] in (answer, b"!"):
                    break
                if frame and frame[1] == (sequence - 1) & 255:
                    self._waits[self._last[0]] = min(max(1.25 * self._last[1], self.shortest_wait), LONGEST_WAIT)
                heard = line
            if now >= tried + wait:
                if now - start >= self.within and tries >= LEAST_TRIES:
                    cure = "check its cable and power"
                    raise Silence(f"the board on {port.name} has not answered for {self.within:g} s; {cure}", heard)
                port.write(b"\n" + request)  # the line end clears half a request out of the board
                self.retries += 1
                tries, tried, wait = tries + 1, now, min(2 * wait, LONGEST_WAIT)
        # This settles at three round trips.
        self._waits[kind] = min(max(0.75 * (self._waits[kind] + now - tried), self.shortest_wait), LONGEST_WAIT)
        self._last = kind, now - start
        if frame[0] == b"!":
            raise Refused(b" ".join(frame[2]).decode())
        return frame[2]
