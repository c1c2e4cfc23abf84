"""The time column of a log, as seconds."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from qloop.controller.sources.headings import split
from qloop.controller.sources.resample import COARSEST
from qloop.controller.tables import cells, times, units
from qloop.controller.tables.cells import Floats, Where
from qloop.drivers.errors import InputError

UNIX = 9e8, 4e9  # seconds: from 1998 to 2096
SERIAL = 36_000, 72_000  # days since 1900: the same years
MINUTES_A_DAY = 24 * 60

Say = Callable[[str], None]


def unit_in(heading: str) -> str:
    """Of "Time (ms)", "minutes", "elapsed_hours" or "TimeMs"; but "time of day" has none."""
    words = re.findall(r"[A-Z]?[a-zµ]+|[A-Z]+", heading)
    return split(heading)[1] if heading.endswith((")", "]")) else next((it for it in words if _is_unit(it)), "")


def from_numbers(
    text: Sequence[str], given: str, stated: str, decimal: str | None, period: float, where: Where, say: Say
) -> Floats:
    """`given` is the unit that the user gives, and `stated` that of the heading or the title."""
    values, written = cells.numbers(text, decimal, where)
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        return values
    first, step = float(distinct[0]), float(np.median(np.diff(distinct)))
    if not (unit := given or written or stated or _epoch_unit(first, step, period)):
        unit = "s"
        if 60 * step <= COARSEST * period:
            say(f"{where(0)}: the time is taken to be in seconds; if it is not, give --unit time=min, h or day.")
    try:
        return units.convert(values - first, unit, "s")
    except InputError as error:
        raise InputError(f"{where(0)}: {error}; say what it is in with --unit time=UNIT") from None


def from_short(text: Sequence[str], given: str, heading: str, period: float, where: Where, say: Say) -> Floats:
    """Times such as 14:05."""
    counts = times.sixtieths(text)
    said = given or next(iter(re.findall(r"(?i)\b(?:hh?:mm|mm?:ss)\b", heading)), "")
    hours = {"minute": True, "hour": True, "second": False}.get(units.canonical(said))
    hours = said.lower().startswith("h") if ":" in said else hours
    if hours is None and not given:
        hours = _in_hours(counts[np.isfinite(counts)], period)
        if hours is not None:
            form, other = ("hours and minutes", "s") if hours else ("minutes and seconds", "min")
            say(f"{where(0)}: {text[0]!r} is taken as {form}; if it is not, give --unit time={other}.")
    if hours is None:
        raise InputError(
            f"{where(0)}: {text[0]!r} could be hours and minutes, or minutes and seconds; "
            "say what it ends in with --unit time=min or --unit time=s"
        )
    return times.unwrap(60 * counts, times.DAY) if hours else times.unwrap(counts, 3600)


def _epoch_unit(first: float, step: float, period: float) -> str:
    """A Unix time says by its size what it counts, and so does a spreadsheet's date."""
    if SERIAL[0] < first < SERIAL[1] and times.DAY * step <= COARSEST * period:
        return "day"
    return next((it for k, it in enumerate(("s", "ms", "us", "ns")) if UNIX[0] < first / 1000**k < UNIX[1]), "")


def _in_hours(counts: Floats, period: float) -> bool | None:
    """Whether these count minutes rather than seconds. None if either could be."""
    if len(distinct := np.unique(counts)) < 2:
        return None
    step, leap = float(np.median(np.diff(distinct))), np.abs(np.diff(counts)).max()
    for turn, hours in ((MINUTES_A_DAY, True), (3600, False)):
        if distinct[-1] < turn <= leap + COARSEST * step:  # it goes round after 23:59, or after 59:59
            return hours
    suits_hours = 60 * step <= COARSEST * period
    from_zero, in_a_day = distinct[0] <= step, distinct[-1] < MINUTES_A_DAY
    to_midnight = in_a_day and distinct[-1] + COARSEST * step >= MINUTES_A_DAY
    if in_a_day and (to_midnight or not from_zero):  # like a clock on the wall
        return True if suits_hours else None
    return None if suits_hours else False  # like a stopwatch


def _is_unit(word: str) -> bool:
    return units.canonical(word) in units.TIMES and word.lower() != "day"
