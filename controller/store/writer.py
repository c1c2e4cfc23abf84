"""Writing a run. The loop only appends to a list; a thread of our own does all that can wait on the disk."""

import os
import sqlite3
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from qloop.controller.rig.schema import Rig
from qloop.controller.store import chunks, damage, database, reserve
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.backlog import Backlog
from qloop.controller.store.chunks import Chunk
from qloop.controller.store.reader import Event, RunPath, RunReader
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import Log
from qloop.controller.store.schema import DAMAGED, DATABASE, FORMAT, LOCK
from qloop.drivers.errors import InputError, QloopError

FLUSH_EVERY, RETRY_EVERY = 0.25, 1.0  # seconds
BACKLOG_BYTES = 32 << 20  # of rows that wait for a disk that refuses them
LONGEST_MESSAGE = 1000


class RunWriter(Recorder):
    """The one writer of a run, which it creates if need be. What is handed over is on disk within a second.

    While the disk refuses, `trouble` says why, and everything waits in memory for the next try. If too many rows
    wait, the oldest are given up, and `lost` counts them. A folder that has been deleted is such a trouble.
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
            self._identity = os.stat(self.path / LOCK)  # which we hold open, so no other file can take its number
            with RunReader(self.path) as reader:
                self.facts: dict[str, Any] = reader.facts
                self.codes.update({allowed: code for code, allowed in sorted(reader.masks().items())})
            if reader.format < FORMAT:
                self.facts = _migrate(self.path)
        except BaseException:
            self._lock.release()
            raise
        self.time = self.facts["totals"]["seconds"] + rig.period if self.facts["totals"]["rows"] else 0.0
        self._handover = threading.Lock()  # guards what follows
        self._count = self.facts["totals"]["rows"]  # rows taken from `rows` so far, in all sessions
        self._events: deque[Event] = deque(maxlen=10_000)
        self._facts = reserve.urgent(self.facts)
        self._snapshot: Arrays | None = None
        self._modes = [(self._count, "learn")]  # the mode of what is in `rows`, from each of these rows on
        self._flushing = threading.Lock()  # guards what follows
        self._db: sqlite3.Connection | None = None
        self._backlog = Backlog()
        self._taken = time.time()  # when `rows` was last emptied
        self._codes_written = len(self.codes)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="qloop-store", daemon=True)
        self._thread.start()

    @property
    def count(self) -> int:
        """Rows in the run, written or not."""
        with self._handover:
            return int(self._count) + len(self.rows)

    @property
    def mode(self) -> str:
        return self._modes[-1][1]

    @property
    def gone(self) -> bool:
        """Whether the run has been deleted or moved. Its open files would go on taking rows, for no one to read."""
        try:
            return not (os.path.samestat(os.stat(self.path / LOCK), self._identity) and os.stat(self.path / DATABASE))
        except OSError:
            return True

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

    def set_mode(self, mode: str) -> None:
        """Set the mode of the rows that follow. Call it between steps.

        Rows of any mode but "learn" count as covered by the snapshot, so that a restart does not learn them.
        """
        with self._handover:
            if mode != self.mode:
                count = self._count + len(self.rows)
                if self.mode != "learn":
                    self._put({"snapshot": count})
                self._modes.append((count, mode))

    def extend(self, log: Log, **facts: Any) -> None:
        """Append rows from elsewhere, moved in time to follow ours. They and these facts go in whole or not at all."""
        if not len(log):
            return
        data = log.data.astype("<f8")
        data[:, 0] += self.time - data[0, 0]
        theirs, which = np.unique(data[:, 2], return_inverse=True)
        everything = (1 << int(np.prod([len(it.levels) for it in self.rig.actuators.values()]))) - 1
        data[:, 2] = np.array([self.codes[log.masks.get(int(code), everything)] for code in theirs])[which]
        with self._flushing:
            self._take()
            chunk = Chunk(self._count, len(data), 0.0, 0.0, "imported", data.tobytes())
            with self._handover:
                self._backlog.add(chunk)
                self._count += chunk.rows
                self._put(facts)
        self.time = float(data[-1, 0]) + self.rig.period

    def flush(self) -> None:
        """Write all that is waiting, in one transaction."""
        with self._flushing:
            self.before_flush()
            self._take()
            events = [self._events.popleft() for _ in range(len(self._events))]
            try:
                if self.gone:
                    raise OSError("the run has been deleted or moved")
                try:
                    self._write(events)
                except sqlite3.Error as error:
                    if not damage.is_damage(error):
                        raise
                    self._repair()
                    self._write(events)
            except (sqlite3.Error, OSError, InputError) as error:
                self._events.extendleft(reversed(events))
                self._refused(error)
            else:
                if self.trouble:
                    self.trouble = None
                    reserve.set_aside(self.path)
                    self.event("recording", f"the disk takes the run again; rows lost since the start: {self.lost:,}")

    def repair(self) -> None:
        """Rewrite a damaged database without what is damaged, so that it is safe to add to."""
        with self._flushing, suppress(sqlite3.Error, OSError):  # a disk that refuses is reported by the next flush
            self._repair()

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
        if self.trouble and self.gone:
            raise QloopError(self.trouble)
        if self.trouble:
            raise QloopError(f"{self.trouble}; the run is intact up to step {self.facts['totals']['steps']:,}")

    def _put(self, facts: dict[str, Any]) -> None:
        self.facts = self.facts | facts
        self._facts |= facts

    def _work(self) -> None:
        while not self._closing.wait(RETRY_EVERY if self.trouble else FLUSH_EVERY):
            self.flush()
            if self.mode == "learn":
                self.after_flush()

    def _take(self) -> None:
        """Move all that has been handed over to the backlog."""
        with self._handover:
            rows, first, modes = self.rows[:], self._count, self._modes
            del self.rows[: len(rows)]
            self._count += len(rows)
            self._modes = [(self._count, self.mode)]
            if rows and self.mode != "learn":
                self._put({"snapshot": self._count})
            self._backlog.facts |= self._facts
            if self._snapshot is not None:
                self._backlog.snapshot = self._snapshot
            self._facts, self._snapshot = {}, None
        since, self._taken = self._taken, time.time()
        if rows:
            # The rows were recorded since the last time, so the loop has no need to read the clock.
            chunk = Chunk(first, len(rows), self._taken, 0.0, "", b"".join(rows))
            seconds = float(chunk.table[-1, 0] - chunk.table[0, 0])
            chunk = chunk._replace(lasted=max(0.0, min(seconds, (self._taken - since) * (1 - 1 / len(rows)))))
            for (start, mode), (stop, _) in pairwise([*modes, (chunk.stop, "")]):
                if stop > (start := max(start, first)):
                    self._backlog.add(chunk.part(start - first, stop - first)._replace(mode=mode))

    def _write(self, events: list[Event]) -> None:
        facts, snapshot = self._backlog.facts, self._backlog.snapshot
        if not (self._backlog.chunks or events or facts):
            return
        codes = [(code, bits) for bits, code in list(self.codes.items())[self._codes_written :]]
        before, ledger = self.facts, dict[str, Any]()
        self._db = self._db or database.connect(self.path)
        with self._db as db:
            if self.keep_rows is not None:
                ledger["first"] = database.prune(db, before["first"], self._count - self.keep_rows)
            if waiting := self._backlog.chunks:
                steps = before["totals"]["steps"] + sum(chunks.write(db, chunk) for chunk in waiting)
                ledger["totals"] = {"rows": self._count, "steps": steps, "seconds": float(waiting[-1].table[-1, 0])}
                ledger["summarised"] = database.summarise(db, self.rig, before["summarised"], self._count)
                if waiting[0].first > before["totals"]["rows"]:  # lost rows keep their numbers
                    ledger["lost"] = [*before["lost"], [before["totals"]["rows"], waiting[0].first]]
            ledger["masks"] = database.put_masks(db, codes, before["masks"])
            database.put_events(db, events)
            ledger["counts"] = Counter(before["counts"]) + Counter(event.kind for event in events)
            ledger["commits"] = before.get("commits", 0) + 1
            if snapshot is not None:
                ledger["arrays"] = database.put_arrays(db, snapshot)
            changed = {key: it for key, it in ledger.items() if it != before.get(key)}
            ledger["checksums"] = database.put_facts(db, facts | changed, before["checksums"])
        self._backlog = Backlog()
        self._codes_written += len(codes)
        with self._handover:
            self.facts = self.facts | ledger

    def _repair(self) -> None:
        self._disconnect()
        database.set_aside_damaged(self.path)
        facts = database.rewrite(self.path)
        with self._handover:
            self.facts = self.facts | {key: facts[key] for key in ("summarised", "checksums")}
        self.event("damage", f"the database was rewritten from all that could be read; {DAMAGED} is what it was")

    def _refused(self, error: Exception) -> None:
        if not self.gone:
            reserve.deposit(self.path, self.facts)
        self._disconnect()  # which gives back the room that the attempt took
        self.lost += self._backlog.trim(BACKLOG_BYTES)
        known, self.trouble = self.trouble, f"cannot write to {self.path}: {error}"
        if not known:
            self.event("disk", f"{self.trouble}; control goes on, and rows wait in memory until they can be written")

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


def _migrate(path: Path) -> dict[str, Any]:
    try:
        return database.rewrite(path)
    except (sqlite3.Error, OSError) as error:
        raise InputError(
            f"{path} cannot be brought up to format {FORMAT}: {error}. It is unchanged; it needs twice its size free"
        ) from None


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
