"""The quick test, for a device that integrates: a load carries it off while the pulses are still clearing its sensor.

A signal's *bend* is its smoothed second difference. A probe that has come off, frozen or shorted falls away from the
estimate, and from then on only flattens out. So a disputed reading is alive if it has flattened and then bends away
again, just when a cut in the drive bends the estimate, and by about as much. One cut cannot tell a probe that is half
in contact from a sound one, so a device that can wait for the pulses does.
"""

from qloop.controller.kernels.jit import portable
from qloop.controller.safety.guard import Record
from qloop.controller.safety.witness import DISPUTED, WEAKEST, Witness


@portable
def away(c: Record) -> float:
    """1 if the reading has lately moved up from its estimate, and -1 if down, whichever side of it it now is."""
    return 1.0 if 2 * c.error > c.above + c.below else -1.0


@portable
def watch_bends(w: Witness, s: int, c: Record) -> None:
    """Take in a period, and set `followed` if a disputed sensor has just passed."""
    side = away(c)
    before = side * _bend(w, 2 * s + 1)
    _smooth(w, 2 * s, c.estimate, c.pace)
    _smooth(w, 2 * s + 1, c.estimate + c.error, c.pace)
    due, seen, clear = side * _bend(w, 2 * s), side * _bend(w, 2 * s + 1), c.least_bend * max(c.noise, c.jitter)
    if seen < 0 and w.estimator.load[s] >= 0:
        c.load = w.estimator.point[int(w.estimator.load[s])]
    c.flattened = c.standing == DISPUTED and (c.flattened or seen < 0)
    c.followed = c.flattened and max(WEAKEST * due, clear, before) < seen < due / WEAKEST


@portable
def drop_load(w: Witness, s: int, sign: float) -> None:
    """Stop a load from carrying the estimate that way, or it would use up the room that a push and its cut need.

    Nothing is lost. If the reading lies and the load is still there, no safe output would hold the device either.
    """
    i, balance = int(w.estimator.load[s]), w.checks[s].balance
    if i >= 0 and sign * (w.point[i] - balance) > 0:
        w.point[i] = balance


@portable
def forget_the_cut(w: Witness, s: int) -> None:
    """Only the load from before the cut is proved, since the probe may have failed just then."""
    if w.estimator.load[s] >= 0:
        w.estimator.point[int(w.estimator.load[s])] = w.checks[s].load


@portable
def start_straight(w: Witness, s: int, c: Record) -> None:
    for k in range(3 if c.pace else 0):
        w.lags[2 * s, k] = w.lags[2 * s + 1, k] = c.estimate


@portable
def _smooth(w: Witness, row: int, value: float, pace: float) -> None:
    for k in range(3):
        w.lags[row, k] += pace * (value - w.lags[row, k])
        value = w.lags[row, k]


@portable
def _bend(w: Witness, row: int) -> float:
    """Three lags in a row trail a straight line by equal steps, so their second difference shows only its curvature."""
    return float(w.lags[row, 0] - 2 * w.lags[row, 1] + w.lags[row, 2])
