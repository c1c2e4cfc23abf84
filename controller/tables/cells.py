"""Numbers and times as people and spreadsheets write them."""

import contextlib
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from qloop.drivers.errors import InputError

Floats = np.typing.NDArray[np.float64]
Where = Callable[[int], str]  # names the file, line and column of a row, for a message

_NUMBER = re.compile(r"'?([-+]?(?:\d[\d.,' ]*|[.,]\d+)(?:[eE][-+]?\d+)?) ?([^\d\s.,:]{0,6})")
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
_SWITCH = {"true": 1.0, "on": 1.0, "yes": 1.0, "high": 1.0, "false": 0.0, "off": 0.0, "no": 0.0, "low": 0.0}
_SIGNS = str.maketrans("−’", "-'")


def decimal_mark(columns: Sequence[Sequence[str]], separator: str) -> str | None:
    """The file's decimal mark. None if its numbers, such as 1,234, could be read either way."""
    text = "\n".join(cell for column in columns for cell in column[:: len(column) // 20_000 + 1] if ":" not in cell)
    if "," not in text:
        return "."
    # A mark that is not followed by exactly three digits cannot be grouping thousands.
    points, commas = (len(re.findall(rf"\d{m}(?!\d{{3}}(?!\d))\d|(?<![\d.,])0{m}\d", text)) for m in (r"\.", ","))
    if points or commas:
        return "." if points > commas else ","
    return {";": ",", ",": "." if "." in text else None}.get(separator)


def numbers(cells: Sequence[str], decimal: str | None, where: Where) -> tuple[Floats, str]:
    """A column's values, and the unit written in its cells, if any. A cell with no digit is missing: NaN."""
    if decimal == ".":
        with contextlib.suppress(ValueError):
            return np.array(cells, dtype=np.float64), ""
    codes, distinct = pd.factorize(np.array(cells, dtype=object))
    values = np.empty(len(distinct))
    units: dict[str, str] = {}
    for code, cell in enumerate(distinct):
        try:
            values[code], unit = _number(cell, decimal)
        except ValueError as error:
            raise InputError(f"{where(cells.index(cell))}: {cell!r} {error}") from None
        if unit and units.setdefault(unit, cell) is cell and len(units) > 1:
            raise InputError(f"{where(cells.index(cell))}: {cell!r} has another unit than the cells above")
    return values[codes], next(iter(units), "")


def _number(cell: str, decimal: str | None) -> tuple[float, str]:
    text = unicodedata.normalize("NFKC", cell).translate(_SIGNS).strip()
    if not (match := _NUMBER.fullmatch(text)):
        if re.search(r"\d", text) and not text.startswith("#"):
            raise ValueError("is not a number")
        return _SWITCH.get(text.lower(), np.nan), ""
    digits = match[1].strip()
    if decimal is None and re.search("[.,]", digits):
        raise ValueError("could have a decimal mark or a thousands mark; say which with --decimal , or --decimal .")
    whole, _, fraction = digits.partition(decimal or ".")
    if re.search("[.,' ]", whole) and not re.fullmatch(_GROUPED.format("[.,' ]"), whole):
        raise ValueError(f"is not a number with {decimal!r} for its decimal mark, as the rest of the file has")
    try:
        return float(re.sub("[.,' ]", "", whole) + (f".{fraction}" if fraction else "")), match[2]
    except ValueError:
        raise ValueError("is not a number") from None


def is_stamp(cells: Sequence[str]) -> bool:
    return sum(":" in cell or bool(re.search(r"\d[-/T]\d", cell)) for cell in cells[:20]) * 2 > len(cells[:20])


def stamps(cells: Sequence[str], where: Where) -> Floats:
    """Time stamps as seconds. Only the intervals matter, so the order of day and month seldom does."""
    text = pd.Series(cells, dtype=object).str.strip().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    first = next((cell for cell in text if ":" in cell), str(text.iloc[0]))
    if re.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d+)?", first):
        if first.count(":") == 1 and "." not in first and text.duplicated().mean() > 0.5:
            raise InputError(f"{where(0)}: {first!r} has no seconds; save the times with them")
        spans = pd.to_timedelta(text if first.count(":") == 2 else "0:" + text, errors="coerce")
        return _unwrap(np.asarray(spans.dt.total_seconds(), np.float64), 86400 if first.count(":") == 2 else 3600)
    if re.fullmatch(r"\d+:\d\d:\d\d(\.\d+)? ?[AaPp][Mm]", first):
        return _unwrap(_seconds("2000-01-01 " + text, "mixed"), 86400)
    formats: set[str | None] = {"ISO8601"}
    if not re.match(r"\d{4}-?\d\d-?\d\d", first):
        with warnings.catch_warnings(action="ignore"):
            formats = {pd.tseries.api.guess_datetime_format(first, dayfirst=day) for day in (True, False)}
    parsed = [_seconds(text, each or "mixed") for each in sorted(formats, key=str)]
    fewest = min(np.isnan(each).sum() for each in parsed)
    best, *others = (each for each in parsed if np.isnan(each).sum() == fewest)
    if others and not np.allclose(np.diff(best), np.diff(others[0]), equal_nan=True):
        # A log that runs through midnight without a break says which way its dates go.
        best, other = sorted((best, others[0]), key=lambda each: float(np.nanmax(np.abs(np.diff(each)))))
        if np.nanmax(np.abs(np.diff(best))) > 86400:
            row = int(np.nanargmax(np.abs(np.diff(best) - np.diff(other)))) + 1
            raise InputError(f"{where(row)}: {cells[row]!r} could be day/month or month/day; write it as 2030-01-31")
    return best


def _seconds(text: "pd.Series[str]", form: str) -> Floats:
    moments = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    return np.asarray((moments - moments.min()).dt.total_seconds(), dtype=np.float64)


def _unwrap(seconds: Floats, turn: float) -> Floats:
    """A clock with no date starts again at midnight."""
    seconds, known = seconds.copy(), np.isfinite(seconds)
    if known.any() and seconds[known].max() < turn:
        seconds[known] = np.unwrap(seconds[known], period=turn)
    return seconds
