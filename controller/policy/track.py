"""A schedule as arrays, and the kernels that follow it. Time is counted in periods."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from qloop.controller.kernels.jit import portable
from qloop.controller.rig.schedule import Schedule

Floats = NDArray[np.float64]

# The entries of `Track.place`.
POSITION = 0  # where the present period begins
STOP = 1  # the next position at which to wait for the reading. Nothing beyond it has a known time.
SIDE = 2  # while waiting, the last reading less the value; otherwise 0
NEVER = 1e30
# What `echoed` remembers: how far the caller has kept to the schedule, and its first value.
UNHEARD, STEADY, ECHOING, DIFFERED = range(4)


class Track(NamedTuple):
    times: Floats  # rising. Before the first and after the last, the nearest value holds.
    values: Floats
    stops: Floats  # the times at which to wait, and then NEVER
    ramp: int  # 1 for straight lines between the points, 0 if each value holds
    repeat: float  # or 0
    within: float  # how near a reading must come to end a wait
    place: Floats  # all that changes


def track_of(schedule: Schedule, period: float, within: float) -> Track:
    """At its start, which is midnight for times of day and the first point for dates."""
    seconds, values, repeat = np.array(schedule.seconds), np.array(schedule.values), schedule.repeat
    seconds -= seconds[0] if schedule.kind == "dated" else 0.0
    stops = seconds[schedule.waits]
    if repeat and seconds[-1] - seconds[0] < repeat and (schedule.kind == "daily" or not schedule.ramp):
        # The last point of one round leads to the first of the next.
        seconds = np.r_[seconds[-1] - repeat, seconds, seconds[0] + repeat]
        values = np.r_[values[-1], values, values[0]]
    times, repeat = in_periods(seconds, period), float(in_periods(repeat, period))
    track = Track(
        times, values, np.r_[in_periods(stops, period), NEVER], int(schedule.ramp), repeat, within, np.zeros(3)
    )
    seek(track, 0.0)
    return track


def values_along(schedule: Schedule, period: float, seconds: Floats) -> Floats:
    """The setpoints of the periods that begin so long after the start, if nothing waits."""
    track, values = track_of(schedule, period, 0.0), np.empty((len(seconds), 1))
    track.place[STOP] = NEVER
    fill_ahead(track, np.round(seconds / period).astype(np.int64), values, 0)
    return values[:, 0]


def in_periods(seconds: ArrayLike, period: float) -> Floats:
    """Rounded, so that a point which falls on a tick is not put after it by the error of a division."""
    return np.round(np.asarray(seconds, np.float64) / period, 6)


def seek(track: Track, position: float) -> None:
    """Go straight to a position. A wait at that very position is still to come."""
    position = position % track.repeat if track.repeat else position
    track.place[:] = position, _next_stop(track, int(np.searchsorted(track.stops, position))), 0.0


@portable
def _next_stop(track: Track, index: int) -> float:
    stop: float = track.stops[index]
    if track.repeat > 0 and index == len(track.stops) - 1:
        stop = track.stops[0] + track.repeat
    return stop


@portable
def value_at(track: Track, position: float) -> float:
    if track.repeat > 0:
        position = position % track.repeat
    low, high = 0, len(track.times)
    while high - low > 1:  # bisection, for the last point that has been reached
        middle = low + (high - low) // 2
        if track.times[middle] <= position:
            low = middle
        else:
            high = middle
    value: float = track.values[low]
    if track.ramp and high < len(track.times) and position > track.times[low]:
        value += (track.values[high] - value) * (position - track.times[low]) / (track.times[high] - track.times[low])
    return value


@portable
def value_ahead(track: Track, periods: float) -> float:
    """The setpoint of the period that begins so many from now: a ramp's at its end, a held value at its start."""
    return value_at(track, min(track.place[POSITION] + periods + track.ramp, track.place[STOP]))


@portable
def fill_ahead(track: Track, periods: NDArray[np.int64], outlook: Floats, column: int) -> None:
    for i in range(len(periods)):
        outlook[i, column] = value_ahead(track, float(periods[i]))


@portable
def advance(track: Track, periods: float, reading: float) -> float:
    """Let time pass, and return the setpoint. `reading` is the last one believed, or NaN."""
    place = track.place
    place[POSITION] = min(place[POSITION] + periods, place[STOP])
    if place[POSITION] >= track.repeat > 0:
        place[STOP] = track.stops[0]
        place[POSITION] = min(place[POSITION] % track.repeat, place[STOP])
    if place[POSITION] == place[STOP]:
        error = reading - value_at(track, place[STOP])
        if abs(error) <= track.within or error * place[SIDE] < 0:  # it has arrived, or leapt past
            index = 0
            while track.stops[index] <= place[POSITION]:
                index += 1
            place[STOP] = _next_stop(track, index)
            place[SIDE] = 0.0
        elif abs(error) > 0:
            place[SIDE] = error
    return value_ahead(track, 0.0)


@portable
def echoed(heard: Floats, given: float, value: float) -> bool:
    """Whether a caller is reading out the schedule: it has never differed, and has changed along with it.

    `heard` is two numbers, which begin as 0.
    """
    if not abs(given - value) <= max(1e-6 * abs(value), 1e-9):  # it may have come through a 32-bit float
        heard[0] = DIFFERED
    elif heard[0] == UNHEARD:
        heard[0], heard[1] = STEADY, value
    elif heard[0] == STEADY and value != heard[1]:
        heard[0] = ECHOING
    return bool(heard[0] == ECHOING)
