"""One setpoint following its schedule, through pauses, outages and changes of the clocks."""

import bisect
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qloop.controller.kernels.jit import bound
from qloop.controller.policy.track import (
    NEVER,
    POSITION,
    STOP,
    Floats,
    Track,
    advance,
    fill_ahead,
    in_periods,
    seek,
    track_of,
    value_at,
)
from qloop.controller.rig.schedule import DAY, Schedule
from qloop.controller.rig.schema import Rig, Setpoint
from qloop.controller.store.rows import LONG_GAP
from qloop.drivers.errors import InputError

DAYS_AHEAD = 14  # for which times of day are laid out on the calendar: further than any plan looks
POINTS_SHOWN = 200


class Follower:
    """`value` is the setpoint of the present period.

    `now` is always seconds since 1970, or None where time is a simulator's. Times of day and dates then count from
    their start, like any other schedule, so that a seed gives the same run on any day.
    """

    def __init__(self, rig: Rig, name: str, setpoint: Setpoint) -> None:
        assert setpoint.timetable
        self.name, self.setpoint, self.schedule, self._period = name, setpoint, setpoint.timetable, rig.period
        sensor = rig.follower(name)
        self.sensor = list(rig.sensors).index(sensor) if sensor else None
        self._plain = self.track = track_of(self.schedule, rig.period, rig.within(name, setpoint))
        self._advance = bound(advance, self.track, 0.0, 0.0)
        self._fill = bound(fill_ahead, self.track, np.zeros(1, np.int64), np.zeros((1, 1)), 0)
        self._origin: float | None = None  # when position 0 of `track` is, if the calendar places it
        self.restart()

    @property
    def by_calendar(self) -> bool:
        return self.schedule.kind != "elapsed"

    @property
    def programme(self) -> bool:
        """Whether it is a treatment that the device must go through, so that time without control does not count."""
        cyclic = self.schedule.repeat and not self.schedule.waits
        return not (self.by_calendar or cyclic or self.sensor is None)

    @property
    def waiting(self) -> bool:
        return bool(self._return or self.track.place[POSITION] == self.track.place[STOP])

    @property
    def finished(self) -> bool:
        return not (self.schedule.repeat or self.waiting) and bool(self.track.place[POSITION] >= self.track.times[-1])

    @property
    def position(self) -> float:
        """In the seconds of `schedule`."""
        seconds = float(self.track.place[POSITION]) * self._period
        if self.schedule.kind == "dated":
            return seconds + self.schedule.seconds[0]
        if self._origin is None:
            return seconds
        local = datetime.fromtimestamp(self._origin + seconds, self.schedule.zone)
        return local.hour * 3600.0 + local.minute * 60 + local.second

    def restart(self) -> None:
        self.held: float | None = None  # the setpoint, while paused
        self._return: Track | None = None  # the way back to a programme, after an outage
        self._reading = self._left_at = math.nan  # the last reading believed; the last before an outage
        self._until = -math.inf  # the calendar's schedule has been skipped up to this moment
        self._begun = False  # whether its first period has been given
        self._go(0.0)

    def tick(self, periods: int, readings: Sequence[float], now: float | None) -> None:
        """So many periods have passed. `readings` begin with those of the last tick, if it was believed."""
        reading = readings[self.sensor] if readings and self.sensor is not None else math.nan
        if periods > LONG_GAP and self.programme:  # the host slept, or lost the device
            self.interrupted(periods * self._period)
            periods, reading = 0, math.nan
        self.move(float(periods) if self._begun else 0.0, reading, now)
        self._begun = True

    def move(self, periods: float, reading: float, now: float | None) -> None:
        if not math.isnan(reading):
            if not math.isnan(self._left_at):
                self._return, self._left_at = self._way_back(reading), math.nan
            self._reading = reading
        if self.by_calendar:
            if now is not None:
                self._place(max(now, self._until))
                periods = 0.0
        elif self.held is not None:
            periods, reading = 0.0, math.nan
        if way := self._return:
            value = self._advance(way, periods, reading)
            if way.place[STOP] == NEVER:
                self._return = None
        else:
            value = self._advance(self.track, periods, reading)
        self.value = value if self.held is None else self.held

    def fill(self, periods: NDArray[np.int64], outlook: Floats, column: int) -> None:
        if self.held is None:
            self._fill(self._return or self.track, periods, outlook, column)
        else:
            outlook[:, column] = self.held

    def interrupted(self, seconds: float) -> None:
        """The device has been out of control for so long."""
        if self.programme:
            self._left_at = self._reading if math.isnan(self._left_at) else self._left_at
        elif self._begun and not self.by_calendar:
            self.move(max(0.0, seconds) / self._period, math.nan, None)

    def skip(self) -> None:
        """End a wait, or else go to the next point. The calendar catches up with a point that was taken early."""
        track = self.track
        if self._return:
            self._return = None
        elif self.waiting:
            self._advance(track, 0.0, value_at(track, track.place[STOP]))
        elif not len(times := self._coming()[0]):
            raise InputError(f"the schedule of {self.name} has no point left to skip to; restart or replace it")
        elif self._origin is None:
            self._go(float(times[0]))
        else:
            self._until = self._origin + float(times[0]) * self._period
            seek(track, float(times[0]))
        self.move(0.0, math.nan, None)

    def state(self) -> dict[str, Any]:
        times, indices = self._coming()
        here, points = self.track.place[POSITION], self.schedule.points
        ahead = [
            {
                "in": (at - float(here)) * self._period,
                "time": points[i][0],
                "value": points[i][1],
                "wait": len(points[i]) > 2,
            }
            for at, i in zip(times[:POINTS_SHOWN].tolist(), indices.tolist(), strict=False)
        ]
        return {
            "kind": self.schedule.kind,
            "ramp": self.schedule.ramp,
            "repeat": self.schedule.repeat or None,
            "value": self.value,
            "position": self.position,
            "paused": self.held is not None,
            "waiting": self.waiting,
            "finished": self.finished,
            "next": ahead[0] if ahead else None,
            "ahead": ahead,
        }

    def to_data(self) -> dict[str, Any]:
        """Its place. It is in seconds and indifferent to the points, so that an edited schedule can take it up."""
        position, stop, _ = self.track.place.tolist()
        reading = self._left_at if not math.isnan(self._left_at) else self._reading
        return {
            "seconds": position * self._period,
            "waiting": position == stop,
            "begun": self._begun,
            "held": self.held,
            "reading": None if math.isnan(reading) else reading,
            "returning": self._return is not None,
            "until": self._until if self._until > 0 else None,
        }

    def restore(self, data: dict[str, Any]) -> None:
        self.held, self._until = data["held"], data["until"] or -math.inf
        self._begun = data["begun"]
        self._go(float(in_periods(data["seconds"], self._period)))
        if self.waiting and not data["waiting"]:
            self.skip()
        if data["reading"] is not None:  # halfway back, what counts is how far it still is from the programme
            self._reading = self.value if data["returning"] else data["reading"]

    def _go(self, position: float) -> None:
        seek(self.track, position)
        self.move(0.0, math.nan, None)

    def _coming(self) -> tuple[Floats, NDArray[np.intp]]:
        """The positions of the points to come, for a round at most, and their indices in the schedule."""
        count, here = len(self.schedule.points), self.track.place[POSITION]
        if self.track is self._plain:
            seconds = np.array(self.schedule.seconds) - (
                self.schedule.seconds[0] if self.schedule.kind == "dated" else 0
            )
            times = in_periods(seconds, self._period)
            times = np.r_[times, times + self.track.repeat] if self.track.repeat else times
        else:
            times = self.track.times
        coming = np.flatnonzero(times > here)[:count]
        return times[coming], coming % count

    def _place(self, now: float) -> None:
        if self.schedule.kind == "dated":
            self._origin = self.schedule.seconds[0]
        elif self._origin is None or not 0 <= now - self._origin < DAY:
            self._origin = float(math.floor(now))
            moments = _on_calendar(self.schedule, now)
            values = np.resize(self.schedule.values, len(moments))
            self.track = self._plain._replace(
                times=in_periods(moments - self._origin, self._period), values=values, repeat=0.0
            )
        self.track.place[POSITION] = round((now - self._origin) / self._period, 6)

    def _way_back(self, reading: float) -> Track | None:
        """From where an outage has left the reading to the programme, no faster than the programme itself goes."""
        track = self.track
        goal = value_at(track, track.place[POSITION])
        drifted = abs(reading - goal) - abs(self._left_at - goal) > track.within
        if not (self._return or drifted) or not (track.ramp or self.schedule.waits):
            return None
        slopes = np.diff(track.values) / np.diff(track.times) * np.sign(goal - reading) if track.ramp else np.zeros(0)
        # Its latest ramp in that direction is the rate that the load is known to bear here.
        begun = slopes[(slopes > 0) & (track.times[: len(slopes)] <= track.place[POSITION])]
        length = max(1.0, abs(goal - reading) / begun[-1]) if len(begun) else 1.0
        times, place = np.array([0.0, length]), np.array([0.0, length, 0.0])
        return Track(times, np.array([reading, goal]), np.array([length, NEVER]), 1, 0.0, track.within, place)


def _on_calendar(schedule: Schedule, now: float) -> Floats:
    """When each time of day comes, from yesterday on.

    In an hour that comes twice, a point comes the first time. In an hour that is left out, it comes at the change.
    """
    seconds = np.array(schedule.seconds)
    today = datetime.fromtimestamp(now, UTC).astimezone(schedule.zone)
    midnight = datetime(today.year, today.month, today.day, tzinfo=schedule.zone)
    days = []
    for day in (midnight + timedelta(days=n) for n in range(-1, DAYS_AHEAD + 1)):
        start, end = day.timestamp(), (day + timedelta(days=1)).timestamp()
        usual = end - start == DAY and (day - timedelta(seconds=1)).timestamp() == start - 1
        days.append(start + seconds if usual else [_first(day + timedelta(seconds=it)) for it in schedule.seconds])
    return np.concatenate(days)


def _first(local: datetime) -> float:
    """The first moment at which the clocks show this time or a later one."""
    late, early = int(local.timestamp()), int(local.replace(fold=1).timestamp())
    if late <= early:
        return late
    # The time was left out. The change of the clocks lies between its two readings.
    return early + bisect.bisect_left(
        range(early, late), local, key=lambda it: datetime.fromtimestamp(it, local.tzinfo)
    )
