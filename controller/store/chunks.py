"""Rows as the store keeps them: in chunks, each of one mode and one unbroken stretch of the clock."""

import sqlite3
import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store import damage
from qloop.controller.store.recorder import unpack
from qloop.controller.store.rows import FIRST, LINKED, MODES, Floats, Log

CHUNK_ROWS = 1024  # the most that one damaged sector can cost


class Chunk(NamedTuple):
    first: int  # the number of its first row
    rows: int
    wall: float  # Unix time of the last row, or 0 if it has none
    lasted: float  # seconds by that clock since the first; the rows between are spaced as their device times are
    mode: str
    data: bytes

    @property
    def stop(self) -> int:
        return self.first + self.rows

    @property
    def table(self) -> Floats:
        return np.frombuffer(self.data, "<f8").reshape(self.rows, -1)

    def part(self, start: int, stop: int) -> "Chunk":
        """Rows `start` up to `stop` of this chunk, counted from its first."""
        stop, time = min(stop, self.rows), self.table[:, 0]
        if stop - start == self.rows:
            return self
        pace = float(self.lasted / ((time[-1] - time[0]) or 1))
        wall, lasted = self.wall - pace * float(time[-1] - time[stop - 1]), pace * float(time[stop - 1] - time[start])
        return Chunk(self.first + start, stop - start, wall, lasted, self.mode, self.table[start:stop].tobytes())

    def cut_loose(self) -> "Chunk":
        """With its first row marked as following from nothing."""
        when, flags, allowed, _ = struct.unpack_from("<4d", self.data)
        head = struct.pack("<4d", when, int(flags) & ~LINKED | FIRST, allowed, 0.0)
        return self._replace(data=head + self.data[len(head) :])


def write(db: sqlite3.Connection, whole: Chunk) -> int:
    """Returns how many of its rows complete a transition."""
    total = 0
    for start in range(0, whole.rows, CHUNK_ROWS):
        chunk = whole.part(start, start + CHUNK_ROWS)
        table = chunk.table
        steps = int(np.count_nonzero(table[:, 1].astype(np.int64) & LINKED))
        cost = float(table[:, 3].sum()) + 0.0  # SQLite would not give -0.0 back
        damage.insert(db, "chunks", (chunk.first, chunk.rows, steps, cost, *chunk[2:]))
        total += steps
    return total


def read(db: sqlite3.Connection, start: int, stop: int) -> Iterator[Chunk]:
    """The sound chunks that hold any of these rows."""
    try:
        (head,) = db.execute("SELECT max(first) FROM chunks WHERE first <= ?", (start,)).fetchone()
    except sqlite3.Error as error:
        if not damage.is_damage(error):
            raise
        head = None
    head = max(head or 0, start - CHUNK_ROWS)
    for first, rows, _, _, wall, lasted, mode, data in damage.sound(db, "chunks", head, stop):
        if first + rows > start:
            yield Chunk(first, rows, wall, lasted, mode, data)


def stretches(
    rig: Rig, chunks: Iterable[Chunk], start: int, stop: int, masks: Mapping[int, int]
) -> Iterator[tuple[int, Log]]:
    """Rows `start` up to `stop` of these chunks: each unbroken series as a log, after the number of its first row."""
    data, heads, code = bytearray(), list[float](), MODES.index
    for first, rows, wall, lasted, mode, blob in chunks:
        data += blob
        heads += first, rows, wall, lasted, code(mode)
    if not heads:
        return
    table, columns = unpack(rig, data), np.reshape(heads, (-1, 5)).T
    firsts, counts = columns[:2].astype(np.intp)
    ends, time = np.cumsum(counts), table[:, 0]
    pace = columns[3] / np.where((seconds := time[ends - 1] - time[ends - counts]) > 0, seconds, 1)
    walls = np.repeat(np.where(columns[2] > 0, columns[2], np.nan), counts)
    walls += (time - np.repeat(time[ends - 1], counts)) * np.repeat(pace, counts)
    log = Log(rig, table, masks, walls, np.repeat(columns[4].astype(np.int8), counts))
    for a, b in pairwise([0, *(np.flatnonzero(np.diff(firsts) != counts[:-1]) + 1).tolist(), len(firsts)]):
        number, place = int(firsts[a]), int(ends[a] - counts[a])
        yield max(number, start), log[place : ends[b - 1]][max(0, start - number) : max(0, stop - number)]
