"""A schedule's points from a CSV file: a time, a value and perhaps a wait in each row."""

import dataclasses
import math
import re
import tempfile
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from qloop.controller.rig.schedule import MAX_POINTS, WAIT, Point, Where, duration
from qloop.controller.tables import cells, units
from qloop.controller.tables.sheet import Sheet, open_sheet
from qloop.drivers.errors import InputError

MAX_BYTES = 200 * MAX_POINTS  # so that a file which is far too long is refused unread
SPARE = 8  # cells beyond the table's width that a row may have, for a wait or a remark
_EXAMPLE = "give each row a time and a value, as in 1.5h,95"
_YES, _NO = {WAIT, "yes", "y", "true", "1", "x"}, {"", "no", "n", "false", "0", "-"}


def read_points(path: Path, name: str, unit: str) -> tuple[list[Point], Where]:
    """The points of the setpoint `name`, in its `unit`, and what to call each in a message."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"{path}: cannot read the schedule: {error.strerror}; name it from the rig's folder") from None
    if not size:
        raise InputError(f"{path}: the file is empty; {_EXAMPLE}")
    if size > MAX_BYTES:
        raise InputError(f"{path}: a schedule has at most {MAX_POINTS:,} rows; keep those that matter")
    try:
        sheet = open_sheet(path)
    except InputError as error:
        raise InputError(f"{error}; {_EXAMPLE}") from None
    header, lines, columns = _rows(sheet)
    if len(lines) > MAX_POINTS:
        raise InputError(f"{path}, line {lines[MAX_POINTS]}: the limit is {MAX_POINTS:,} rows; keep those that matter")

    def where(row: int) -> str:
        return f"{path}, line {lines[row]}"

    headings = [_heading(it) for it in header]
    when, value, wait = _choose(sheet, headings, columns, name)
    decimal = cells.decimal_mark([columns[i] for i in (*when, value)], sheet.separator)
    values, written = cells.numbers(columns[value], decimal, where)
    if (written := written or headings[value][1]) and unit:
        try:
            values = units.convert(values, written, unit).round(9)
        except InputError as error:
            raise InputError(f"{where(0)}: {error}; give {name} in {unit}") from None
    texts = [" ".join(parts) for parts in zip(*(columns[i] for i in when), strict=True)]
    times = _times(texts, headings[when[0]], decimal, where)
    points: list[Point] = []
    for row, (time, number) in enumerate(zip(times, values.tolist(), strict=True)):
        mark = "" if wait is None else columns[wait][row].lower()
        if not math.isfinite(number):
            raise InputError(f"{where(row)}: {columns[value][row]!r:.40} is no value; {_EXAMPLE}")
        if mark not in _YES | _NO:
            raise InputError(f"{where(row)}: {mark!r:.40} does not say whether to wait; write {WAIT}, or nothing")
        points.append((time, number, WAIT) if mark in _YES else (time, number))
    return points, where


def points_in(text: str | bytes, name: str, unit: str) -> tuple[list[Point], Where]:
    """The same from the contents of a file."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "schedule.csv")).write_bytes(
            text.encode(errors="replace") if isinstance(text, str) else text
        )
        try:
            points, where = read_points(path, name, unit)
        except InputError as error:
            raise InputError(str(error).replace(str(path), "the schedule")) from None
    return points, lambda row: where(row).replace(str(path), "the schedule")


def _rows(sheet: Sheet) -> tuple[list[str], list[int], list[tuple[str, ...]]]:
    """The headings, line numbers and columns. A log can spare an odd row at its top, but a schedule needs every one."""
    lines, columns = dataclasses.replace(sheet, first=1, width=sheet.width + SPARE).columns(range(sheet.width + SPARE))
    header = [] if sheet.header and _is_time(sheet.header[0]) else sheet.header
    kept, rows = [], []
    for line, row in zip(lines, zip(*columns, strict=True), strict=True):
        if line >= sheet.first or _is_time(row[0]):
            rows.append([unicodedata.normalize("NFKC", cell).strip() for cell in row])
            kept.append(line)
            if any(cell[:1].isdigit() for cell in rows[-1][len(header) or sheet.width :]):
                raise InputError(f"{sheet.path}, line {line}: a cell too many; put quotes round a number with a comma")
    return [*header, *[""] * (len(columns) - len(header))], kept, list(zip(*rows, strict=True))


