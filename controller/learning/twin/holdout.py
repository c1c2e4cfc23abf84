"""Judging twins of any form on readings that they were not fitted to."""

import math
from typing import NamedTuple

import numpy as np

from qloop.controller.model.estimator import make_estimator
from qloop.controller.model.prediction import Track, forecast_errors, rms, track
from qloop.controller.model.record import Mask, Record, held
from qloop.controller.model.twin import Twin
from qloop.controller.store.rows import FALSE_READING, LINKED, Floats, Log

LONGEST_BLOCK = 40  # rows that are held out together: twice the horizon, so that their neighbours give little away
HORIZON = 20  # periods: about as far as a decision looks
PHASES = 4  # forecasts under way at any row, so that no error hangs on where one began
SETTLING = 4  # rows at the start of an episode, before speeds and lags are known
ASTRAY = 1.5  # times its usual error: a twin that misses by so much more is not borne out
RECENT = 100  # rows: enough to measure an error to within a tenth
# In squared errors over the usual, for finding when a twin began to miss: the level between borne out and not, and
# the most that one row counts for.
MISSING, WILD = 2.0, 16.0


def hide(log: Log, rows: Mask) -> Log:
    """With the readings of some rows marked as false."""
    data = log.data.copy()
    flags = data[:, 1].astype(np.int64) | FALSE_READING * rows
    data[:, 1] = flags & ~(LINKED * (rows | np.r_[False, rows][:-1]))
    return Log(log.rig, data, log.masks)


def ratio(ours: Floats, theirs: Floats) -> float:
    """Of the sizes of two tables of squared errors: the geometric mean over the sensors that have both, or NaN."""
    pairs = zip(map(_size, ours.T), map(_size, theirs.T), strict=True)
    logs = [math.log(a / b) for a, b in pairs if a > 0 and b > 0]
    return math.exp(sum(logs) / len(logs)) if logs else math.nan


class Holdout:
    """Of the log's rows from `old` on, which are fresh, every other block is hidden from the fit, the last among them.

    Blocks, and not the tail, so that a fit may draw on ground that only the fresh rows cover.
    """

    def __init__(self, log: Log, old: int) -> None:
        self.log, self.old, self.record = log, old, Record.of(log)
        self._rows = rows = np.arange(len(self.record.first))
        self.fresh: Mask = rows >= self.record.rows[old]
        block = int(np.clip(self.fresh.sum() // 5, 2, LONGEST_BLOCK))
        self.hidden: Mask = self.fresh & ((rows[-1] - rows) // block % 2 == 0) & ~self.record.first
        self.withheld: Mask = self.hidden[self.record.rows]  # the same, by row of the log

    def mark(self, twin: Twin) -> "Marks":
        record, rows, e = self.record, self._rows, make_estimator(self.log.rig, twin)
        followed, modelled = track(e, record), e.noise > 0
        known = np.column_stack([held(series) for series in record.readings.T])
        spans = np.array([it.span for it in self.log.rig.sensors.values()])  # no error counts as more
        age = rows - np.maximum.accumulate(np.where(record.first, rows, 0))

        def squares(restarts: Mask, followed: Track = followed) -> Floats:
            restarts = restarts | (age <= SETTLING)
            origins = np.maximum.accumulate(np.where(restarts, rows, 0))
            holding = record.readings - known[np.r_[0, origins[:-1]]]
            errors = np.where(modelled, forecast_errors(e, record, followed, restarts), holding)
            return np.where(age[:, None] > 1, np.minimum(np.abs(errors), spans) ** 2, np.nan)

        horizon = int(np.clip(len(rows) // 8, PHASES, HORIZON))
        ahead = np.mean([squares(rows % horizon == phase) for phase in range(0, horizon, horizon // PHASES)], axis=0)
        unloaded = followed._replace(points=followed.points.copy())  # a passing load must not last the whole free run
        unloaded.points[:, [i for i, state in enumerate(twin.states) if state.load]] = 0.0
        free = squares((rows - max(record.rows[self.old] - 1, 0)) % twin.facts.get("horizon", HORIZON) == 0, unloaded)
        return Marks(self, ahead, free, modelled)


class Marks(NamedTuple):
    """A twin's squared errors by row and sensor; NaN where none counts. A measured input is taken to hold its value."""

    holdout: Holdout
    ahead: Floats  # up to the horizon
    free: Floats  # running free from the first fresh row, as far as the twin's form allows
    modelled: Mask

    @property
    def loss(self) -> float:
        """On the hidden rows, for putting twins in order."""
        return sum(math.log(size) for errors in self.ahead.T if (size := _size(errors[self.holdout.hidden])) > 0)

    @property
    def usual(self) -> dict[str, float]:
        return self._by_sensor(self.ahead)

    def over(self, other: "Marks", rows: Mask) -> float:
        """These errors over another twin's, on the sensors that this one models."""
        return ratio(self.ahead[rows][:, self.modelled], other.ahead[rows][:, self.modelled])

    def free_error(self, rows: Mask) -> dict[str, float]:
        return self._by_sensor(self.free[rows])

    def mispredicted(self, twin: Twin, factor: float = ASTRAY) -> set[str]:
        """The sensors whose errors on the fresh rows, or on the latest of them, are over `factor` times the usual."""
        usual, fresh = twin.facts.get("usual", {}), self.ahead[self.holdout.fresh]
        found = (it for rows in (fresh, fresh[-RECENT:]) for it in self._by_sensor(rows).items())
        return {name for name, size in found if size > factor * usual.get(name, 0.0)}

    def onset(self, twin: Twin) -> int:
        """The fresh row of the log at which the errors grew beyond a twin's usual, by Page's cumulative sum."""
        usual = np.array([twin.facts.get("usual", {}).get(name) or np.nan for name in twin.sensors])
        excess = np.nansum(np.minimum(self.ahead / usual**2, WILD) - MISSING, axis=1)
        return self.holdout.old + int(np.argmin(np.cumsum(excess)[self.holdout.record.rows[self.holdout.old :]]))

    def _by_sensor(self, squares: Floats) -> dict[str, float]:
        sizes = zip(self.holdout.log.rig.sensors, map(_size, squares.T), self.modelled, strict=True)
        return {name: size for name, size, modelled in sizes if modelled and math.isfinite(size)}


def _size(squares: Floats) -> float:
    return rms(np.sqrt(squares))
