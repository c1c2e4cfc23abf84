"""Messages between a controller and its guardian, over a pair of pipes that nobody else holds."""

import contextlib
import pickle
import queue
import threading
from typing import IO, Any

_END = object()


class Channel:
    """A thread does the reading, because Windows cannot wait on a pipe with a time limit."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._outgoing = outgoing
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.ended = False  # the other side has hung up or died
        threading.Thread(target=self._listen, args=(incoming,), name="qloop-channel", daemon=True).start()

    def send(self, *message: object) -> None:
        """If the other side has gone, it is `receive` that says so."""
        data = pickle.dumps(message)
        with contextlib.suppress(OSError, ValueError):
            self._outgoing.write(data)
            self._outgoing.flush()

    def receive(self, within: float | None) -> Any:
        """The next message, or None after so many seconds. Raises `EOFError` once there can be no more."""
        try:
            message = self._messages.get(timeout=within)
        except queue.Empty:
            return None
        if message is _END:
            self._messages.put(_END)
            raise EOFError
        return message

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._outgoing.close()

    def _listen(self, incoming: IO[bytes]) -> None:
        try:
            with incoming, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
                while True:
                    self._messages.put(pickle.load(incoming))
        finally:
            self.ended = True
            self._messages.put(_END)
