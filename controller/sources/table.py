"""A CSV log as samples of a rig's signals, in the rig's units."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.sources.rows import parted
from qloop.controller.store.rows import Floats
from qloop.controller.tables import cells, units
from qloop.controller.tables.sheet import Sheet, open_sheet
from qloop.drivers.errors import InputError, suggest

TIME = "time"
_TIME_NAMES = ("time", "elapsedtime", "elapsed", "timestamp", "datetime", "seconds", "t", "millis", "date")


@dataclass(frozen=True)
class Reading:
    """What the user says about logs, beyond what they say themselves."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a signal or "time" → a heading, or a number from 1
    units: Mapping[str, str] = field(default_factory=dict)  # a signal or "time" → the unit that its column is in
    decimal: str | None = None
    interval: float | None = None  # seconds between rows, for a log with no time


def read_samples(rig: Rig, path: Path, how: Reading, say: Callable[[str], None]) -> tuple[Floats, dict[str, Floats]]:
    """Rising times in seconds, and the column of every sensor and actuator and of any setpoint that has one."""
    names = [*rig.names, TIME]
    for name in (*how.columns, *how.units):
        if name not in names:
            raise InputError(f"the rig has no signal {name!r}; {suggest(name, names)}")
    sheet = open_sheet(path, lambda row: sum(bool(_find(row, how.columns.get(name, name))) for name in names))
    places = _match(rig, sheet, how)
    lines, found = sheet.columns(list(places.values()))
    if len(lines) < 2:
        raise InputError(f"{path}: the table has fewer than two rows")
    text = dict(zip(places, found, strict=True))
    decimal = how.decimal or cells.decimal_mark(found, sheet.separator)

    def where(name: str) -> cells.Where:
        return lambda row: f"{path}, line {lines[row]}, {_title(sheet, places[name])}"

    def column(name: str, wanted: str) -> Floats:
        values, written = cells.numbers(text[name], decimal, where(name))
        heading = sheet.header[places[name]] if sheet.header else ""
        unit = how.units.get(name) or written or _split(heading)[1]
        if name == TIME and not unit:
            unit = "ms" if _key(heading) == "millis" else ""
        if name != TIME and (scale := re.fullmatch(r"(-?\d+(?:\.\d+)?)\.\.(-?\d+(?:\.\d+)?)", unit)):
            (low, high), first, last = rig.ends(name), float(scale[1]), float(scale[2])
            return low + (values - first) * (high - low) / ((last - first) or np.nan)
        if not unit or not wanted:
            return values
        try:
            return units.convert(values, unit, wanted)
        except InputError as error:
            raise InputError(f"{where(name)(0)}: {error}; say what it is in with --unit {name}=UNIT") from None

    if TIME not in places:
        time: Floats = np.arange(len(lines), dtype=np.float64) * float(how.interval or 0)
    elif cells.is_stamp(text[TIME]):
        dated = map(" ".join, zip(text["_date"], text[TIME], strict=True)) if "_date" in text else text[TIME]
        time = cells.stamps(list(dated), where(TIME))
    else:
        time = column(TIME, "s")
    keep = _ordered(time, text.get(TIME, ()), where(TIME))
    samples = {name: column(name, rig.unit(name))[keep] for name in rig.names if name in places}
    for name, values in samples.items():
        if name not in rig.setpoints:
            _require_plausible(rig, name, values, f"{path}, {_title(sheet, places[name])}", name in how.units)
        low, high = rig.ends(name)
        if name in rig.actuators and ((values < low) | (values > high)).any():
            say(f"{path}: {name} is taken to saturate at its levels, {low:g} to {high:g}; the log goes beyond.")
    if missing := sum(int(np.isnan(values).sum()) for name, values in samples.items() if name not in rig.setpoints):
        say(f"{path}: {missing} cell(s) hold no number, and are left out.")
    starts = np.array(text["_first"])[keep] == "1" if "_first" in text else np.zeros(len(keep), np.bool_)
    return parted(rig, time[keep] - time[keep[0]], starts), samples


