"""A log as fitting needs it: one row for every period, whether or not a reading was taken."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qloop.controller.learning.twin.process.model import KNOTS, Response, follow
from qloop.controller.rig.schema import Actuator
from qloop.controller.store.rows import FALSE_READING, FIRST, LINKED, Floats, Log

LONGEST_GAP = 30  # periods that are bridged by supposing that the outputs were held
ALL = slice(None)
RUN_IN = 60  # rows that are not scored where a record begins in mid-run, with its lags unknown


def knots_of(actuator: Actuator) -> Floats:
    """The outputs at which the drive is fitted: the levels or, of many, a spread that includes the safe one."""
    levels = np.array(actuator.levels, np.float64)
    if len(levels) <= KNOTS:
        return levels
    return np.union1d(levels[np.linspace(0, len(levels) - 1, KNOTS - 1).round().astype(int)], actuator.safe)


def padded(drives: Floats) -> Floats:
    """Drives at an actuator's knots, as the columns of a path."""
    return np.pad(drives, (0, KNOTS - len(drives)), mode="edge")


def place(knots: Floats, outputs: Floats | float) -> Floats:
    """Outputs as fractional knot numbers."""
    return np.asarray(np.interp(outputs, knots, np.arange(len(knots))))


@dataclass(frozen=True, eq=False)
class Record:
    """One sensor's readings, NaN where there is none, beside the outputs."""

    readings: Floats
    places: Floats  # by actuator and row
    first: NDArray[np.bool_]
    scored: NDArray[np.bool_]
    rows: NDArray[np.intp]  # where each row of the log went

    @classmethod
    def of(cls, log: Log, sensor: str, knots: list[Floats]) -> "Record":
        """`log` has at least one row."""
        gaps = np.rint(np.diff(log.time, prepend=log.time[0]) / log.rig.period)
        begins = log.marked(FIRST) | (~log.marked(LINKED) & (gaps > LONGEST_GAP))
        midway, begins[0] = not begins[0], True
        rows = np.cumsum(np.where(begins | log.marked(LINKED), 1, np.maximum(gaps, 1)).astype(np.intp)) - 1
        readings = np.full(rows[-1] + 1, np.nan)
        readings[rows] = np.where(log.marked(FALSE_READING), np.nan, log.column(sensor))
        known = np.flatnonzero(np.isfinite(readings))
        first = np.zeros(len(readings), np.bool_)
        first[np.r_[known, 0][np.searchsorted(known, rows[begins])]] = True
        held = log.outputs[np.searchsorted(rows, np.arange(len(readings)), "right") - 1]
        places = np.array([place(each, outputs) for each, outputs in zip(knots, held.T, strict=True)])
        scored = np.isfinite(readings) & ~first
        if midway and (run_in := min(RUN_IN, len(scored) // 2)) > 1:
            scored[: run_in + 1], readings[1:run_in] = False, np.where(first, readings, np.nan)[1:run_in]
        return cls(readings, places, first, scored, rows)

    def predict(self, response: Response, correction: tuple[float, float]) -> tuple[Floats, float]:
        """Each reading as predicted a period before, and the mean offset."""
        y, predicted = response.scaled(self.readings), np.empty(len(self.readings))
        model = response.body, response.paths, response.delays
        offset = follow(*model, self.places, y, self.first, np.array(correction, np.float64), predicted)
        return response.low + response.span * predicted, offset

    def surprises(self, response: Response, correction: tuple[float, float]) -> Floats:
        """Readings less their predictions; 0 where a row is not scored."""
        return np.where(self.scored, self.readings - self.predict(response, correction)[0], 0.0)

    def rms(self, errors: Floats, rows: slice = ALL) -> float:
        return float(np.sqrt(np.sum(errors[rows] ** 2) / max(1, self.scored[rows].sum())))
