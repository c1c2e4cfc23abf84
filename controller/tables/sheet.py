"""Finding the table in a text file: its separator, its header and its rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from qloop.drivers.errors import InputError

MAX_BYTES = 200_000_000
SAMPLE = 300  # lines in which the table must begin
SEPARATORS = "\t;,| "
_DATUM = re.compile(
    r"[^\w\s]{0,2}\d[\d.,:/'+\-−TZeE\s]*(?:[^\d\s,;|]{0,6})|\d{1,2}[ -]\w{3,9}[ -]\d.*|\w{3,9} \d{1,2}, \d.*"
)


@dataclass(frozen=True)
class Sheet:
    """`header` is empty if the file has none. Its cells carry the row of units below it, if there is one."""

    path: Path
    separator: str
    header: list[str]
    width: int
    first: int  # the line where the data begin

    def columns(self, wanted: Sequence[int]) -> tuple[list[int], list[tuple[str, ...]]]:
        """The line number of each row, and the wanted columns. Rows that hold no datum are passed over."""
        lines, rows = [], []
        for line, cells in _rows(self.path, self.separator):
            if line < self.first or not cells or cells[0].startswith("#"):
                continue
            if len(cells) > self.width and any(cell.strip() for cell in cells[self.width :]):
                raise InputError(
                    f"{self.path}, line {line}: {len(cells)} cells, where the table has {self.width}; "
                    "put quotes round any cell that holds the separator"
                )
            if len(cells) < self.width:
                cells += [""] * (self.width - len(cells))
            row = [cells[column] for column in wanted]
            if row[0][:1].isdigit() or any(_DATUM.fullmatch(cell.strip()) for cell in row):
                lines.append(line)
                rows.append(row)
        return lines, list(zip(*rows, strict=True)) or [()] * len(wanted)


def open_sheet(path: Path, matches: Callable[[list[str]], int] = lambda row: 0) -> Sheet:
    """`matches` counts the wanted names in a row, to tell the header from the titles above it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: a log is at most {MAX_BYTES // 10**6} MB; cut it into several files")
        samples = {mark: list(itertools.islice(_rows(path, mark), SAMPLE)) for mark in SEPARATORS}
    except OSError as error:
        raise InputError(f"{path}: cannot read the log: {error.strerror}") from None
    if any("\0" in cell for _, cells in samples[","] for cell in cells):
        raise InputError(f"{path}: this is not UTF-8 text; save it as CSV UTF-8")
    separator = max(
        SEPARATORS, key=lambda mark: sum(_tabular(cells) for _, cells in samples[mark]) * (0.8 if mark == " " else 1)
    )
    rows = [(line, cells) for line, cells in samples[separator] if any(cell.strip() for cell in cells)]
    data = [i for i, (_, cells) in enumerate(rows) if _tabular(cells) and not cells[0].startswith("#")]
    if not data:
        raise InputError(f"{path}: found no table of numbers in the first {SAMPLE} lines")
    usual = Counter(len(rows[i][1]) for i in data).most_common(1)[0][0]
    named = max(range(len(rows)), key=lambda i: matches(rows[i][1]))
    top = named if matches(rows[named][1]) and named < data[-1] and named not in data else None
    start = next(i for i in data if (len(rows[i][1]) == usual if top is None else i > top))
    if top is None and start and len(rows[start - 1][1]) >= usual and start - 1 not in data:
        top = start - 1
    header = [] if top is None else [cell.strip().lstrip("# ") for cell in rows[top][1]]
    if top is not None and start == top + 2 and not any(_DATUM.fullmatch(cell) for cell in rows[top + 1][1]):
        units = itertools.zip_longest(header, (cell.strip(" ()[]") for cell in rows[top + 1][1]), fillvalue="")
        header = [f"{name} ({unit})" if 0 < len(unit) < 9 and unit.strip("-=") else name for name, unit in units]
    return Sheet(path, separator, header, len(header) or max(len(rows[i][1]) for i in data), rows[start][0])


def _rows(path: Path, separator: str) -> Iterator[tuple[int, list[str]]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        reader = csv.reader(
            map(str.strip, file) if separator == " " else file, delimiter=separator, skipinitialspace=True
        )
        try:
            for cells in reader:
                yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _tabular(cells: list[str]) -> float:
    """The share of a row's cells that are numbers or times, or 0 if it is not a row of data."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    data = sum(bool(_DATUM.fullmatch(cell)) for cell in filled)
    return data / len(filled) if data >= 2 else 0.0
