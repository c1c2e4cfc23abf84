"""Units in a log's header, and conversion to the rig's."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from qloop.controller.tables.cells import Floats
from qloop.drivers.errors import InputError

# What people write, where pint would read something else (C is a coulomb) or nothing.
_SPELLINGS = {
    "degC": ("c", "degc", "celsius", "degreesc", "degreec", "℃"),
    "degF": ("f", "degf", "fahrenheit", "degreesf", "degreef", "℉"),
    "kelvin": ("k", "degk", "kelvin"),
    "percent": ("%", "pct", "percent"),
    "dimensionless": ("fraction",),
    "second": ("s", "sec", "secs", "second", "seconds"),
    "millisecond": ("ms", "msec", "millis", "milliseconds"),
    "microsecond": ("us", "µs", "micros", "microseconds"),
    "nanosecond": ("ns", "nanos", "nanoseconds"),
    "minute": ("min", "mins", "minute", "minutes"),
    "hour": ("h", "hr", "hrs", "hour", "hours"),
    "day": ("day", "days"),
}
COMMON = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}
TEMPERATURES = {"degC": "°C", "degF": "°F", "kelvin": "K"}
TIMES = ("nanosecond", "microsecond", "millisecond", "second", "minute", "hour", "day")


def canonical(unit: str) -> str:
    return COMMON.get(re.sub("[°º\ufffdÂ _.]", "", unit).lower(), unit.strip())


def convert(values: Floats, unit: str, wanted: str) -> Floats:
    """Raises `InputError` if the units are unknown or measure different things."""
    if canonical(unit) == canonical(wanted):
        return values
    try:
        if not all(re.fullmatch(r"[^\d*^]{1,20}(?:\^?\d[^\d*^]{0,20}){0,2}", each) for each in (unit, wanted)):
            raise ValueError(unit)  # pint works out any arithmetic that it is given, however long that takes
        return np.asarray(_registry().Quantity(values, canonical(unit)).m_as(canonical(wanted)), dtype=np.float64)
    except Exception:  # pint's parser raises whatever the text leads it to
        raise InputError(f"cannot convert {unit!r} to {wanted!r}") from None


def converts(unit: str, wanted: str) -> bool:
    try:
        convert(np.zeros(1), unit, wanted)
    except InputError:
        return False
    return True


def stated(titles: Iterable[str]) -> list[str]:
    """The units that titles say the numbers are in: "Unit:C", "time in minutes" or "Kiln (°F)", but not "at 20 °C"."""
    text = unicodedata.normalize("NFKC", "\n".join(title[:1000] for title in titles))
    word = r"((?:deg(?:rees?)?\.? ?)?[^\s\d,;:=()\[\]\"]+)"
    named = re.findall(rf"(?i)(?:units?|scale)[ \t]*[:=\t][ \t]*{word}", text)
    passing = re.findall(rf"(?i)(?:\bin |[(\[]|(?<![\d ]) *(?=[°º]|deg|celsius|fahrenheit|kelvin)){word}", text)
    known = [it for it in passing if canonical(it) in (*TEMPERATURES, *TIMES) and (len(it) > 1 or it in "CFK")]
    return list({canonical(it): it for it in (*named, *known)}.values())


@functools.cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()
