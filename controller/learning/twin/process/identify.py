"""From a log to a twin: when to fit again, on which rows, and how far to trust the readings."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.fit import EXACT, Fitter
from qloop.controller.learning.twin.process.guess import blank
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import RUN_IN, Record, knots_of
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.log import FALSE_READING, Log
from qloop.controller.rig.schema import Rig

FEWEST_ROWS = 20
CONVINCING = 12.0  # how much better than no response at all the first twin must score
PATIENCE = 1500  # rows; the first twin may miss by the share of this that has gone by
SURPRISING = 2.0  # times the misfit: fresh readings this far out call for a new fit
SETTLED = 240  # steps before which a surprise is put down to ignorance, not to a change in the device
MATURE = 3000  # steps after which a twin that fresh readings bear out is left alone
DOUBT = 0.04  # the error in its gain that the state estimate is made ready for


@dataclass(frozen=True)
class Finding:
    twin: Twin
    drifted: bool = False


def identify(
    log: Log, steps: int, fresh: int, previous: Twin | None, prior: Twin | None, vital: set[str]
) -> Finding | None:
    """The twin to use from now on, which may be `previous` itself. `vital` sensors get the longer search."""
    if len(log.transitions) < FEWEST_ROWS:
        known = previous or prior
        return Finding(known) if known else None
    if previous is None:
        twin = _fit(log, steps, 0, prior, prior, vital)
        return Finding(twin) if twin else None
    log = log[-max(steps - previous.since, FEWEST_ROWS) - 1 :] if previous.since else log
    surprised = [name for name in vital if _surprise(previous, log, name, fresh) > SURPRISING]
    age, then = steps - previous.since, previous.fitted - previous.since
    if not surprised and (age < 1.3 * then or then > MATURE):
        return Finding(previous)
    lost = previous.since or steps > len(log) + fresh  # rows that the twin was fitted on are no longer shown
    twin = _fit(log, steps, previous.since, previous, previous if lost else prior, vital) or previous
    if surprised and previous.fitted >= SETTLED and len(log) > fresh:
        # New ground is covered by fitting again. If no one twin fits the old rows and the new, the device changed.
        worse = [name for name in surprised if _surprise(twin, log, name, fresh, previous) > SURPRISING * 0.75]
        if worse:
            kept = max(_rows_since_change(previous, log, worse[0], fresh), 2 * FEWEST_ROWS)
            recent = log[-kept - min(RUN_IN, kept // 2) :]
            if after := _fit(recent, steps, steps - kept, previous, previous, vital):
                return Finding(after, drifted=True)
    return Finding(twin)


def _surprise(twin: Twin, log: Log, sensor: str, fresh: int, standard: Twin | None = None) -> float:
    """The misfit on the fresh rows or on all, whichever is worse, against what `standard` had when fitted."""
    record, usual = twin.record(log, sensor), (standard or twin).responses[sensor]
    errors = record.surprises(twin.responses[sensor], usual.loose)
    recent = record.rms(errors, record.rows[-min(max(fresh, FEWEST_ROWS), len(log))])
    return max(recent, record.rms(errors) if standard else 0.0) / max(usual.misfit, 10 * EXACT * usual.span)


def _rows_since_change(twin: Twin, log: Log, sensor: str, fresh: int) -> int:
    record, response = twin.record(log, sensor), twin.responses[sensor]
    errors = record.surprises(response, response.loose)[record.rows][-2 * fresh :]
    return len(errors) - int(np.argmin(np.cumsum(errors**2 - (SURPRISING * response.misfit) ** 2)))


def _fit(log: Log, steps: int, since: int, start: Twin | None, prior: Twin | None, vital: set[str]) -> Twin | None:
    """None if there is nothing to start from and some vital sensor has not yet been seen to respond."""
    rig = log.rig
    knots = {name: knots_of(actuator) for name, actuator in rig.actuators.items()}
    twin = Twin(rig.period, knots, {}, {}, since, steps)
    answered = False
    for name, sensor in rig.sensors.items():
        seen = log.column(name)[~log.marked(FALSE_READING)]
        if sensor.discrete:
            twin.constants[name] = float(np.sort(seen)[len(seen) // 2])
            continue
        record, known = twin.record(log, name), start.responses[name] if start else None
        low, high = float(seen.min()), float(seen.max())
        if prior:
            old = prior.responses[name]
            low, high = min(low, old.low), max(high, old.low + old.span)
        span = max(high - low, 1e-3 * sensor.span)
        fitter = Fitter(
            record, blank(low, span, _plain_drives(rig)), prior and prior.responses[name].rescaled(low, span)
        )
        best = fitter.search([known.rescaled(low, span)] if known else [], 14 if name in vital else 4)
        if not known and name in vital:
            clear = best.response.misfit < span * len(log) / PATIENCE
            answered |= clear and best.score < fitter.null().score - CONVINCING
        rest = known.rest if known and (since or steps > len(log)) else float(np.median(seen[:2]))
        twin.responses[name] = _finished(record, replace(best.response, rest=rest))
    return twin if answered or start else None


def _plain_drives(rig: Rig) -> np.typing.NDArray[np.float64]:
    rows = []
    for actuator in rig.actuators.values():
        knots = knots_of(actuator)
        drives = (knots - actuator.safe) / (np.ptp(knots) or 1.0)
        rows.append(np.pad(drives, (0, model.KNOTS - len(knots)), mode="edge"))
    return np.array(rows)


def _finished(record: Record, response: Response) -> Response:
    """Add what the sensor is like, and the correction that would best follow it if the twin were a little off."""
    seen = record.readings[np.isfinite(record.readings)]
    gaps = np.diff(np.unique(seen))
    even = len(gaps) > 2 and np.median(np.abs(gaps / gaps.min() - np.rint(gaps / gaps.min()))) < 0.05
    resolution = float(gaps.min()) if even and len(gaps) < 0.8 * len(seen) else 0.0
    jitter = np.var(np.diff(record.surprises(response, response.loose)[record.scored])) / 2
    noise = float(np.sqrt(max(jitter - resolution**2 / 12, 0.0)))

    paths, decay = response.paths.copy(), response.decay(0.5)
    paths[:, model.GAIN] *= 1 - DOUBT
    doubted = replace(response, paths=paths)
    # The estimate's two poles, as shares of the way to zero in a period.
    paces = itertools.combinations_with_replacement((0.015, 0.03, 0.06, 0.12, 0.25, 0.45), 2)
    corrections = [(max(1 - (1 - a) * (1 - b) / max(decay, 0.05), b / 2), a * b) for a, b in paces if b > 0.03]
    correction = min(corrections, key=lambda each: record.rms(record.surprises(doubted, each)))
    return replace(response, noise=noise, resolution=resolution, correction=correction)
