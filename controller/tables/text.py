"""Text as rows of cells: plain, or as a serial monitor or InfluxDB writes it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from qloop.controller.tables.cells import is_datum, is_state
from qloop.drivers.errors import InputError

Rows = Iterator[tuple[int, list[str]]]  # the number of a line, and its cells
Source = Callable[[], Rows]

SAMPLE = 300  # lines in which the table must begin
SEPARATORS = "\t;,| "
LONGEST_LINE = 1_000_000
MOST_NAMES = 200
STAMP = "stamp"  # the heading of the times that a serial monitor puts before each line

_STAMP = re.compile(r"\s*(\d\d?:\d\d:\d\d(?:[.,]\d+)?) ?->|\[(\d[\d:. -]{6,26}\d)\]")
_NAME = re.compile(r"(?:(?:^|[,;|\t]) *([^\W\d][^:=,;|\t]{0,40}?)| ([^\W\d][^\s:=,;|]{0,40})) *[:=]")
_VALUE = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)? ?[^\d\s,;|]{0,8}|\d+:\d\d:[\d.]+|[A-Za-z]*")
_INFLUX_HEADER = re.compile(rb"^(?:,result,table|name,tags,time|name,time),[^\r\n]*", re.MULTILINE)


def readings(path: Path, content: bytes) -> dict[str, Source]:
    """The ways in which the text might be cut into cells, by separator."""
    if _INFLUX_HEADER.search(content[:10_000]):
        return {",": partial(_influx, path, content)}
    sample = [line for line in islice(_lines(path, content), SAMPLE) if line.strip()]
    stamped = 2 * sum(bool(_STAMP.match(line)) for line in sample) > len(sample)
    firsts = Counter(next(name for name in it if name != STAMP) for it in map(_pairs, sample) if it)
    if 2 * sum(count for count in firsts.values() if count > 2) > len(sample):  # a title names nothing thrice
        names = Counter(name for line in _lines(path, content) for name in _pairs(line))
        common = {name for name, _ in names.most_common(MOST_NAMES)}
        return {"\t": partial(_named, path, content, [name for name in names if name in common])}
    if not stamped:
        return {mark: partial(_plain, path, content, mark) for mark in SEPARATORS}
    # A stamp and the rest of a line would pass for two cells, whatever the separator.
    used = [mark for mark in SEPARATORS if 2 * sum(mark in _unstamp(line)[1] for line in sample) > len(sample)]
    return {mark: partial(_stamped, path, content, mark) for mark in used or ","}


def _lines(path: Path, content: bytes) -> Iterator[str]:
    file = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors="replace")
    for line in iter(partial(file.readline, LONGEST_LINE), ""):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{path}: it has a line of over {LONGEST_LINE:,} characters; is this the right file?")
        yield line.replace("\0", "")  # which a power cut leaves on a card, and a reset on a serial line


def _split(path: Path, lines: Iterator[str], separator: str) -> Rows:
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _plain(path: Path, content: bytes, separator: str) -> Rows:
    return _split(path, _lines(path, content), separator)


def _unstamp(line: str) -> tuple[str, str]:
    match = _STAMP.match(line)
    return (match[1] or match[2], line[match.end() :].strip()) if match else ("", line.strip())


def _stamped(path: Path, content: bytes, separator: str) -> Rows:
    """14:02:07.113 -> 21.00,50. A line of words has the heading in place of its stamp: a header, or a message."""
    for number, line in enumerate(_lines(path, content), 1):
        stamp, rest = _unstamp(line)
        if cells := [cell.strip(' "') for cell in rest.split(separator.strip(" ") or None) if rest]:
            yield number, [stamp if is_datum(cells[0]) or is_state(cells[0]) else STAMP, *cells]


def _pairs(line: str) -> dict[str, str]:
    """T1:21.00,Q1:50, perhaps after a time. Empty for any other line."""
    stamp, rest = _unstamp(line)
    before, *parts = _NAME.split(rest)
    before, values = before.strip(" ,;|\t"), [value.strip(" ,;|\t") for value in parts[2::3]]
    if not values or (before and not is_datum(before)) or not all(map(_VALUE.fullmatch, values)):
        return {}
    names = ((long or short).strip() for long, short in zip(parts[::3], parts[1::3], strict=True))
    pairs = {name: value for name, value in zip(names, values, strict=True) if name != STAMP}
    return {STAMP: stamp or before} | pairs if pairs and (stamp or before) else pairs


def _named(path: Path, content: bytes, names: list[str]) -> Rows:
    """Pairs, under a header of their names. With no stamps, a row goes on until one of its names comes again."""
    yield 0, names
    row: dict[str, str] = {}
    last = 0
    for number, line in enumerate(_lines(path, content), 1):
        pairs = _pairs(line)
        if row and line.strip() and (not pairs or row.keys() & pairs):
            yield last, [row.get(name, "") for name in names]
            row = {}
        if pairs:
            row, last = row | pairs, number
        elif line.strip():
            yield number, ["a message"]
    yield last, [row.get(name, "") for name in names]


def _influx(path: Path, content: bytes) -> Rows:
    """Several tables, each with its own header, as one that has the columns of all."""
    headers = list(csv.reader(it.decode(errors="replace") for it in dict.fromkeys(_INFLUX_HEADER.findall(content))))
    names = list(dict.fromkeys(name for header in headers for name in header))
    yield 0, names
    header = names
    for number, cells in _plain(path, content, ","):
        if cells in headers:
            header = cells
        elif cells and not cells[0].startswith("#"):
            named = None if header == names else dict(zip(header, cells, strict=False))
            yield number, cells if named is None else [named.get(name, "") for name in names]
