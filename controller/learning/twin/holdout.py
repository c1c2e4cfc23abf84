"""Judging twins of any form on readings that they were not fitted to."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.model.estimator import make_estimator
from qloop.controller.model.prediction import forecast_errors, rms, track
from qloop.controller.model.record import Mask, Record, held
from qloop.controller.model.twin import Twin
from qloop.controller.store.rows import FALSE_READING, LINKED, Floats, Log

LONGEST_BLOCK = 40  # rows that are held out together: twice the horizon, so that their neighbours give little away
HORIZON = 20  # periods: about as far as a decision looks
PHASES = 4  # forecasts under way at any row, so that no error hangs on where one began
SETTLING = 4  # rows at the start of an episode, before speeds and lags are known
ALL = slice(None)
RECENT = 100  # rows: enough to measure an error to within a tenth
FROZEN = 0.25  # of a twin's noise: a reading that is foreseen so much better by its last value is not being measured


class Marks(NamedTuple):
    """A twin's squared errors by row and sensor; NaN where none counts. A measured input is taken to hold its value."""

    next: Floats  # a period ahead
    ahead: Floats  # up to the horizon
    free: Floats  # running free from the first fresh row, as far as the twin's form allows
    modelled: Mask
    holdout: "Holdout"


def hide(log: Log, rows: Mask) -> Log:
    """With the readings of some rows marked as false."""
    data = log.data.copy()
    flags = data[:, 1].astype(np.int64) | FALSE_READING * rows
    data[:, 1] = flags & ~(LINKED * (rows | np.r_[False, rows][:-1]))
    return Log(log.rig, data, log.masks)


class Holdout:
    """Of the rows from `old` on, which are fresh, every other block is hidden from the fit, the last among them."""

    def __init__(self, log: Log, old: int) -> None:
        self.log, self._record = log, Record.of(log)
        self._rows = rows = np.arange(len(self._record.first))
        self._split = self._record.rows[old]
        self.fresh: Mask = rows >= self._split
        block = int(np.clip(self.fresh.sum() // 5, 2, LONGEST_BLOCK))
        self.hidden: Mask = self.fresh & ((rows[-1] - rows) // block % 2 == 0) & ~self._record.first
        self._age = rows - np.maximum.accumulate(np.where(self._record.first, rows, 0))
        self._horizon = int(np.clip(len(rows) // 8, PHASES, HORIZON))

    @property
    def rest(self) -> Log:
        return hide(self.log, self.hidden[self._record.rows])

    def mark(self, twin: Twin) -> Marks:
        record, e = self._record, make_estimator(self.log.rig, twin)
        followed, modelled = track(e, record), e.noise > 0
        known = np.column_stack([held(series) for series in record.readings.T])

        def squares(restarts: Mask) -> Floats:
            restarts = restarts | (self._age <= SETTLING)
            origins = np.maximum.accumulate(np.where(restarts, self._rows, 0))
            holding = record.readings - known[np.r_[0, origins[:-1]]]
            errors = np.where(modelled, forecast_errors(e, record, followed, restarts), holding)
            spans = np.array([it.span for it in self.log.rig.sensors.values()])  # no error counts as more
            return np.where(self._age[:, None] > 1, np.minimum(np.abs(errors), spans) ** 2, np.nan)

        phases = range(0, self._horizon, self._horizon // PHASES)
        ahead = np.mean([squares(self._rows % self._horizon == phase) for phase in phases], axis=0)
        free = squares((self._rows - max(self._split - 1, 0)) % twin.facts.get("horizon", HORIZON) == 0)
        return Marks(squares(np.ones(len(self._rows), np.bool_)), ahead, free, modelled, self)

    def ratio(self, ours: Floats, theirs: Floats, rows: Mask | slice = ALL) -> float:
        """Our error over theirs on some rows: the geometric mean over the sensors on which they differ. NaN if none."""
        pairs = [(_size(a[rows]), _size(b[rows])) for a, b in zip(ours.T, theirs.T, strict=True)]
        logs = [math.log(a / b) for a, b in pairs if a != b and a > 0 and b > 0]
        return math.exp(sum(logs) / len(logs)) if logs else math.nan

    def loss(self, marks: Marks) -> float:
        """For putting twins in order."""
        return sum(math.log(size) for errors in marks.ahead.T if (size := _size(errors[self.hidden])) > 0)

    def free_error(self, marks: Marks, fresh: bool = False) -> dict[str, float]:
        """On the hidden rows; or on all the fresh ones, for a twin that has seen none."""
        return self._by_sensor(marks, marks.free[self.fresh if fresh else self.hidden])

    def usual(self, marks: Marks) -> dict[str, float]:
        return self._by_sensor(marks, marks.ahead)

    def surprise(self, twin: Twin, marks: Marks) -> float:
        """The most by which the errors on fresh rows, or on the latest of them, exceed those usual for a twin."""
        usual, fresh = twin.facts.get("usual", {}), marks.ahead[self.fresh]
        found = (it for rows in (fresh, fresh[-RECENT:]) for it in self._by_sensor(marks, rows).items())
        return max((size / usual[name] for name, size in found if usual.get(name)), default=math.inf)

    def onset(self, twin: Twin, marks: Marks) -> int:
        """The row of the log at which a twin's errors grew, by the cumulative sum of their excess."""
        usual = np.array([twin.facts.get("usual", {}).get(name, np.nan) for name in twin.sensors])
        excess = np.nansum(np.minimum(marks.ahead / usual**2, 16) - 2, axis=1) * self.fresh
        return int(np.searchsorted(self._record.rows, self._split + np.argmin(np.cumsum(excess)[self._split :])))

    def answering(self, twin: Twin, marks: Marks) -> bool:
        """Whether the latest readings still answer the outputs. If not, what they teach is the sensor's fault."""
        rows = self._rows[self.fresh][-HORIZON:]
        still = np.diff(self._record.readings, axis=0, prepend=np.nan)[rows] ** 2
        return not any(
            _size(still[:, k]) < FROZEN * _size(marks.next[rows, k]) and _size(marks.next[rows, k]) > it.noise
            for k, it in enumerate(map(twin.readings.get, twin.sensors))
            if it
        )

    def _by_sensor(self, marks: Marks, squares: Floats) -> dict[str, float]:
        sizes = zip(self.log.rig.sensors, map(_size, squares.T), marks.modelled, strict=True)
        return {name: size for name, size, modelled in sizes if modelled and math.isfinite(size)}


def _size(squares: Floats) -> float:
    return rms(np.sqrt(squares))
