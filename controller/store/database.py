"""The statements that change a run's database."""

import io
import json
import sqlite3
import struct
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from qloop.controller.store.arrays import Arrays
from qloop.controller.store.rows import FIRST, LINKED, Log
from qloop.controller.store.schema import DATABASE, SCHEMA
from qloop.drivers.errors import InputError

LOG_BYTES = 8 << 20  # that the write-ahead log is cut back to
PRUNE_AT_ONCE = 200  # chunks


def create(path: Path, rig: dict[str, Any]) -> None:
    """Build the database under another name, so that a kill leaves either a whole run or none."""
    draft = path / f"{DATABASE}.new"
    for leftover in path.glob(f"{draft.name}*"):
        leftover.unlink()
    totals = {"rows": 0, "steps": 0, "seconds": 0.0}
    facts = {"rig": rig, "totals": totals, "counts": {}, "snapshot": 0, "learner": {}}
    try:
        with closing(sqlite3.connect(draft)) as db, db:
            db.executescript(SCHEMA)
            put_facts(db, facts | dict.fromkeys(("method", "simulated", "trip")))
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot hold a run: {error}; choose another --out") from None
    draft.replace(path / DATABASE)


def connect(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect((path / DATABASE).resolve().as_uri() + "?mode=rw", uri=True, check_same_thread=False)
    try:
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
    except sqlite3.Error:
        db.close()
        raise
    return db


def append(db: sqlite3.Connection, totals: Mapping[str, Any], chunk: Log) -> dict[str, Any]:
    """Add rows after those that `totals` counts, and return the new totals."""
    steps = int(chunk.marked(LINKED).sum())
    head = (totals["rows"], len(chunk), steps, float(chunk.cost.sum()), time.time())
    db.execute("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)", (*head, chunk.data.data))
    return {"rows": totals["rows"] + len(chunk), "steps": totals["steps"] + steps, "seconds": float(chunk.time[-1])}


def put_facts(db: sqlite3.Connection, facts: Mapping[str, Any]) -> None:
    db.executemany("REPLACE INTO facts VALUES (?, ?)", [(key, json.dumps(value)) for key, value in facts.items()])


def put_arrays(db: sqlite3.Connection, arrays: Arrays) -> None:
    """Updating a row in place has SQLite write only the pages that differ, which spares an SD card."""
    gone = [(name,) for (name,) in db.execute("SELECT name FROM arrays").fetchall() if name not in arrays]
    db.executemany("DELETE FROM arrays WHERE name = ?", gone)
    for name, array in arrays.items():
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        put = "INSERT INTO arrays VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET npy = excluded.npy"
        db.execute(put, (name, file.getbuffer()))


def prune(db: sqlite3.Connection, before: int) -> None:
    """Delete some of the oldest chunks that lie wholly before this row, and their events. A restart needs none."""
    before = min(before, int(db.execute("SELECT json FROM facts WHERE key = 'snapshot'").fetchone()[0]) - 1)
    starts = db.execute("SELECT first FROM chunks WHERE first <= ? ORDER BY first LIMIT ?", (before, PRUNE_AT_ONCE))
    *old, (first,) = starts.fetchall() or [(0,)]
    if old:
        db.execute("DELETE FROM chunks WHERE first < ?", (first,))
        kept = "SELECT id FROM events WHERE row >= ? ORDER BY id LIMIT 1"
        db.execute(f"DELETE FROM events WHERE id < coalesce(({kept}), (SELECT max(id) + 1 FROM events))", (first,))
        rows = bytearray(db.execute("SELECT data FROM chunks WHERE first = ?", (first,)).fetchone()[0])
        change = "UPDATE chunks SET steps = steps - ?, cost = cost - ?, data = ? WHERE first = ?"
        db.execute(change, (*cut_loose(rows), rows, first))


def cut_loose(rows: bytearray) -> tuple[int, float]:
    """Mark the first of these rows as following from nothing. Returns the steps and the cost that it loses."""
    when, flags, allowed, cost = struct.unpack_from("<4d", rows)
    struct.pack_into("<4d", rows, 0, when, int(flags) & ~LINKED | FIRST, allowed, 0.0)
    return int(flags) & LINKED, cost
