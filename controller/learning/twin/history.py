"""The recent rows of a run, as the twin learner keeps them."""

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, HEAD, Floats, Log


class History:
    """The last `window` rows, in bounded memory. `count` is how many there have been."""

    def __init__(self, rig: Rig, window: int) -> None:
        self._rig, self._window = rig, window
        self._rows = np.zeros((2 * window, len(HEAD) + len(rig.names)))
        self._end = self.count = 0

    def add(self, flags: int, cost: float, signals: tuple[float, ...]) -> None:
        self._make_room()
        self._rows[self._end] = (self.count * self._rig.period, flags, 0.0, cost, *signals)
        self._end += 1
        self.count += 1

    def add_false(self, outputs: tuple[float, ...]) -> None:
        """A tick with a false reading. The outputs before it are taken to go on."""
        if self._end:
            self.add(FALSE_READING, 0.0, (*self._rows[self._end - 1, len(HEAD) : -len(outputs)], *outputs))

    def extend(self, data: Floats, count: int | None = None) -> None:
        """`count` is how many rows there have been in all, if these are only the last of them."""
        self.count = count or self.count + len(data)
        data = data[-self._window :].copy()
        data[:, 0], data[:, 2] = np.arange(self.count - len(data), self.count) * self._rig.period, 0.0
        self._make_room(len(data))
        self._rows[self._end : self._end + len(data)] = data
        self._end += len(data)

    def last(self, rows: int | None = None) -> Log:
        """A copy of the last so many rows, or of the whole window."""
        rows = self._window if rows is None else min(rows, self._window)
        return Log(self._rig, self._rows[max(0, self._end - rows) : self._end].copy())

    def _make_room(self, rows: int = 1) -> None:
        if self._end + rows > len(self._rows):
            self._rows[: self._window] = self._rows[self._end - self._window : self._end]
            self._end = self._window
