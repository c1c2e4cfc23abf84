"""From signals logged at any times to a row for each period."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qloop.controller.rig.schema import Rig, Sensor
from qloop.controller.safety.guard import needed_sensors
from qloop.controller.safety.readings import believable
from qloop.controller.store.rows import FALSE_READING, FIRST, HEAD, LINKED, LONG_GAP, Floats, Log
from qloop.drivers.errors import InputError

Marks = NDArray[np.bool_]

MAX_ROWS = 20_000_000
COARSEST = 2.5  # periods between samples, beyond which what happened between them is unknown


class Signal(NamedTuple):
    time: Floats  # rising, in seconds
    values: Floats  # NaN where it was not known
    held: bool = False  # each value lasts until the next; otherwise they are samples

    @property
    def usual(self) -> float:
        """The seconds from one row to the next."""
        waits = np.diff(self.time)
        return float(np.median(waits[waits > 0])) if waits.any() else 0.0


def resample(rig: Rig, source: str, signals: Mapping[str, Signal]) -> Log:
    """Readings at each tick and the mean outputs until the next. A long gap starts a new stretch."""
    ticks, first = _ticks(rig, source, {name: it for name, it in signals.items() if name not in rig.setpoints})
    log = Log(rig, np.full((len(ticks), len(HEAD) + len(rig.names)), np.nan))
    for name, signal in signals.items():
        if (sensor := rig.sensors.get(name)) and not sensor.discrete:
            signal = _believed(sensor, name in needed_sensors(rig), signal, ticks[first])
        if np.isfinite(signal.values).any():
            log.column(name)[:] = _at(rig, name, signal, ticks)
    known = np.asarray(np.isfinite(np.hstack([log.readings, log.outputs])).all(axis=1))
    log.readings[~known] = np.nan
    # Where nothing is known at the beginning of a stretch, or for long, the rows are left out.
    row = np.arange(len(ticks))
    last = np.maximum.accumulate(np.where(known, row, -1))
    following = np.minimum.accumulate(np.where(known, row, len(row))[::-1])[::-1]
    kept = known | ((last >= np.maximum.accumulate(first * row)) & (following - last <= LONG_GAP + 1))
    first |= np.append(True, ~kept[:-1])
    flags = np.where(known, np.where(first, FIRST, np.append(False, known[:-1]) * LINKED), FALSE_READING)
    for column, values in enumerate((ticks - ticks[0], flags, -1, 0)):
        log.data[:, column] = values
    for name, actuator in rig.actuators.items():
        np.nan_to_num(log.column(name), copy=False, nan=actuator.safe)
    return Log(rig, log.data if kept.all() else log.data[kept])


def parted(rig: Rig, time: Floats, starts: Marks) -> Floats:
    """Times with a long gap put in before each row that starts afresh."""
    return np.asarray(time + (np.cumsum(starts) - starts[0]) * (LONG_GAP + 1) * rig.period)


def _ticks(rig: Rig, source: str, signals: Mapping[str, Signal]) -> tuple[Floats, Marks]:
    """Their times, and which of them begin a stretch."""
    sampled = {name: it for name, it in signals.items() if not it.held}
    time = np.unique(np.concatenate([it.time for it in (sampled or signals).values()]))
    usual, span = max((it.usual for it in sampled.values()), default=0.0), time[-1] - time[0]
    if usual > COARSEST * rig.period or span < rig.period:
        raise InputError(
            f"{source}: its rows are {usual:g} s apart and span {span:g} s, which does not suit a period of "
            f"{rig.period:g} s; change that or, if the time is not in seconds, say so, as in --unit time=ms, min or day"
        )
    late, early = (
        max(signals, key=lambda it: signals[it].time[0]),
        min(rig.sensors, key=lambda it: signals[it].time[-1]),
    )
    if signals[late].time[0] > signals[early].time[-1] > signals[early].time[0]:
        raise InputError(f"{source}: {early} ends before {late} begins; export both for the same span of time")
    breaks = np.flatnonzero(np.diff(time) > LONG_GAP * rig.period) if sampled else np.empty(0, np.intp)
    begins, ends = time[np.append(0, breaks + 1)], time[np.append(breaks, -1)]
    periods = np.floor((ends - begins) / rig.period + 1.01)
    if periods.sum() > MAX_ROWS:
        raise InputError(f"{source}: it spans {periods.sum():,.0f} periods; the limit is {MAX_ROWS:,}")
    counts = periods.astype(np.intp)
    number = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(begins, counts) + rig.period * number, number == 0


def _believed(sensor: Sensor, needed: bool, signal: Signal, begins: Floats) -> Signal:
    """With NaN for each false reading."""
    stretches = np.split(signal.values, np.searchsorted(signal.time, begins[1:]))
    values = np.where(np.concatenate([believable(sensor, it, needed) for it in stretches]), signal.values, np.nan)
    if signal.held and len(values) > 2:
        # A reading that is logged whenever it changes cannot leap after a long wait, unless the logger was off.
        long, leaps = np.diff(signal.time) > COARSEST * signal.usual, np.abs(sensor.around(np.diff(signal.values)))
        off = np.flatnonzero(long & (leaps > COARSEST * np.nanmax(leaps[~long], initial=0)))
        return Signal(
            np.insert(signal.time, off + 1, signal.time[off] + signal.usual), np.insert(values, off + 1, np.nan), True
        )
    return signal._replace(values=values)


def _at(rig: Rig, name: str, signal: Signal, ticks: Floats) -> Floats:
    """A signal's column: NaN where it is not known."""
    good = np.isfinite(signal.values) | (signal.held and name not in rig.setpoints)
    time, values, sensor = signal.time[good], signal.values[good], rig.sensors.get(name)
    before = np.maximum(np.searchsorted(time, ticks + 1e-3 * rig.period) - 1, 0)
    after = np.minimum(before + 1, len(time) - 1)
    known = np.abs(ticks - time[before]) <= 0.1 * rig.period
    if signal.held:
        known |= time[before] <= ticks
    else:
        bridge = max(COARSEST * signal.usual, 1.01 * rig.period)  # the widest gap that is interpolated
        known |= (time[after] - time[before] <= bridge) & (time[before] <= ticks) & (ticks <= time[after])
    if name in rig.actuators:
        column = _means(time, np.clip(values, *rig.ends(name)), ticks, rig.period)
    elif signal.held:
        column = values[before]
    elif sensor and not (sensor.discrete or sensor.wrap):
        column = np.interp(ticks, time, values)
    else:
        column = values[np.where(time[after] - ticks < ticks - time[before], after, before)]
    return column if name in rig.setpoints else np.where(known, column, np.nan)


def _means(time: Floats, outputs: Floats, ticks: Floats, period: float) -> Floats:
    """Over the period after each tick, of outputs that each hold until the next. NaN if any of them is."""
    changes = np.append(True, outputs[1:] != outputs[:-1])
    time, outputs = time[changes], outputs[changes]
    a, b = (np.maximum(np.searchsorted(time, ticks + share * period) - 1, 0) for share in (1e-3, 1 - 1e-3))
    means, mixed = outputs[a], np.flatnonzero(a != b)
    edges, unknown = np.append(time, max(time[-1], ticks[-1]) + 2 * period), np.append(0, np.cumsum(np.isnan(outputs)))
    area = np.append(0.0, np.cumsum(np.nan_to_num(outputs) * np.diff(edges)))
    begin = np.maximum(ticks[mixed], time[0])
    mean = (np.interp(ticks[mixed] + period, edges, area) - np.interp(begin, edges, area)) / (
        ticks[mixed] + period - begin
    )
    mean = np.clip(mean.round(6), np.nanmin(outputs), np.nanmax(outputs))
    means[mixed] = np.where(unknown[b[mixed] + 1] > unknown[a[mixed]], np.nan, mean)
    return np.asarray(means)
