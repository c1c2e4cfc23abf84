"""Any span of a run, thinned for drawing.

Rows are summarised in blocks as they are stored, so that a long span is drawn without reading them. A block is a
row of numbers: the columns named below, and then for each signal its count, its sum, its least and its greatest.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, LIMITED, LINKED, MODES, Floats, Log

Clock = Literal["wall", "device"]

BLOCK_ROWS = 64  # blocks then take a twentieth of the rows' room, and a chart of 1,000 points reads 64,000 rows at most
WALL_ERROR = 0.5  # seconds: each of two rows is timed to within one commit

# Of its first row, and of its last: the number, the Unix time and the device time. Then the mode, and what adds up.
NUMBER, WALL, DEVICE, LAST, MODE, ROWS, STEPS, COST, FALSE, PAST_LIMIT, SIGNALS = 0, 1, 2, 3, 6, 7, 8, 9, 10, 11, 12
TIMES = {"wall": WALL, "device": DEVICE}


@dataclass(frozen=True)
class Span:
    """Buckets in order of time, each of one or more rows in one mode. Every array has an entry for each bucket."""

    rig: Rig
    start: Floats  # the time of its first row
    end: Floats  # the time of its last row, whose outputs held for one period more
    gap: NDArray[np.bool_]  # whether nothing was recorded between the bucket before and this one
    mode: list[str]
    rows: Floats
    steps: Floats
    cost: Floats  # the mean of its steps; NaN if it has none
    false_readings: Floats
    limited: Floats
    levels: Floats  # by bucket, then least, mean and greatest, then signal. False readings are left out.

    def __len__(self) -> int:
        return len(self.start)

    def low(self, name: str) -> Floats:
        return self.levels[:, 0, self.rig.names.index(name)]

    def mean(self, name: str) -> Floats:
        return self.levels[:, 1, self.rig.names.index(name)]

    def high(self, name: str) -> Floats:
        return self.levels[:, 2, self.rig.names.index(name)]


def width(rig: Rig) -> int:
    return SIGNALS + 4 * len(rig.names)


def summarise(first: int, log: Log, size: int = BLOCK_ROWS) -> Floats:
    """Blocks of at most `size` of these rows, which are numbered from `first`. None spans a gap or two modes."""
    assert log.wall is not None and log.modes is not None
    period, waits = log.rig.period, np.diff(log.wall)
    begins = np.zeros(len(log), np.bool_)
    begins[1:] = (np.diff(log.modes) != 0) | (np.diff(log.time) > _longest_step(period, "device"))
    begins[1:] |= (waits > _longest_step(period, "wall")) | (waits < 0)
    begins[0] = begins[-first % size :: size] = True  # so blocks are the same, however the rows were read
    starts = np.flatnonzero(begins)
    lasts = np.append(starts[1:], len(log)) - 1
    flags, signals = log.data[:, 1].astype(np.int64), log.data[:, -len(log.rig.names) :].T.copy()
    false = flags & FALSE_READING != 0
    signals[: len(log.rig.sensors), false] = np.nan
    known = np.isfinite(signals)
    signals[~known] = np.nan
    added = (flags & LINKED, log.cost, false, flags & LIMITED != 0, *known, *np.where(known, signals, 0.0))
    return np.column_stack(
        [
            *(column for rows in (starts, lasts) for column in (first + rows, log.wall[rows], log.time[rows])),
            log.modes[starts],
            lasts - starts + 1,
            *(np.add.reduceat(column, starts, dtype=np.float64) for column in added),
            *np.fmin.reduceat(signals, starts, axis=1),
            *np.fmax.reduceat(signals, starts, axis=1),
        ]
    )


def gather(rig: Rig, blocks: Floats, buckets: int, clock: Clock) -> Span:
    """Blocks merged into so many buckets of about equal length, and cut again at each gap and change of mode."""
    blocks = blocks[np.argsort(blocks[:, TIMES[clock]], kind="stable")]  # the wall clock may have been set back
    start, end = blocks[:, TIMES[clock]], blocks[:, LAST + TIMES[clock]]
    length = (end.max() - start[0]) / buckets if len(blocks) > buckets else 0.0
    gap = np.zeros(len(blocks), np.bool_)
    gap[1:] = start[1:] - np.maximum.accumulate(end)[:-1] > max(length, _longest_step(rig.period, clock))
    place = np.minimum((start - start[0]) // length, buckets - 1) if length else np.arange(len(blocks))
    cuts = np.flatnonzero(gap | (np.diff(place, prepend=-1) != 0) | (np.diff(blocks[:, MODE], prepend=-1) != 0))
    counts, sums, lows, highs = np.split(blocks[:, SIGNALS:], 4, axis=1)
    rows, steps, cost, false, limited = np.add.reduceat(blocks[:, ROWS:SIGNALS], cuts).T
    with np.errstate(invalid="ignore", divide="ignore"):
        cost, means = cost / steps, np.add.reduceat(sums, cuts) / np.add.reduceat(counts, cuts)
    levels = np.stack([np.fmin.reduceat(lows, cuts), means, np.fmax.reduceat(highs, cuts)], axis=1)
    modes = [MODES[int(code)] for code in blocks[cuts, MODE]]
    ends = np.maximum.reduceat(end, cuts)
    return Span(rig, start[cuts], ends, gap[cuts], modes, rows, steps, cost, false, limited, levels)


def _longest_step(period: float, clock: Clock) -> float:
    """Between two rows with no tick missed."""
    return 1.5 * period + (WALL_ERROR if clock == "wall" else 0.0)
