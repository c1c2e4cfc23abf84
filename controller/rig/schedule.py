"""A setpoint's schedule: its points as people write them, checked and put into seconds."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from functools import cached_property
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from qloop.drivers.errors import suggest

MAX_POINTS = 50_000  # a year of quarter hours, with room to spare
DAY = 86400.0
WAIT = "wait"

Kind = Literal["elapsed", "daily", "dated"]
Point = tuple[str, float] | tuple[str, float, str]  # a time, a value, and perhaps WAIT
Where = Callable[[int], str]  # names a point for a message, given its index

_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), DAY),
}
_TERM = re.compile(r"(\d{1,12}(?:\.\d+)?|\.\d+) ?([a-z]+) ?")
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d))? ?(am|pm)?")
_KINDS = {"elapsed": "a time from the start", "daily": "a time of day", "dated": "a date"}


@dataclass(frozen=True)
class Schedule:
    """`seconds` rise. They count from its start, from midnight or from 1970, as its kind is elapsed, daily or dated."""

    kind: Kind
    points: tuple[Point, ...]
    seconds: tuple[float, ...]
    ramp: bool
    repeat: float  # seconds, or 0 if the last value holds
    zone: tzinfo | None  # None is this computer's

    @cached_property
    def values(self) -> list[float]:
        return [point[1] for point in self.points]

    @cached_property
    def waits(self) -> list[int]:
        """The points at which it stands still until the reading has arrived."""
        return [i for i, point in enumerate(self.points) if WAIT in point[2:]]


def numbered(index: int) -> str:
    return f"point {index + 1}"


class BadPoint(ValueError):
    """Whoever knows where the points came from says which it was."""

    def __init__(self, index: int, cause: str, setpoint: str = "") -> None:
        super().__init__(f"{numbered(index)}: {cause}")
        self.index, self.cause, self.setpoint = index, cause, setpoint

    def told(self, where: Where) -> str:
        return f"{where(self.index)}: {self.cause}"


def tidy(points: Any) -> tuple[Point, ...]:
    """Points as TOML or JSON gives them, in one form. Raises `ValueError`, as `parse` does."""
    if not isinstance(points, list | tuple) or not points:
        raise ValueError('give points, as in [["0h", 20], ["1.5h", 95]], or the name of a CSV file')
    if len(points) > MAX_POINTS:
        raise ValueError(f"it has {len(points):,} points, and the limit is {MAX_POINTS:,}; keep those that matter")
    tidied: list[Point] = []
    for i, point in enumerate(points):
        if not isinstance(point, list | tuple) or len(point) < 2 or list(point[2:]) not in ([], [WAIT]):
            raise BadPoint(i, f'{point!r:.60} is not a point; write ["1h", 95] or ["1h", 95, "{WAIT}"]')
        when, value = point[:2]
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e30:
            raise BadPoint(i, f"{value!r:.40} is not a number; write one such as 20.5, without quotes")
        text = when.isoformat() if isinstance(when, date | time) else " ".join(str(when).split())
        tidied.append((text, float(value), WAIT) if point[2:] else (text, float(value)))
    return tuple(tidied)


def parse(points: Sequence[Point], ramp: bool, repeat: str | None, timezone: str | None) -> Schedule:
    zone = zone_named(timezone)
    first, seconds = None, list[float]()
    for i, (text, *_) in enumerate(points):
        before = seconds[-1] if seconds else -math.inf
        try:
            kind, at = _moment(str(text), zone, before)
        except ValueError as error:
            raise BadPoint(i, str(error)) from None
        if kind != (first := first or kind):
            raise BadPoint(i, f"{text!r} is {_KINDS[kind]}; write {_KINDS[first]}, as in the first point")
        if at <= before:
            cure = "give each time once" if at == before else "put the points in order of time"
            cure += ", each counted from the start" if kind == "elapsed" else ""
            raise BadPoint(i, f"{text!r} does not come after {points[i - 1][0]!r}; {cure}")
        if kind != "elapsed" and WAIT in points[i][2:]:
            raise BadPoint(i, 'the clock cannot wait; give times from the start, as in "1h"')
        seconds.append(at)
    assert first
    cycle = duration(repeat) if repeat else DAY if first == "daily" else 0.0
    if cycle is None or (repeat and not cycle):
        raise ValueError(f'repeat = {repeat!r:.40} is not a length of time; write one such as "24h"')
    if (first == "daily" and cycle != DAY) or (first == "dated" and cycle):
        raise ValueError("times of day come round every day, and dates never do; leave repeat out")
    if cycle and seconds[-1] > cycle:
        raise BadPoint(len(points) - 1, f"{points[-1][0]!r} is past repeat = {repeat!r}; lengthen that")
    if cycle and seconds[-1] == cycle and WAIT in points[-1][2:]:
        raise BadPoint(len(points) - 1, "the end of a round is the start of the next; wait at the first point")
    return Schedule(first, tuple(points), tuple(seconds), ramp, cycle, zone)


def duration(text: str) -> float | None:
    """The seconds in "90s", "1.5h" or "1h 30min". None if it is no such thing."""
    text = text.strip().lower()
    terms = _TERM.findall(text) if len(text) < 60 else []
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        return 0.0 if text == "0" else None
    return sum(float(number) * _UNITS[unit] for number, unit in terms)


def zone_named(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        cities = (it for it in sorted(available_timezones()) if it.lower().endswith("/" + str(name).lower()))
        cure = suggest(str(name), [next(cities, "Europe/Berlin")])
        raise ValueError(f"timezone = {name!r:.60} is not a name of the form Area/City; {cure}") from None


def _moment(text: str, zone: tzinfo | None, before: float) -> tuple[Kind, float]:
    if re.match(r"\d{4}-\d\d-\d\d", text):
        try:
            moment = datetime.fromisoformat(text)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
            # When the clocks go back an hour comes twice, and a tariff lists it twice.
            return "dated", moment.timestamp() if moment.timestamp() > before else moment.replace(fold=1).timestamp()
        except (ValueError, OverflowError, OSError):
            raise ValueError(f"{text!r:.40} is not a date; write it as 2030-01-31 06:30") from None
    if clock := _CLOCK.fullmatch(text.lower()):
        hour = int(clock[1]) % 12 + 12 * (clock[4] == "pm") if clock[4] else int(clock[1])
        at = hour * 3600.0 + int(clock[2]) * 60 + int(clock[3] or 0)
        if at > DAY or (clock[4] and int(clock[1]) > 12):
            raise ValueError(f'{text!r} is not a time of day; for a time from the start, write it as "25h 30min"')
        return "daily", at
    if (seconds := duration(text)) is None:
        raise ValueError(
            f'{text!r:.40} is not a time; write one from the start with its unit ("90s", "20min", "1.5h", "2d"), '
            'a time of day ("06:30") or a date ("2030-01-31 06:30")'
        )
    return "elapsed", seconds