def _key(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def _split(heading: str) -> tuple[str, str]:
    """A heading's name and unit: T1 (°C), T1 [degC] or T1_C."""
    heading = unicodedata.normalize("NFKC", heading)
    if match := re.fullmatch(r"(.+?)\s*[(\[](.*)[)\]]\s*", heading, re.DOTALL):
        return match[1], match[2]
    match = re.fullmatch(r"(.+)[\s_/]([^\s_/]+)", heading.strip())
    return (match[1], match[2]) if match and units.canonical(match[2]) in units.COMMON.values() else (heading, "")


def _find(header: list[str], name: str) -> list[int]:
    """The columns of this name, spelt as it is or, failing that, in any way."""
    if name.isdecimal():
        return []
    exact = [i for i, heading in enumerate(header) if name in (heading.strip(), _split(heading)[0])]
    alike = [i for i, heading in enumerate(header) if _key(name) in (_key(heading), _key(_split(heading)[0]))]
    return exact or (alike if _key(name) else [])


def _title(sheet: Sheet, place: int) -> str:
    return f"column {sheet.header[place]!r}" if sheet.header else f"column {place + 1}"


def _match(rig: Rig, sheet: Sheet, how: Reading) -> dict[str, int]:
    places: dict[str, int] = {}
    for name in (*rig.names, *([] if how.interval else [TIME])):
        given = how.columns.get(name)
        if given and given.isdecimal():
            if not 1 <= int(given) <= sheet.width:
                raise InputError(f"{sheet.path}: --column {name}={given}: its columns are 1 to {sheet.width}")
            found = [int(given) - 1]
        else:
            spellings = [given] if given else _TIME_NAMES if name == TIME else [name]
            free = ([i for i in _find(sheet.header, each) if given or i not in places.values()] for each in spellings)
            found = next(filter(None, free), [])
        if len(found) > 1:
            both = " and ".join(str(i + 1) for i in found)
            raise InputError(f"{sheet.path}: columns {both} could each be {name}; choose with --column {name}=NUMBER")
        if found:
            places[name] = found[0]
        elif given or name not in rig.setpoints:
            has = "its columns are " + ", ".join(map(repr, sheet.header[:20])) if sheet.header else "it has no header"
            other = ", or give --interval SECONDS" if name == TIME else ""
            raise InputError(
                f"{sheet.path}: no column for {given or name} ({has}); "
                f"name one with --column {name}=HEADING or --column {name}=NUMBER, counting from 1{other}"
            )
    dates = [i for i in _find(sheet.header, "date") if i not in places.values()]
    for i in _find(sheet.header, "first"):  # as `qloop export` marks the beginning of an episode
        places |= {} if i in places.values() else {"_first": i}
    return places | ({"_date": dates[0]} if dates and TIME in places and TIME not in how.columns else {})


def _ordered(time: Floats, text: tuple[str, ...], where: cells.Where) -> np.typing.NDArray[np.intp]:
    """The rows that have a time, oldest first. Rows below the last such are a footer."""
    keep = np.flatnonzero(np.isfinite(time))
    for row in np.flatnonzero(~np.isfinite(time[: keep[-1] if len(keep) > 1 else None])).tolist():
        if re.search(r"\d", text[row]) or len(keep) < 2:
            raise InputError(f"{where(row)}: {text[row]!r} is not a time; write seconds, or 2030-01-31 12:00:00")
    if (np.diff(time[keep]) < 0).mean() > 0.5:
        keep = keep[::-1]
    for row in keep[1:][np.diff(time[keep]) < 0]:
        raise InputError(f"{where(row)}: the time goes back to {text[row]!r}; sort the log, or cut it in two there")
    return keep


def _require_plausible(rig: Rig, name: str, values: Floats, column: str, unit_given: bool) -> None:
    values = values[np.isfinite(values)]
    if not len(values):
        raise InputError(f"{column}: it holds no numbers")
    low, high = rig.ends(name)
    unit, actuator = rig.unit(name), name in rig.actuators

    def fits(candidate: Floats) -> bool:
        slack = 0.02 * (high - low)
        return bool(((candidate < low - slack) | (candidate > high + slack)).mean() <= (0.01 if actuator else 0.2))

    cure = f"check the column, or say what it is in with --unit {name}=UNIT"
    if actuator and not unit_given and unit == "%" and high >= 10 and 0 < values.max() <= 1:
        cure = f"it looks like a fraction: give --unit {name}=fraction, or --unit {name}=% if it is right"
    elif fits(values) or unit_given or (not actuator and rig.sensors[name].wrap):
        return
    elif actuator:
        cure = (
            f"if it is in counts, give their full scale, as in --unit {name}=0..255; if not, --unit {name}={unit or 1}"
        )
    elif units.canonical(unit) in units.TEMPERATURES:
        for other in (sign for sign in units.TEMPERATURES.values() if fits(units.convert(values, sign, unit))):
            cure = (
                f"it looks like {other}: give --unit {name}={other.lstrip('°')}, or --unit {name}={unit} if it is right"
            )
    raise InputError(
        f"{column}: it runs from {values.min():g} to {values.max():g}, but {name} covers {low:g} to {high:g} {unit}; "
        + cure
    )
