"""Writing a run. The loop only appends to a list; a thread of our own does all that can wait on the disk."""

import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from qloop.controller.rig.schema import Rig
from qloop.controller.store import database, reserve
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.reader import Event, RunPath, RunReader
from qloop.controller.store.recorder import Recorder, unpack
from qloop.controller.store.rows import HEAD, Log
from qloop.controller.store.schema import DATABASE, LOCK
from qloop.drivers.errors import InputError, QloopError

FLUSH_EVERY, RETRY_EVERY = 0.25, 1.0  # seconds
CHUNK_ROWS = 16384
BACKLOG_BYTES = 32 << 20  # of rows that wait for a disk that refuses them
LONGEST_MESSAGE = 1000


class RunWriter(Recorder):
    """The one writer of a run, which it creates if need be. What is handed over is on disk within a second.

    While the disk refuses, `trouble` says why, and everything waits in memory for the next try. If too many rows
    wait, the oldest are given up, and `lost` counts them.
    """

    def __init__(self, run: RunPath, rig: Rig) -> None:
        super().__init__(rig)
        self.path = Path(run)
        self.trouble: str | None = None
        self.lost = 0
        self.keep_rows: int | None = None  # the retention: older rows are deleted once a snapshot has them
        self.before_flush: Callable[[], None] = lambda: None  # called once `await_flush` would wait
        self.after_flush: Callable[[], None] = lambda: None  # called on the writer's thread, while learning
        self.on_event: Callable[[Event], None] = lambda event: None  # called on any thread, and must not wait
        self._lock = _claim(self.path)
        try:
            if not (self.path / DATABASE).exists():
                database.create(self.path, rig_data(rig))
            reserve.set_aside(self.path)
            with RunReader(self.path) as reader:
                self.facts: dict[str, Any] = reader.facts
                self.codes.update({allowed: code for code, allowed in sorted(reader.masks().items())})
        except BaseException:
            self._lock.release()
            raise
        self.time = self.facts["totals"]["seconds"] + rig.period if self.facts["totals"]["rows"] else 0.0
        self._handover = threading.Lock()  # guards what follows
        self._count = self.facts["totals"]["rows"]  # rows taken from `rows` so far, in all sessions
        self._events: deque[Event] = deque(maxlen=10_000)
        self._facts = reserve.urgent(self.facts)
        self._snapshot: Arrays | None = None
        self._learning = True
        self._flushing = threading.Lock()  # guards what follows
        self._db: sqlite3.Connection | None = None
        self._width = 8 * (len(HEAD) + len(rig.names))
        self._backlog = bytearray()
        self._codes_written = len(self.codes)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="qloop-store", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        """Rows in the run, written or not."""
        with self._handover:
            return int(self._count) + len(self.rows)

    def event(self, kind: str, message: str) -> None:
        message = message[:LONGEST_MESSAGE].encode(errors="replace").decode()  # a file's name may not be Unicode
        super().event(kind, message)
        self._events.append(event := Event(time.time(), self.count, kind, message))
        self.on_event(event)

    def put(self, **facts: Any) -> None:
        """Set facts of the run, as JSON."""
        with self._handover:
            self._put(facts)

    def put_snapshot(self, arrays: Arrays, description: dict[str, Any]) -> None:
        """Replace the snapshot with one that has learned from every row so far."""
        facts = {"snapshot": self.count, "learner": description}
        with self._handover:
            self._snapshot = arrays
            self._put(facts)

    def set_learning(self, learning: bool) -> None:
        """Rows recorded while this is off count as covered by the snapshot, so that a restart does not learn them."""
        with self._handover:
            if not self._learning:
                self._put({"snapshot": self._count + len(self.rows)})
            self._learning = learning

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
            self.before_flush()
            with self._handover:
                rows = self.rows[:]
                del self.rows[: len(rows)]
                self._count += len(rows)
                if rows and not self._learning:
                    self._put({"snapshot": self._count})
                facts, self._facts, snapshot, self._snapshot = self._facts, {}, self._snapshot, None
            self._backlog += b"".join(rows)
            events = [self._events.popleft() for _ in range(len(self._events))]
            try:
                self._write(events, facts, snapshot)
            except (sqlite3.Error, OSError) as error:
                self._events.extendleft(reversed(events))
                with self._handover:
                    self._facts, self._snapshot = facts | self._facts, self._snapshot or snapshot
                self._refused(error)
            else:
                if self.trouble:
                    self.trouble = None
                    reserve.set_aside(self.path)
                    self.event("recording", f"the disk takes the run again; rows lost since the start: {self.lost:,}")

    def await_flush(self) -> None:
        with self._flushing:
            pass

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        try:
            self.flush()
        finally:
            self._disconnect()
            self._lock.release()
        if self.trouble:
            raise QloopError(f"{self.trouble}; the run is intact up to step {self.facts['totals']['steps']:,}")

    def _put(self, facts: dict[str, Any]) -> None:
        self.facts = self.facts | facts
        self._facts |= facts

    def _work(self) -> None:
        while not self._closing.wait(RETRY_EVERY if self.trouble else FLUSH_EVERY):
            self.flush()
            if self._learning:
                self.after_flush()

    def _write(self, events: list[Event], facts: dict[str, Any], snapshot: Arrays | None) -> None:
        if not (self._backlog or events or facts):
            return
        codes, size = list(self.codes.items())[self._codes_written :], CHUNK_ROWS * self._width
        # Lost rows keep their numbers, by which events and the snapshot have counted.
        totals = self.facts["totals"] | {"rows": self._count - len(self._backlog) // self._width}
        self._db = self._db or database.connect(self.path)
        with self._db as db:
            if self.keep_rows is not None:
                database.prune(db, self._count - self.keep_rows)
            for start in range(0, len(self._backlog), size):
                chunk = Log(self.rig, unpack(self.rig, self._backlog[start : start + size]))
                totals = database.append(db, totals, chunk)
            db.executemany("INSERT INTO masks VALUES (?, ?)", [(code, f"{bits:x}") for bits, code in codes])
            db.executemany("INSERT INTO events (wall, row, kind, message) VALUES (?, ?, ?, ?)", events)
            counts = Counter(self.facts["counts"]) + Counter(event.kind for event in events)
            tallies = {"totals": totals, "counts": counts, "commits": self.facts.get("commits", 0) + 1}
            database.put_facts(db, facts | tallies)
            if snapshot is not None:
                database.put_arrays(db, snapshot)
        self._backlog.clear()
        self._codes_written += len(codes)
        with self._handover:
            self.facts = self.facts | tallies

    def _refused(self, error: Exception) -> None:
        reserve.deposit(self.path, self.facts)
        self._disconnect()  # which gives back the room that the attempt took
        if (excess := (len(self._backlog) - BACKLOG_BYTES) // self._width) > 0:
            del self._backlog[: excess * self._width]
            database.cut_loose(self._backlog)
            self.lost += excess
        known, self.trouble = self.trouble, f"cannot write to {self.path}: {error}"
        if not known:
            self.event("disk", f"{self.trouble}; control goes on, and rows wait in memory until there is room")

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
        self._db = None


def rig_data(rig: Rig) -> dict[str, Any]:
    """A rig as the store keeps it."""
    return rig.model_dump(mode="json", exclude_defaults=True)


def in_use(run: RunPath) -> bool:
    """Whether a writer has this run open."""
    try:
        with FileLock(Path(run) / LOCK, blocking=False):
            return False
    except OSError:  # a Timeout, or the run is another user's
        return True


def _claim(path: Path) -> FileLock:
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path / LOCK, thread_local=False)
        lock.acquire(timeout=0.2)  # `in_use` takes it for a moment
    except Timeout:
        raise InputError(f"{path} is in use by another qloop; stop that one, or choose another --out") from None
    except OSError as error:
        raise InputError(f"{path} cannot hold a run: {error.strerror}; choose another --out") from None
    return lock
