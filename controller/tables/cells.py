"""Numbers and states as people and spreadsheets write them."""

import contextlib
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from qloop.drivers.errors import InputError

Floats = np.typing.NDArray[np.float64]
Where = Callable[[int], str]  # names the file, line and column of a row, for a message

_NUMBER = re.compile(r"'?([-+]?(?:\d[\d.,' ]*|[.,]\d+)(?:[eE][-+]?\d+)?) ?([^\d\s.,:]{0,6})")
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+"
_DATUM = re.compile(
    r"[^\w\s]{0,2}\d[\d.,:/'+\-−TZeE\s]*(?:[^\d\s,;|]{0,6})|\d{1,2}[ -]\w{3,9}[ -]\d.*|\w{3,9} \d{1,2}, \d.*"
    r"|(?:\d[\d.,]* ?[A-Za-z]{1,7} ?){1,4}"  # 1h 30min
)
_SIGNS = str.maketrans("−’", "-'")

ON = {"on", "true", "yes", "high", "heating", "cooling", "drying", "humidifying", "running", "active"}
OFF = {"off", "false", "no", "low", "idle", "standby", "stopped", "inactive"}
BLANK = {"", "-", "null", "none", "undefined", "nan", "na", "n/a", "#n/a"}  # nothing was logged
UNKNOWN = {"unavailable", "unknown", "offline", "err", "error", "fault", "ovf", "inf", "-inf"}  # nothing was known


def is_datum(cell: str) -> bool:
    """Whether it looks like a number or a time."""
    return len(cell) < 100 and bool(_DATUM.fullmatch(cell.strip()))


def is_state(cell: str) -> bool:
    return (word := cell.strip().lower()) in ON or word in OFF or word in UNKNOWN or word == "nan"


def decimal_mark(columns: Sequence[Sequence[str]], separator: str) -> str | None:
    """The file's decimal mark. None if its numbers, such as 1,234, could be read either way."""
    text = "\n".join(cell for column in columns for cell in column[:: len(column) // 20_000 + 1] if ":" not in cell)
    if "," not in text:
        return "."
    # A mark that is not followed by exactly three digits cannot be grouping thousands.
    points, commas = (len(re.findall(rf"\d{m}(?!\d{{3}}(?!\d))\d|(?<![\d.,])0{m}\d", text)) for m in (r"\.", ","))
    if points or commas:
        return "." if points > commas else ","
    return {";": ",", ",": "." if "." in text else None, "": "." if "." in text else None}.get(separator)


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
        return 1.0 if text.lower() in ON else 0.0 if text.lower() in OFF else np.nan, ""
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
