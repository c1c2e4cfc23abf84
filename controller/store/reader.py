"""Reading a run, which is safe while it is being written."""

import io
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store import reserve
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.recorder import unpack
from qloop.controller.store.rows import Log
from qloop.controller.store.schema import APPLICATION_ID, DATABASE, FORMAT
from qloop.drivers.closing import Closing
from qloop.drivers.errors import InputError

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
    """

    def __init__(self, run: RunPath) -> None:
        self.path = Path(run)
        if not (self.path / DATABASE).is_file():
            raise InputError(f"{self.path}: there is no run here; name the folder that `qloop run --out` wrote")
        with self._intact():
            self._db = _view(self.path / DATABASE)
        try:
            if self._select("PRAGMA application_id")[0][0] != APPLICATION_ID:
                raise InputError(f"{self.path / DATABASE} is not a qloop run")
            if (version := self._select("PRAGMA user_version")[0][0]) > FORMAT:
                raise InputError(f"{self.path}: a newer qloop wrote this run (format {version}); upgrade qloop")
            self.facts = {key: json.loads(text) for key, text in self._select("SELECT key, json FROM facts")}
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
        return int(self._select("SELECT coalesce(min(first), 0) FROM chunks")[0][0])

    def masks(self) -> dict[int, int]:
        return {code: int(text, 16) for code, text in self._select("SELECT code, actions FROM masks")}

    def log(self, start: int = 0, stop: int | None = None) -> Log:
        """The rows from `start` up to `stop` that are still kept. A negative start counts from the end."""
        start, stop = max(0, start + self.rows) if start < 0 else start, self.rows if stop is None else stop
        data = bytearray()
        with self._intact():
            for first, rows, blob in self._db.execute(
                "SELECT first, rows, data FROM chunks WHERE first < ? "
                "AND first >= coalesce((SELECT max(first) FROM chunks WHERE first <= ?), 0) ORDER BY first",
                (stop, start),
            ):
                width = len(blob) // rows
                data += memoryview(blob)[max(0, start - first) * width : (stop - first) * width]
        return Log(self.rig, unpack(self.rig, data), self.masks())

    def events(self, last: int = -1) -> list[Event]:
        """The last so many events, or all, oldest first."""
        found = self._select("SELECT wall, row, kind, message FROM events ORDER BY id DESC LIMIT ?", last)
        return [Event(*event) for event in reversed(found)]

    def arrays(self, part: str, names: str = "*") -> Arrays:
        """The "learner" or the "policy" of the latest snapshot; empty if there is none."""
        found = self._select("SELECT name, npy FROM arrays WHERE name GLOB ?", f"{part}/{names}")
        return {name[len(part) + 1 :]: np.load(io.BytesIO(npy), allow_pickle=False) for name, npy in found}

    def close(self) -> None:
        self._db.close()

    def _select(self, query: str, *arguments: object) -> list[Any]:
        with self._intact():
            return self._db.execute(query, arguments).fetchall()

    @contextmanager
    def _intact(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"{self.path / DATABASE} cannot be read: {error}") from None


def _view(database: Path) -> sqlite3.Connection:
    """A connection in a read transaction."""

    def begin(options: str) -> sqlite3.Connection:
        db = sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro{options}", uri=True)
        try:
            db.execute("BEGIN").execute("SELECT count(*) FROM sqlite_schema").fetchall()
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
