"""Reading a run, which is safe while it is being written."""

import io
import json
import math
import os
import sqlite3
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store import chunks, damage, format1, reserve, span
from qloop.controller.store.arrays import Arrays, unnest
from qloop.controller.store.chunks import Chunk
from qloop.controller.store.recorder import unpack
from qloop.controller.store.rows import Floats, Log
from qloop.controller.store.schema import APPLICATION_ID, DATABASE, FORMAT
from qloop.controller.store.span import BLOCK_ROWS, LAST, NUMBER, ROWS, TIMES, Clock, Span
from qloop.drivers.closing import Closing
from qloop.drivers.errors import InputError

ROWS_AT_ONCE = 65_536

RunPath = str | os.PathLike[str]


class Event(NamedTuple):
    wall: float
    row: int
    kind: str
    message: str


class RunReader(Closing):
    """One consistent view of a run, as of when it was opened. Close it soon: it holds back the writer's log.

    `facts` has "rig", "method", "simulated", "totals" (rows, steps, seconds), "counts" (of events by kind),
    "snapshot" (the rows that it has learned from), "learner" (its description) and "trip". docs/store.md has all.

    Whatever is found damaged is left out, named in `damage`, and warned of with a `DamageWarning`.
    """

    def __init__(self, run: RunPath) -> None:
        self.path = Path(run)
        self.damage: list[str] = []
        self._rebuilt: Arrays | None = None
        if not (self.path / DATABASE).is_file():
            raise InputError(f"{self.path}: there is no run here; name the folder that `qloop run --out` wrote")
        with self._intact():
            self._db = _view(self.path / DATABASE)
        try:
            if self._select("PRAGMA application_id")[0][0] != APPLICATION_ID:
                raise InputError(f"{self.path / DATABASE} is not a qloop run")
            self.format: int = self._select("PRAGMA user_version")[0][0]
            if self.format > FORMAT:
                raise InputError(f"{self.path}: a newer qloop wrote this run (format {self.format}); upgrade qloop")
            self.facts = self._facts()
            self.facts |= reserve.newer_than(self.path, self.facts)
            self.rig = Rig.model_validate(self.facts["rig"])
        except BaseException:
            self.close()
            raise

    @property
    def rows(self) -> int:
        return int(self.facts["totals"]["rows"])

    @property
    def steps(self) -> int:
        return int(self.facts["totals"]["steps"])

    @property
    def first(self) -> int:
        """The oldest row that is still kept: 0, unless a retention has deleted some."""
        return int(self.facts["first"])

    def masks(self) -> dict[int, int]:
        records = self._select("SELECT code, actions FROM masks ORDER BY code")
        if self.format > 1 and masks_checksum(records) != self.facts["masks"]:
            raise self._unreadable("its sets of allowed actions are damaged")
        return {code: int(text, 16) for code, text in records}

    def log(self, start: int = 0, stop: int | None = None) -> Log:
        """The rows from `start` up to `stop` that are still kept. A negative start counts from the end."""
        start, stop = max(0, start + self.rows) if start < 0 else start, self.rows if stop is None else stop
        logs = [log for _, log in self._stretches(start, stop)]
        if len(logs) == 1:
            return logs[0]
        empty = {"data": unpack(self.rig, bytearray()), "wall": np.empty(0), "modes": np.empty(0, np.int8)}
        data, wall, modes = (np.concatenate([it, *(getattr(log, key) for log in logs)]) for key, it in empty.items())
        return Log(self.rig, data, self.masks(), wall, modes)

    def span(
        self, start: float = -math.inf, stop: float = math.inf, buckets: int = 1000, clock: Clock = "wall"
    ) -> Span:
        """The rows from one time to another, in Unix or device seconds, thinned to about so many buckets."""
        if buckets < 1 or clock not in TIMES:
            raise InputError('a span has one bucket or more, and its clock is "wall" or "device"')
        blocks, begin, end = self._blocks(), TIMES[clock], LAST + TIMES[clock]
        blocks = blocks[(blocks[:, end] >= start) & (blocks[:, begin] <= stop)]
        # A block is opened if it reaches out of the span, and all are if they would be too few for the buckets.
        opened = (blocks[:, begin] < start) | (blocks[:, end] > stop)
        opened |= blocks[:, ROWS].sum() <= BLOCK_ROWS * buckets
        # Where one block ends and the next begins, they are read together.
        edges = np.setxor1d(blocks[opened, NUMBER], blocks[opened, LAST + NUMBER] + 1).astype(int)
        parts = [blocks[~opened]]
        for a, b in edges.reshape(-1, 2).tolist():
            parts += [rows[(rows[:, begin] >= start) & (rows[:, begin] <= stop)] for rows in self._summarise(a, b, 1)]
        return span.gather(self.rig, np.vstack(parts), buckets, clock)

    def extent(self, clock: Clock = "wall") -> tuple[float, float] | None:
        """The earliest and the latest time of any row; None if no row has one."""
        times = self._blocks()[:, [TIMES[clock], LAST + TIMES[clock]]]
        return (float(np.nanmin(times)), float(np.nanmax(times))) if np.isfinite(times).any() else None

    def events(
        self, last: int = -1, kinds: Collection[str] = (), start: float = -math.inf, stop: float = math.inf
    ) -> list[Event]:
        """The last so many events, or all, oldest first; if asked, only of these kinds and between these Unix times."""
        wanted = f"wall BETWEEN ? AND ? AND kind IN ({', '.join('?' * len(kinds)) or 'kind'})", (start, stop, *kinds)
        query = f"SELECT * FROM events WHERE {wanted[0]} ORDER BY id DESC LIMIT ?"
        if self.format == 1:
            return [Event(*event[1:]) for event in reversed(self._select(query, *wanted[1], last))]
        with suppress(InputError):
            found = self._select(query, *wanted[1], last)[::-1]
            if all(damage.is_sound("events", it) for it in found) and self._events_follow_on():
                return [Event(*event[1:-1]) for event in found]
        self.warn("some of its events are damaged, and are left out")
        with self._intact():
            highest = sum(self.facts["counts"].values())
            events = [Event(*event[1:]) for event in damage.sound(self._db, "events", 0, highest + 1)]
        events = [it for it in events if start <= it.wall <= stop and (not kinds or it.kind in kinds)]
        return events if last < 0 else events[max(0, len(events) - last) :]

    def arrays(self, part: str, names: str = "*") -> Arrays:
        """The "learner" or the "policy" of the latest snapshot; empty if there is none."""
        if self._rebuilt is None:
            with suppress(damage.DamagedSnapshot):
                return unnest(part, self.snapshot(f"{part}/{names}"))
            from qloop.controller.runtime.snapshots import relearn

            self.warn("its snapshot is damaged, and is rebuilt from the rows")
            self._rebuilt = relearn(self.log())
            self.facts["snapshot"] = self.rows
        return {name: it for name, it in unnest(part, self._rebuilt).items() if fnmatchcase(name, names)}

    def snapshot(self, names: str = "*") -> Arrays:
        """Arrays as they are stored. Raises `DamagedSnapshot` unless they are as they were written."""
        found = None
        try:
            found = dict(self._db.execute("SELECT name, npy FROM arrays WHERE name GLOB ?", (names,)))
        except sqlite3.Error as error:
            if not damage.is_damage(error):
                raise self._unreadable(error) from None
        expected = {name: it for name, it in self.facts.get("arrays", {}).items() if fnmatchcase(name, names)}
        if found is None or (self.format > 1 and _checksums(found) != expected):
            raise damage.DamagedSnapshot(f"{self.path}: its snapshot is damaged")
        arrays = {name: np.load(io.BytesIO(npy), allow_pickle=False) for name, npy in found.items()}
        return arrays if self.format > 1 else format1.arrays(arrays)

    def chunks(self, start: int, stop: int) -> Iterator[Chunk]:
        """The sound chunks that hold any of these rows. No transition leads into one whose forerunner is gone."""
        row, stop = max(start, self.first), min(stop, self.rows)
        with self._intact():
            for chunk in (chunks if self.format > 1 else format1).read(self._db, row, stop) if row < stop else ():
                first = chunk.first
                if first > row:
                    self._miss(row, first)
                yield chunk.cut_loose() if first > row or 0 < first == self.facts["first"] else chunk
                row = first + chunk.rows
        if row < stop:
            self._miss(row, stop)

    def warn(self, what: str) -> None:
        """Tell the user of damage, once."""
        if what not in self.damage:
            self.damage.append(what)
            warnings.warn(f"{self.path}: {what}", damage.DamageWarning, stacklevel=2)

    def close(self) -> None:
        self._db.close()

    def _facts(self) -> dict[str, Any]:
        texts = dict(self._select("SELECT key, CAST(json AS BLOB) FROM facts"))
        with suppress(ValueError, TypeError, KeyError), self._intact():
            facts = {key: json.loads(text) for key, text in texts.items()}
            if self.format == 1:
                return format1.facts(self._db, facts)
            del texts["checksums"]
            if _checksums(texts) == facts["checksums"]:
                return facts
        raise self._unreadable("its facts are damaged")

    def _events_follow_on(self) -> bool:
        """Whether every event has its number and its time. One that was zeroed has neither, so no query finds it."""
        query = "SELECT count(*) = count(wall) AND count(*) = coalesce(max(id) - min(id) + 1, 0) FROM events"
        return bool(self._select(query)[0][0])

    def _miss(self, start: int, stop: int) -> None:
        """These rows are not there. That is damage, unless they were given up while the disk was full."""
        if self.format > 1 and not any(a <= start and stop <= b for a, b in self.facts["lost"]):
            self.warn(f"rows {start:,} to {stop - 1:,} are damaged, and are left out")

    def _stretches(self, start: int, stop: int) -> Iterator[tuple[int, Log]]:
        return chunks.stretches(self.rig, self.chunks(start, stop), start, stop, self.masks())

    def _summarise(self, start: int, stop: int, size: int) -> Iterator[Floats]:
        for row in range(start - start % BLOCK_ROWS, stop, ROWS_AT_ONCE):
            for first, log in self._stretches(max(row, start), min(stop, row + ROWS_AT_ONCE)):
                if len(log):
                    yield span.summarise(first, log, size)

    def _blocks(self) -> Floats:
        """Of the whole run. Those that are not stored, or are damaged, are worked out from the rows."""
        row, parts = self.first, [np.empty((0, width := span.width(self.rig)))]
        with self._intact():
            for first, stop, data in damage.sound(self._db, "summaries", row, self.rows) if self.format > 1 else ():
                parts += [*self._summarise(row, first, BLOCK_ROWS), np.frombuffer(data, "<f8").reshape(-1, width)]
                row = stop
        return np.vstack([*parts, *self._summarise(row, self.rows, BLOCK_ROWS)])

    def _select(self, query: str, *arguments: object) -> list[Any]:
        with self._intact():
            return self._db.execute(query, arguments).fetchall()

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._unreadable(error) from None

    def _unreadable(self, cause: object) -> InputError:
        return InputError(f"{self.path / DATABASE} cannot be read: {cause}")


def masks_checksum(records: Iterable[tuple[int, str]], earlier: int = 0) -> int:
    return crc32("".join(f"{code} {actions}\n" for code, actions in records).encode(), earlier)


def _checksums(blobs: dict[str, Any]) -> dict[str, int]:
    return {name: crc32(blob) if isinstance(blob, bytes) else -1 for name, blob in blobs.items()}


def _view(database: Path) -> sqlite3.Connection:
    """A connection in a read transaction."""

    def begin(options: str) -> sqlite3.Connection:
        db = sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro{options}", uri=True)
        try:
            db.execute("BEGIN").execute("SELECT count(*) FROM sqlite_master").fetchall()
        except sqlite3.Error:
            db.close()
            raise
        return db

    try:
        return begin("")
    except sqlite3.OperationalError:
        # Even a reader writes an index of the log beside the database, which a full or read-only disk refuses.
        log = database.with_name(f"{database.name}-wal")
        return begin("&readonly_shm=1" if log.exists() else "&immutable=1")
