"""Finding the table in a file: its separator or its sheet, its header and its rows."""

import itertools
import re
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from qloop.controller.tables import content, text
from qloop.controller.tables.cells import is_datum, is_state
from qloop.controller.tables.text import SAMPLE, Source
from qloop.drivers.errors import InputError, suggest

SHARED_CELLS = 20_000  # recent cells whose text is kept once, which halves the memory that a long log takes

Matches = Callable[[list[str]], int]


@dataclass(frozen=True)
class Sheet:
    """`header` is empty if the file has none. Its cells carry the row of units below it, if there is one."""

    path: Path
    rows: Source
    separator: str
    finished: bool  # whether its last line has its end
    titles: list[str]  # the lines above the data, but for the header
    header: list[str]
    width: int
    first: int  # the line where the data begin
    sample: list[list[str]]  # the first rows of data
    messages: list[int] = field(default_factory=list)  # the lines of words that `columns` has passed over

    def columns(self, wanted: Sequence[int]) -> tuple[Sequence[int], list[Sequence[str]]]:
        """The line number of each row, and the wanted columns. Rows that hold no datum are passed over.

        The first column wanted should be the time: words in its place mark a message.
        """
        lines, found, width = array("q"), list[str](), self.width
        shared = lru_cache(SHARED_CELLS)(str)
        lead, widths = wanted[0], set(map(len, self.sample))
        numeric = self.holds_data(lead)
        for line, cells in self.rows():
            if line < self.first or not cells or cells[0].startswith("#"):
                continue
            head = cells[lead].strip() if lead < len(cells) else ""
            if numeric and not head[:1].isdigit() and _is_message(head, cells, len(cells) in widths):
                self.messages.append(line)
                continue
            if len(cells) != width:
                if any(cell.strip() for cell in cells[width:]):
                    raise InputError(
                        f"{self.path}, line {line}: {len(cells)} cells, where the table has {width}; "
                        "put quotes round any cell that holds the separator"
                    )
                cells += [""] * (width - len(cells))
            row = [cells[column] for column in wanted]
            if row[0][:1].isdigit() or any(map(is_datum, row)):
                lines.append(line)
                found += map(shared, row)
            elif any(row):
                self.messages.append(line)
        return lines, [found[k :: len(wanted)] for k in range(len(wanted))]

    def holds_data(self, column: int) -> bool:
        """Whether it begins with numbers or times, rather than words."""
        cells = [row[column] for row in self.sample if column < len(row) and row[column].strip()]
        return 2 * sum(map(is_datum, cells)) > len(cells)


def open_sheet(path: Path, matches: Matches = lambda row: 0, name: str | None = None) -> Sheet:
    """`matches` counts the wanted names in a row, to tell the header from the titles above it.

    `name` chooses among the sheets of a workbook. Without it, the one whose header matches best is taken.
    """
    data = content.read(path)
    if content.is_workbook(data):
        return _choose(path, data, matches, name)
    ways = text.readings(path, data)
    separator = max(ways, key=lambda mark: _fit(ways[mark], mark))
    if sheet := _find(path, ways[separator], separator, data.endswith((b"\n", b"\r")), matches):
        return sheet
    raise InputError(f"{path}: found no table of numbers in the first {SAMPLE} lines")


def _fit(source: Source, separator: str) -> float:
    rows = [cells for _, cells in itertools.islice(source(), SAMPLE)]
    if separator != " ":
        return sum(map(_tabular, rows))
    # Spaces part a date from its time too. So they lose a near tie, and any row whose time runs on into another cell.
    return 0.8 * sum(_tabular(it) for it in rows if not re.search(r" \d+:\d\d[,;]|:\d\d[,;]\d*[^\d ]", " ".join(it)))


def _choose(path: Path, data: bytes, matches: Matches, name: str | None) -> Sheet:
    from qloop.controller.tables import workbook

    sources = workbook.sheets(path, data)
    if name is not None and name not in sources:
        raise InputError(f"{path} has no sheet {name!r}; {suggest(name, sources)}")
    found = {it: _find(path, rows, "", True, matches) for it, rows in sources.items() if name in (None, it)}
    scores = {it: matches(sheet.header) for it, sheet in found.items() if sheet}
    best = [it for it, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise InputError(f"{path}: sheets {' and '.join(map(repr, best[:5]))} each hold a table; choose with --sheet")
    if best and (sheet := found[best[0]]):
        return sheet
    raise InputError(f"{path}: found no table of numbers in the first {SAMPLE} rows of a sheet")


def _find(path: Path, source: Source, separator: str, finished: bool, matches: Matches) -> Sheet | None:
    rows = [(line, cells) for line, cells in itertools.islice(source(), SAMPLE) if any(map(str.strip, cells))]
    data = [i for i, (_, cells) in enumerate(rows) if _tabular(cells) and not cells[0].startswith("#")]
    if not data:
        return None
    usual = Counter(len(rows[i][1]) for i in data).most_common(1)[0][0]
    named = max(range(len(rows)), key=lambda i: matches(rows[i][1]))
    top = named if matches(rows[named][1]) and named < data[-1] and named not in data else None
    start = next(i for i in data if (len(rows[i][1]) == usual if top is None else i > top))
    if top is None and start and len(rows[start - 1][1]) >= usual and start - 1 not in data:
        top = start - 1
    header = [] if top is None else [cell.strip().lstrip("# ") for cell in rows[top][1]]
    if top is not None and start == top + 2 and not any(map(is_datum, below := rows[top + 1][1])):
        units = itertools.zip_longest(header, (cell.strip(" ()[]") for cell in below), fillvalue="")
        if len(below) > 1 + (below[0] == text.STAMP):  # or it is a message
            header = [
                f"{a} ({unit})" if 0 < len(unit) < 12 and unit.strip("-=") not in ("", a) else a for a, unit in units
            ]
    titles = ["\t".join(cells) for i, (_, cells) in enumerate(rows[:start]) if i != top]
    width, sample = len(header) or max(len(rows[i][1]) for i in data), [rows[i][1] for i in data if i >= start]
    return Sheet(path, source, separator, finished, titles, header, width, rows[start][0], sample)


def _is_message(head: str, cells: list[str], usual_width: bool) -> bool:
    """Whether a row that has `head` where a number should be is such as a board prints when it starts."""
    if not head or is_datum(head):
        return False
    return not usual_width or (" " in head and 2 * sum(map(is_datum, cells)) < len(cells))


def _tabular(cells: list[str]) -> float:
    """The share of a row's cells that are numbers, times or states, or 0 if it is not a row of data."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    data = sum(map(is_datum, filled))
    data += sum(map(is_state, filled)) if data else 0
    event = len(filled) > 2 and any(re.match(r"\d{4}-\d\d-\d\dT\d", cell) for cell in filled)  # whatever its state
    return data / len(filled) if data >= 2 or (data and event) else 0.0
