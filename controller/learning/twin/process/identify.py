"""From a log to a twin: when to fit again, on which rows, and how far to trust the readings."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from qloop.controller.learning.twin.process import model
from qloop.controller.learning.twin.process.fit import EXACT, Fitter
from qloop.controller.learning.twin.process.guess import blank
from qloop.controller.learning.twin.process.model import Response
from qloop.controller.learning.twin.process.record import RUN_IN, Record, knots_of, padded
from qloop.controller.learning.twin.process.twin import Twin
from qloop.controller.rig.schema import Rig
from qloop.controller.store.rows import FALSE_READING, FIRST, Floats, Log

FEWEST_ROWS = 20
CONVINCING = 12.0  # how much better than no response at all the first twin must score
PATIENCE = 1500  # rows; the first twin may miss by the share of this that has gone by
SURPRISING = 2.0  # times the misfit: fresh readings this far out call for a new fit
SETTLED = 240  # steps before which a surprise is put down to ignorance, not to a change in the device
WATCHED = 300  # the most rows since the last fit that are checked
WAIT = 60  # steps of a changed device that are gathered before it is fitted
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
    log = _since(log, steps, previous.since)
    unseen = int(np.clip(steps - previous.fitted, max(fresh, FEWEST_ROWS), max(fresh, WATCHED)))
    surprised = [name for name in sorted(vital) if _surprised(previous, log, name, unseen)]
    age, then = steps - previous.since, previous.fitted - previous.since
    if not surprised and (age < 1.3 * then or then > MATURE):
        return Finding(previous)
    suspect = bool(surprised) and previous.fitted >= SETTLED and len(log) > unseen
    since = steps - _rows_since_change(previous, log, surprised[0], unseen) if suspect else 0
    if suspect and steps - since < WAIT:  # the offset estimate copes meanwhile, and a fault is left for the gate to see
        return Finding(previous)
    lost = previous.since or steps > len(log) + fresh  # rows that the twin was fitted on are no longer shown
    twin = _fit(log, steps, previous.since, previous, previous if lost else prior, vital) or previous
    # New ground is covered by fitting again. If no one twin fits the old rows and the new, the device has changed.
    if suspect and any(_irreconcilable(previous, twin, log, name, steps - since) for name in surprised):
        after = _fit(_since(log, steps, since), steps, since, previous, previous, vital)
        return Finding(after, drifted=True) if after else Finding(previous)
    return Finding(twin)


def _since(log: Log, steps: int, since: int) -> Log:
    """The rows after a step, and before them as many as it takes to fill the lags."""
    return log[-(steps - since) - RUN_IN :] if since else log


def _surprised(twin: Twin, log: Log, sensor: str, rows: int) -> bool:
    """Whether the twin misses the last rows by far more than it did those that it was fitted on."""
    record, response = twin.record(log, sensor), twin.responses[sensor]
    recent = record.rms(record.surprises(response, response.loose), slice(record.rows[-min(rows, len(log))], None))
    return recent > SURPRISING * max(response.misfit, 10 * EXACT * response.span)


def _irreconcilable(old: Twin, new: Twin, log: Log, sensor: str, rows: int) -> bool:
    """Whether a twin fitted on the last rows too does clearly worse, there or overall, than the old one used to."""
    record, before, after = new.record(log, sensor), old.responses[sensor], new.responses[sensor]
    split = record.rows[-rows]
    usual = max(record.rms(record.surprises(before, after.loose), slice(split)), min(before.misfit, after.misfit))
    return max(after.misfit, record.rms(record.surprises(after, after.loose), slice(split, None))) > 1.5 * usual


def _rows_since_change(twin: Twin, log: Log, sensor: str, rows: int) -> int:
    """How many of the last rows lie safely after the point where the misfit grew."""
    record, response = twin.record(log, sensor), twin.responses[sensor]
    errors = record.surprises(response, response.loose)[record.rows][-rows:]
    return len(errors) - int(np.argmin(np.cumsum(errors**2 - (SURPRISING * response.misfit) ** 2))) - 10


def _fit(log: Log, steps: int, since: int, start: Twin | None, prior: Twin | None, vital: set[str]) -> Twin | None:
    """None if there is nothing to start from and no vital sensor has yet been seen to respond."""
    rig = log.rig
    twin = Twin(rig.period, {name: knots_of(it) for name, it in rig.actuators.items()}, {}, {}, since, steps)
    answered = False
    for name, sensor in rig.sensors.items():
        seen = log.column(name)[~log.marked(FALSE_READING)]
        if sensor.discrete:
            twin.constants[name] = float(np.sort(seen)[len(seen) // 2])
            continue
        record, low, high = twin.record(log, name), float(seen.min()), float(seen.max())
        if record.scored.sum() < FEWEST_ROWS / 2:
            return None
        old = prior.responses[name] if prior else None
        if old:
            low, high = min(low, old.low), max(high, old.low + old.span)
        span = max(high - low, 1e-3 * sensor.span)
        fitter = Fitter(record, blank(low, span, _plain_drives(rig)), old and old.rescaled(low, span))
        known = start.responses[name] if start else None
        starts, share = [known.rescaled(low, span)] if known else [], float(np.clip(2 * span / sensor.span, 0.25, 1))
        best = fitter.search(starts, 14 if name in vital else 4, share)
        convincing = best.score < fitter.null().score - CONVINCING
        answered |= name in vital and convincing and best.response.misfit < span * len(log) / PATIENCE
        response = _finished(record, replace(best.response, rest=_rest(log, name, best.response, known)))
        if old:  # a quiet stretch says little about how fast the estimate has to be
            response = replace(response, correction=max(response.correction, old.correction, key=lambda k: k[1]))
        # Rows in which the outputs are not seen to matter must not undo what is known of them.
        twin.responses[name] = response if convincing or not known else known
    return twin if answered or start else None


def _plain_drives(rig: Rig) -> Floats:
    offsets = (knots_of(actuator) - actuator.safe for actuator in rig.actuators.values())
    return np.array([padded(each / (np.ptp(each) or 1.0)) for each in offsets])


def _rest(log: Log, sensor: str, response: Response, known: Response | None) -> float:
    """Where a run begins: a reading that the device has started from, or else where safe outputs would take it."""
    starts = log.column(sensor)[log.marked(FIRST) & ~log.marked(FALSE_READING)]
    y = response.scaled(starts if len(starts) else np.array([known.rest if known else response.low]))
    settled = y[np.argmin(np.abs(model.leak(response.body, y)))]
    body = response.body
    at_work = body[model.WARM] or not (len(starts) or known)
    for _ in range(30 if at_work and body[model.SLOPE] > 1e-3 else 0):
        settled = np.clip(settled - 0.3 * model.leak(body, settled) / body[model.SLOPE], *body[: model.LEAK])
    settled = np.clip(settled, *response.scaled(np.array(log.rig.ends(sensor))))
    return float(response.low + response.span * settled)


def _finished(record: Record, response: Response) -> Response:
    """Add what the sensor is like, and the correction that would best follow it if the twin were a little off."""
    body = response.body.copy()
    body[model.LEAK] -= record.predict(response, response.loose)[1]  # a free run has no offset estimate to help it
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
    return replace(response, body=body, noise=noise, resolution=resolution, correction=correction)
