"""Noticing damage, and reading past it. SQLite checks the structure of its file, but not what it holds."""

import sqlite3
import struct
from collections.abc import Callable, Iterator
from typing import Any
from zlib import crc32

from qloop.drivers.errors import InputError

Record = tuple[Any, ...]

# Each table whose records end in a checksum: its key, and the CRC-32 of a record's other columns.
_CHUNK, _SUMMARY, _EVENT = struct.Struct("<3q3d").pack, struct.Struct("<2q").pack, struct.Struct("<qdq").pack
_SEALED: dict[str, tuple[str, Callable[[Record], int]]] = {
    "chunks": ("first", lambda it: crc32(it[7], crc32(_CHUNK(*it[:6]) + it[6].encode()))),
    "summaries": ("first", lambda it: crc32(it[2], crc32(_SUMMARY(*it[:2])))),
    "events": ("id", lambda it: crc32(_EVENT(*it[:3]) + f"{it[3]}\n{it[4]}".encode())),
}


class DamageWarning(UserWarning):
    """Part of a run is damaged, and has been left out or rebuilt."""


class DamagedSnapshot(InputError):
    """The snapshot is not as it was written."""


def is_damage(error: Exception) -> bool:
    """Whether SQLite found its file malformed, or Python found text in it that is not UTF-8."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT if "decode" in str(error) else 0)
    return code & 0xFF == sqlite3.SQLITE_CORRUPT


def insert(db: sqlite3.Connection, table: str, record: Record) -> None:
    db.execute(f"INSERT INTO {table} VALUES ({'?, ' * len(record)}?)", (*record, _SEALED[table][1](record)))


def is_sound(table: str, record: Record) -> bool:
    """Whether it is as it was written."""
    try:
        return bool(_SEALED[table][1](record) == record[-1])
    except (TypeError, AttributeError, struct.error):  # a column of another type
        return False


def sound(db: sqlite3.Connection, table: str, start: int, stop: int) -> Iterator[Record]:
    """The sound records with keys from `start` up to `stop`, without their checksums."""
    key = _SEALED[table][0]
    for record in _readable(db, f"SELECT * FROM {table} WHERE {key} >= ? AND {key} < ? ORDER BY {key}", start, stop):
        if is_sound(table, record) and record[0] >= start:
            start = record[0] + 1
            yield record[:-1]


def _readable(db: sqlite3.Connection, query: str, start: int, stop: int) -> Iterator[Record]:
    """What the query gives, but for where the file is malformed."""

    def attempt(key: int) -> list[Record] | None:
        try:
            return db.execute(f"{query} LIMIT 1", (key, stop)).fetchall() if key < stop else []
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            return None

    while start < stop:
        try:
            for record in db.execute(query, (start, stop)):
                yield record
                start = max(start, record[0] + 1)
            return
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
        # An exponential search for the next key at which the table can be read.
        bad, good = start - 1, start
        while attempt(good) is None:
            bad, good = good, good + 2 * (good - bad)
        while good - bad > 1:
            middle = (bad + good) // 2
            bad, good = (middle, good) if attempt(middle) is None else (bad, middle)
        found = attempt(good) or []
        yield from found
        start = max(good, found[0][0]) + 1 if found else stop
