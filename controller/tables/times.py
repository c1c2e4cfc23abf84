"""Time stamps as people and their tools write them."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from qloop.controller.tables.cells import Floats, Where
from qloop.drivers.errors import InputError

DAY = 86400
_PACKED = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")


def is_stamp(cells: Sequence[str]) -> bool:
    dated = (":" in cell or bool(re.search(r"\d[-/T]\d", cell) or _PACKED.fullmatch(cell)) for cell in cells[:20])
    return sum(dated) * 2 > len(cells[:20])


def is_short(cells: Sequence[str]) -> bool:
    """Whether these are like 14:05, which may be hours and minutes or minutes and seconds."""
    return bool(re.fullmatch(r"\d+:\d\d", _first(cells))) and not any(it.count(":") > 1 or "." in it for it in cells)


def sixtieths(cells: Sequence[str]) -> Floats:
    """Times such as 14:05 or 1:14:05.5 as they stand, counted in their last field."""
    text = _tidy(cells)
    whole = text.where(text.str.count(":") != 1, "0:" + text).where(text.str.fullmatch(r"\d+(?::\d\d){1,2}(?:\.\d+)?"))
    fields = whole.str.split(":", expand=True).astype(float)
    return np.asarray(fields.to_numpy() @ [3600, 60, 1][: fields.shape[1]], np.float64)


def stamps(cells: Sequence[str], where: Where) -> Floats:
    """Time stamps as seconds. Only the intervals matter, so the order of day and month seldom does."""
    first = _first(cells)
    if re.fullmatch(r"\d+:\d\d(:\d\d)?([.,]\d+)?", first):
        return unwrap(sixtieths(cells), DAY if any(cell.count(":") == 2 for cell in cells) else 3600)
    if re.match(r"\d{4}-\d\d-\d\d", first) and not np.isnan(plain := _seconds(pd.Series(cells), "ISO8601")).any():
        return plain
    text = _tidy(cells)
    if re.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d+)?\s?[AaPp][Mm]", first):
        return unwrap(_seconds("2000-01-01 " + text, "mixed"), DAY)
    formats: set[str | None] = {"%Y%m%d%H%M%S" if _PACKED.fullmatch(first) else "ISO8601"}
    if not re.match(r"\d{4}-?\d\d-?\d\d", first):
        with warnings.catch_warnings(action="ignore"):
            formats = {pd.tseries.api.guess_datetime_format(first, dayfirst=day) for day in (True, False)}
    parsed = [_seconds(text, each or "mixed") for each in sorted(formats, key=str)]
    fewest = min(np.isnan(each).sum() for each in parsed)
    best, *others = (each for each in parsed if np.isnan(each).sum() == fewest)
    if others and not np.allclose(np.diff(best), np.diff(others[0]), equal_nan=True):
        # A log that runs through midnight without a break says which way its dates go.
        waits = [float(np.nanmax(np.diff(np.sort(each)))) for each in (best, others[0])]
        if min(waits) > DAY:
            row = int(np.nanargmax(np.abs(np.diff(best) - np.diff(others[0])))) + 1
            raise InputError(f"{where(row)}: {cells[row]!r} could be day/month or month/day; write it as 2030-01-31")
        return best if waits[0] <= waits[1] else others[0]
    return best


def unwrap(seconds: Floats, turn: float) -> Floats:
    """A clock with no date starts again at midnight."""
    seconds, known = seconds.copy(), np.isfinite(seconds)
    if known.any() and seconds[known].max() < turn:
        seconds[known] = np.unwrap(seconds[known], period=turn)
    return seconds


def _first(cells: Sequence[str]) -> str:
    return next((cell for cell in cells if ":" in cell), cells[0]).strip().lstrip("'")


def _tidy(cells: Sequence[str]) -> "pd.Series[str]":
    return pd.Series(cells, dtype=object).str.strip().str.lstrip("'").str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)


def _seconds(text: "pd.Series[str]", form: str) -> Floats:
    moments = pd.to_datetime(text, format=form, errors="coerce", utc=True)
    if (date := re.split(" %[HI]", form)[0]) != form and moments.isna().any():  # a spreadsheet leaves out midnight
        moments = moments.fillna(pd.to_datetime(text, format=date, errors="coerce", utc=True))
    return np.asarray((moments - moments.min()).dt.total_seconds(), dtype=np.float64)
