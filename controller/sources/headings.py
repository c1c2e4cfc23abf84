"""Which column of a log holds which signal."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from qloop.controller.rig.schema import Rig
from qloop.controller.tables import units
from qloop.controller.tables.sheet import Sheet
from qloop.controller.tables.text import STAMP
from qloop.drivers.errors import InputError

# In order of preference. `qloop export` writes "_time" if a signal is named "time".
TIME_HEADINGS = (
    *(STAMP, "_time", "time", "elapsedtime", "elapsed", "timestamp", "datetime", "last_changed", "last_updated"),
    *("seconds", "t", "ts", "millis", "ms", "micros", "sec", "secs", "minutes", "hours", "date"),
)


@dataclass(frozen=True)
class Reading:
    """What the user says about logs, beyond what they say themselves."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a signal or "time" → a heading, or a number from 1
    units: Mapping[str, str] = field(default_factory=dict)  # a signal or "time" → the unit that its column is in
    decimal: str | None = None
    interval: float | None = None  # seconds between rows, for a log with no time
    sheet: str | None = None  # of a workbook


def clock_name(rig: Rig) -> str:
    """What the options call the time."""
    return "_time" if "time" in rig.names else "time"


def key(text: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def split(heading: str) -> tuple[str, str]:
    """A heading's name and unit: T1 (°C), T1 [degC], T1_C or T1 in °C."""
    heading = unicodedata.normalize("NFKC", heading[:200])
    if match := re.fullmatch(r"(.+?)\s*[(\[](.*)[)\]]\s*", heading, re.DOTALL):
        return match[1], match[2]
    match = re.fullmatch(r"(.+?)(?:[\s_]in)?[\s_/,]+((?:deg\w* )?[^\s_/]+)", heading.strip())
    return (match[1], match[2]) if match and units.canonical(match[2]) in units.COMMON.values() else (heading, "")


def find(header: Sequence[str], name: str) -> list[int]:
    """The columns of this name, spelt as it is or, failing that, in any way."""
    if name.isdecimal():
        return []
    exact = [i for i, heading in enumerate(header) if name in (heading.strip(), split(heading)[0])]
    alike = [i for i, heading in enumerate(header) if key(name) in (key(heading), key(split(heading)[0]))]
    return exact or (alike if key(name) else [])


def title(sheet: Sheet, place: int) -> str:
    return f"column {sheet.header[place]!r}" if sheet.header else f"column {place + 1}"


def place(sheet: Sheet, name: str, given: str | None, spellings: Sequence[str], taken: Sequence[int]) -> int | None:
    """The column that the user has given for a name, or else a free one with any of its spellings."""
    if given and given.isdecimal():
        if not 1 <= int(given) <= sheet.width:
            raise InputError(f"{sheet.path}: --column {name}={given}: its columns are 1 to {sheet.width}")
        return int(given) - 1
    free = ([i for i in find(sheet.header, it) if given or i not in taken] for it in ([given] if given else spellings))
    found: list[int] = next(filter(None, free), [])
    if len(found) > 1:
        both = " and ".join(str(i + 1) for i in found)
        raise InputError(f"{sheet.path}: columns {both} could each be {name}; choose with --column {name}=NUMBER")
    return found[0] if found else None


def time_places(sheet: Sheet, name: str, given: str | None, taken: Sequence[int]) -> list[int]:
    """The column of the time, after that of the date if it has its own."""
    time = place(sheet, name, given, TIME_HEADINGS, taken)
    if time is None and not given and not sheet.header and 0 not in taken and ":" in sheet.sample[0][0]:
        time = 0
    if time is None:
        raise missing(sheet, name, given, ", or give --interval SECONDS")
    clock_only = re.fullmatch(r"'?\d+:[\d:.,]+\s?([AaPp][Mm])?", (sheet.sample[0][time:] or [""])[0].strip())
    return [*[i for i in find(sheet.header, "date") if clock_only and i not in (*taken, time)][:1], time]


def missing(sheet: Sheet, name: str, given: str | None, otherwise: str = "") -> InputError:
    has = "its columns are " + ", ".join(map(repr, sheet.header[:20])) if sheet.header else "it has no header"
    return InputError(
        f"{sheet.path}: no column for {given or name} ({has}); "
        f"name one with --column {name}=HEADING or --column {name}=NUMBER, counting from 1{otherwise}"
    )
