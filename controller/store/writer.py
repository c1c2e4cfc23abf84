"""Writing a run. The loop only appends to a list; a thread of our own does all that can wait on the disk."""

import io
import json
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from qloop.controller.learning.qfunction import Arrays
from qloop.controller.log import LINKED, Log
from qloop.controller.recorder import Recorder, unpack
from qloop.controller.rig.schema import Rig
from qloop.controller.store.reader import RunPath, RunReader
from qloop.controller.store.schema import DATABASE, LOCK, SCHEMA
from qloop.drivers.errors import InputError, QloopError

FLUSH_EVERY = 0.25  # seconds
CHUNK_ROWS = 16384


class RunWriter(Recorder):
    """The one writer of a run, which it creates if need be. What is handed over is on disk within a second.

    While the disk refuses, `trouble` says why, and everything waits in memory for the next try.
    """

    def __init__(self, run: RunPath, rig: Rig) -> None:
        super().__init__(rig)
        self.path = Path(run)
        self.trouble: str | None = None
        self.after_flush: Callable[[], None] = lambda: None  # called on the writer's thread
        self._lock = _claim(self.path)
        try:
            if not (self.path / DATABASE).exists():
                _create(self.path, rig)
            with RunReader(self.path) as reader:
                self.facts: dict[str, Any] = reader.facts
                self.codes.update({allowed: code for code, allowed in sorted(reader.masks().items())})
            self._db = sqlite3.connect(self.path / DATABASE, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = FULL")
        except BaseException:
            self._lock.release()
            raise
        self.time = self.facts["totals"]["seconds"] + rig.period if self.facts["totals"]["rows"] else 0.0
        self._codes_written = len(self.codes)
        self._handover = threading.Lock()  # guards what follows
        self._count = self.facts["totals"]["rows"]  # rows taken from `rows` so far, in all sessions
        self._taken: list[bytes] = []
        self._events: deque[tuple[float, int, str, str]] = deque(maxlen=10_000)
        self._facts: dict[str, Any] = {}
        self._snapshot: Arrays | None = None
        self._flushing = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="qloop-store", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        """Rows in the run, written or not."""
        with self._handover:
            return int(self._count) + len(self.rows)

    def event(self, kind: str, message: str) -> None:
        super().event(kind, message)
        self._events.append((time.time(), self.count, kind, message))

    def put(self, **facts: Any) -> None:
        """Set facts of the run, as JSON."""
        with self._handover:
            self.facts = self.facts | facts
            self._facts |= facts

    def put_snapshot(self, arrays: Arrays, description: dict[str, Any]) -> None:
        """Replace the snapshot with one that has learned from every row so far."""
        facts = {"snapshot": self.count, "learner": description}
        with self._handover:
            self._snapshot = arrays
            self.facts = self.facts | facts
            self._facts |= facts

    def extend(self, log: Log) -> None:
        """Append rows that came from elsewhere, moved in time to follow ours."""
        if len(log):
            data = log.data.astype("<f8")
            data[:, 0] += self.time - data[0, 0]
            theirs, which = np.unique(data[:, 2], return_inverse=True)
            everything = (1 << int(np.prod([len(it.levels) for it in self.rig.actuators.values()]))) - 1
            data[:, 2] = np.array([self.codes[log.masks.get(int(code), everything)] for code in theirs])[which]
            self.rows.extend(data.view(f"V{data.shape[1] * 8}").ravel().tolist())
            self.time = data[-1, 0] + self.rig.period

    def flush(self) -> None:
        """Write all that is waiting, in one transaction."""
        with self._flushing:
            with self._handover:
                rows = self.rows[:]
                del self.rows[: len(rows)]
                self._count += len(rows)
                facts, self._facts, snapshot, self._snapshot = self._facts, {}, self._snapshot, None
            self._taken += (b"".join(rows[i : i + CHUNK_ROWS]) for i in range(0, len(rows), CHUNK_ROWS))
            events = [self._events.popleft() for _ in range(len(self._events))]
            try:
                self._write(events, facts, snapshot)
                self._taken, self.trouble = [], None
            except (sqlite3.Error, OSError) as error:
                self.trouble = f"cannot write to {self.path}: {error}"
                self._events.extendleft(reversed(events))
                with self._handover:
                    self._facts, self._snapshot = facts | self._facts, self._snapshot or snapshot

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        try:
            self.flush()
        finally:
            self._db.close()
            self._lock.release()
        if self.trouble:
            raise QloopError(f"{self.trouble}; the run is intact up to step {self.facts['totals']['steps']:,}")

    def _work(self) -> None:
        while not self._closing.wait(FLUSH_EVERY):
            self.flush()
            self.after_flush()

    def _write(self, events: list[tuple[float, int, str, str]], facts: dict[str, Any], snapshot: Arrays | None) -> None:
        if not (self._taken or events or facts):
            return
        totals, codes = dict(self.facts["totals"]), list(self.codes.items())[self._codes_written :]
        counts = Counter(self.facts["counts"]) + Counter(kind for _, _, kind, _ in events)
        with self._db as db:
            for chunk in self._taken:
                log = Log(self.rig, unpack(self.rig, chunk))
                steps = int(log.marked(LINKED).sum())
                head = (totals["rows"], len(log), steps, float(log.cost.sum()), time.time())
                db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", (*head, chunk))
                totals = {
                    "rows": head[0] + len(log),
                    "steps": totals["steps"] + steps,
                    "seconds": log.time[-1],
                }
            db.executemany("INSERT INTO masks VALUES (?, ?)", [(code, f"{bits:x}") for bits, code in codes])
            db.executemany("INSERT INTO events (wall, row, kind, message) VALUES (?, ?, ?, ?)", events)
            _put_facts(db, (facts | {"totals": totals, "counts": counts}).items())
            if snapshot is not None:
                db.execute("DELETE FROM arrays")
                db.executemany("INSERT INTO arrays VALUES (?, ?)", ((n, _npy(a)) for n, a in snapshot.items()))
        self._codes_written += len(codes)
        with self._handover:
            self.facts = self.facts | {"totals": totals, "counts": counts}


def rig_data(rig: Rig) -> dict[str, Any]:
    """A rig as the store keeps it."""
    return rig.model_dump(mode="json", exclude_defaults=True)


def _claim(path: Path) -> FileLock:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / LOCK, thread_local=False)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{path} is in use by another qloop; stop that one, or choose another --out") from None
    except OSError as error:
        raise InputError(f"{path} cannot hold a run: {error.strerror}; choose another --out") from None
    return lock


def _create(path: Path, rig: Rig) -> None:
    """Build the database under another name, so that a kill leaves either a whole run or none."""
    draft = path / f"{DATABASE}.new"
    for leftover in path.glob(f"{draft.name}*"):
        leftover.unlink()
    totals = {"rows": 0, "steps": 0, "seconds": 0.0}
    facts = {"rig": rig_data(rig), "totals": totals, "counts": {}, "snapshot": 0, "learner": {}}
    try:
        with closing(sqlite3.connect(draft)) as db, db:
            db.executescript(SCHEMA)
            _put_facts(db, (facts | dict.fromkeys(("method", "simulated", "trip"))).items())
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot hold a run: {error}; choose another --out") from None
    draft.replace(path / DATABASE)


def _put_facts(db: sqlite3.Connection, facts: Iterable[tuple[str, Any]]) -> None:
    db.executemany("REPLACE INTO facts VALUES (?, ?)", [(key, json.dumps(value)) for key, value in facts])


def _npy(array: np.typing.NDArray[Any]) -> memoryview:
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getbuffer()
