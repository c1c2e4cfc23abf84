"""Requests and replies over a port that may lose, damage, delay or add bytes."""

import random
from time import monotonic

from qloop.drivers.errors import DeviceError
from qloop.drivers.firmware.qloop_board.codec import Lines, decode, encode
from qloop.drivers.transport.port import Port

FIRST_WAIT = 0.05  # seconds
LONGEST_JUNK = 1024  # bytes of a line that is still searched for a frame
NEWLINE = ord("\n")
LEAST_TRIES = 4  # so that a pause of the host is not taken for the board's silence

Frame = tuple[bytes, int, list[bytes]]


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


class _Kind:
    def __init__(self, letter: bytes) -> None:
        self.answer, self.wait = letter.lower(), FIRST_WAIT
        self.bare = [encode(letter, sequence) for sequence in range(256)]  # the requests that have no fields


class Link:
    """One request at a time, sent again until it is answered. The board acts on it once.

    The wait before sending again follows the round trips seen, for each kind of request: a slow sensor makes
    reading slow, but not setting. A second reply to one request shows that the board was slow, not the link lossy.
    """

    def __init__(self, port: Port) -> None:
        self.port = port
        self.shortest_wait, self.longest_wait = 0.01, 0.25  # seconds before a request is sent again
        self.within = 3.0  # seconds for a whole exchange; a board that reboots is deaf for 2
        self.retries = 0
        self.sent = 0.0  # when the last request was first sent
        self._sequence = random.SystemRandom().randrange(256)  # unlike that of an earlier host's stray reply
        self._kinds = {letter: _Kind(letter) for letter in (b"H", b"N", b"S", b"R", b"K", b"P", b"Z", b"X")}
        self._retried = self._kinds[b"H"], 0.0  # the last exchange that may have had retries, and how long it took
        self._lines = Lines(LONGEST_JUNK)

    def ask(self, letter: bytes, fields: bytes = b"") -> list[bytes]:
        """The fields of the reply."""
        kind = self._kinds[letter]
        self._sequence = sequence = (self._sequence + 1) & 255
        request = encode(letter, sequence, fields) if fields else kind.bare[sequence]
        self.sent = tried = monotonic()
        data = self.port.exchange(request, kind.wait)
        frame = decode(data[:-1])  # as a rule the reply comes whole and alone
        if not frame or frame[1] != sequence or frame[0] != kind.answer or data[-1] != NEWLINE:
            frame, tried = self._persist(kind, request, data)
            self._retried = kind, monotonic() - self.sent
            if frame[0] != kind.answer:
                raise Refused(b" ".join(frame[2]).decode())
        if kind.wait != self.shortest_wait:
            kind.wait = self._bounded(0.75 * (kind.wait + monotonic() - tried))  # this settles at three round trips
        return frame[2]

    def _bounded(self, wait: float) -> float:
        return min(max(wait, self.shortest_wait), self.longest_wait)

    def _persist(self, kind: _Kind, request: bytes, data: bytes) -> tuple[Frame, float]:
        """Sift what comes, and send again, until the reply is there. Returns it, and when the last try was sent."""
        tries, tried, wait, heard = 1, self.sent, kind.wait, b""
        answers = kind.answer, b"!"
        while True:
            for heard in self._lines.feed(data):
                # A print with no line end, or a reply cut short, may come before the frame on its line.
                frame = decode(heard) or decode(heard[max(heard.rfind(it + request[1:3]) for it in answers) :])
                if frame and frame[1] == self._sequence and frame[0] in answers:
                    return frame, tried
                if frame and frame[1] == (self._sequence - 1) & 255:
                    slow, took = self._retried
                    slow.wait = self._bounded(1.25 * took)
            if (now := monotonic()) >= tried + wait:
                if now - self.sent >= self.within and tries >= LEAST_TRIES:
                    cause = f"the board on {self.port.name} has not answered for {self.within:g} s"
                    raise Silence(f"{cause}; check its cable and power", heard or data)
                self.port.write(b"\n" + request)  # the line end clears half a request out of the board
                self.retries += 1
                tries, tried, wait = tries + 1, now, min(2 * wait, self.longest_wait)
            data = self.port.read(tried + wait)
