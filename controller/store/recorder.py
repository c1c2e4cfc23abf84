"""Where a loop's rows and events go."""

import struct
from collections import deque
from collections.abc import MutableSequence

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import HEAD, Log


class Codes(dict[int, int]):
    """A small number for each set of allowed actions, so that any set fits in one column of the log."""

    def __missing__(self, allowed: int) -> int:
        self[allowed] = code = len(self)
        return code


class Recorder:
    """Keeps rows in memory: all of them, or the last `keep`. A run's store drains one to disk."""

    def __init__(self, rig: Rig, keep: int | None = None) -> None:
        self.rig = rig
        self.pack = struct.Struct(f"<{len(HEAD) + len(rig.names)}d").pack
        self.rows: MutableSequence[bytes] = [] if keep is None else deque(maxlen=keep)
        self.events: deque[tuple[str, str]] = deque(maxlen=1000)
        self.codes = Codes()
        self.time = 0.0  # the device time at which the next loop starts

    def event(self, kind: str, message: str) -> None:
        self.events.append((kind, message))

    def log(self) -> Log:
        return Log(self.rig, unpack(self.rig, b"".join(self.rows)), {c: bits for bits, c in self.codes.items()})


def unpack(rig: Rig, rows: bytes | bytearray) -> np.typing.NDArray[np.float64]:
    return np.frombuffer(rows, dtype="<f8").reshape(-1, len(HEAD) + len(rig.names))