def _is_time(text: str) -> bool:
    return duration(text) is not None or bool(re.fullmatch(r"(\d{4}-\d\d-\d\d.)?\d\d?:\d\d.{0,12}", text.strip()))


def _heading(text: str) -> tuple[str, str]:
    """A heading's name, in lower case, and the unit in brackets after it."""
    match = re.fullmatch(r"(.*?)\s*(?:[(\[](.*)[)\]])?", unicodedata.normalize("NFKC", text).strip(), re.DOTALL)
    assert match
    return match[1].lower(), match[2] or ""


def _choose(
    sheet: Sheet, headings: Sequence[tuple[str, str]], columns: Sequence[Sequence[str]], name: str
) -> tuple[list[int], int, int | None]:
    """The columns of the time (a date may have its own), of the value, and of the waits if there are any."""
    names = [heading for heading, _ in headings]
    wait = next(
        (i for i, it in enumerate(columns) if names[i] == WAIT or {c.lower() for c in it} - {""} == {WAIT}), None
    )
    numeric = [
        i for i, it in enumerate(columns) if i != wait and any(re.match(r"\W{0,2}\d|\w{3,9} \d\d?,", c) for c in it)
    ]
    if len(numeric) < 2:
        raise InputError(f"{sheet.path}: found no column of values beside the times; {_EXAMPLE}")
    when = [names.index(it) for it in ("date", "time") if it in names]
    when = when or [i for i in numeric if re.search("time|start|from", names[i]) or duration(f"1{names[i]}")][:1]
    when = when or [i for i in numeric if names[i] != name.lower()][:1]
    rest = [i for i in numeric if i not in when and not re.search(r"\d:\d", columns[i][0])]
    chosen = [i for i in rest if names[i] == name.lower()] or rest
    if len(chosen) != 1:
        raise InputError(f"{sheet.path}: cannot tell which column holds {name}; put the heading {name} above it")
    return when, chosen[0], wait


def _times(texts: list[str], heading: tuple[str, str], decimal: str | None, where: Where) -> list[str]:
    """Times as a rig file has them. A bare number takes its unit from the heading."""
    if any(re.search(r"\d[-/.]\d+[-/.]\d|[A-Za-z]{3}.*\d{4}", it) for it in texts):
        return texts if all(re.match(r"\d{4}-\d\d-\d\d", it) for it in texts) else _dates(texts, where)
    said = [heading[1].lower(), *reversed(re.split(r"[\W_]+", heading[0]))]
    unit = next((it for it in said if it.isalpha() and duration(f"1{it}")), "")
    texts = [it.lstrip("'").replace(",", ".") if decimal == "," else it.lstrip("'") for it in texts]
    if unit:
        texts = [it + unit if re.fullmatch(r"[\d.]+", it) else it for it in texts]
    if "elapsed" in heading[0]:  # then 1:30 is no time of day
        texts = [re.sub(r"^(\d+):(\d\d)(?::(\d\d))?$", lambda m: f"{m[1]}h {m[2]}min {m[3] or 0}s", it) for it in texts]
    return texts


def _dates(texts: list[str], where: Where) -> list[str]:
    """Dates as a spreadsheet writes them, if there is only one way to read them."""
    readings = []
    for day_first in (True, False):
        with warnings.catch_warnings(action="ignore"):
            form = pd.tseries.api.guess_datetime_format(max(texts, key=len), dayfirst=day_first)
        if form and not form.startswith(("%Y/%d", "%Y.%d")) and "%z" not in form.lower():
            readings.append(pd.to_datetime(pd.Series(texts), format=form, errors="coerce"))
    whole = [it for it in readings if it.notna().all()]
    if not whole:
        row = max((int(it.isna().argmax()) for it in readings), default=0)
        raise InputError(f"{where(row)}: {texts[row]!r:.40} is not a date; write it as 2030-01-31 06:30")
    if (differ := whole[0] != whole[-1]).any():
        row = int(differ.argmax())
        raise InputError(f"{where(row)}: {texts[row]!r} could be day/month or month/day; write it as 2030-01-31 06:30")
    return [it.isoformat(" ") for it in whole[0]]
