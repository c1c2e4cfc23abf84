"""A log as a twin needs it: one row for every period, whether or not a reading was taken."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.store.rows import FALSE_READING, FIRST, LINKED, Floats, Log

Mask = NDArray[np.bool_]

LONGEST_GAP = 30  # periods that are bridged by supposing that the outputs were held


class Record(NamedTuple):
    readings: Floats  # NaN where there is none to believe
    outputs: Floats
    first: Mask  # where an estimate must begin afresh
    time: Floats
    rows: NDArray[np.intp]  # where each row of the log went

    @classmethod
    def of(cls, log: Log) -> "Record":
        """`log` has at least one row."""
        gaps = np.rint(np.diff(log.time, prepend=log.time[0]) / log.rig.period)
        begins = log.marked(FIRST) | (~log.marked(LINKED) & (gaps > LONGEST_GAP))
        begins[0] = True
        rows = np.cumsum(np.where(begins | log.marked(LINKED), 1, np.maximum(gaps, 1)).astype(np.intp)) - 1
        latest = np.searchsorted(rows, np.arange(rows[-1] + 1), "right") - 1
        readings = np.full((len(latest), len(log.rig.sensors)), np.nan)
        readings[rows] = np.where(log.marked(FALSE_READING)[:, None], np.nan, log.readings)
        # An estimate begins at the first row that has a reading from every sensor that ever gives one.
        known = np.isfinite(readings)
        whole = np.flatnonzero((known | ~known.any(axis=0)).all(axis=1))
        first = np.zeros(len(readings), np.bool_)
        first[np.r_[whole, 0][np.searchsorted(whole, rows[begins])]] = True
        readings[: np.argmax(first)], first[0] = np.nan, True
        return cls(readings, np.ascontiguousarray(log.outputs[latest]), first, log.time[latest], rows)


def held(series: Floats) -> Floats:
    """With each NaN replaced by the value before it, or at the beginning by the first that there is."""
    known = np.flatnonzero(np.isfinite(series))
    if not len(known):
        return np.zeros(len(series))
    return np.asarray(series[known[np.maximum(np.searchsorted(known, np.arange(len(series)), "right") - 1, 0)]])
