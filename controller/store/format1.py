"""A run of format 1, read as the present format has it. It has no checksums, and its events say what the mode was."""

import sqlite3
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from qloop.controller.store.arrays import Arrays
from qloop.controller.store.chunks import Chunk

COMMIT_EVERY = 0.25  # seconds
RENAMED = {
    "learner/states.lure": "learner/states.bonus",
    "learner/states.urgency": "learner/states.priority",
    "learner/states.flow": "learner/states.occupancy",
    "learner/totals.leave": "learner/totals.allowance",
}


def facts(db: sqlite3.Connection, stored: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that a rig no longer has."""
    for sensor in stored["rig"]["sensors"].values():
        for table, key in ((sensor, "driven_by"), (sensor.get("limit") or {}, "wait")):
            table.pop(key, None)
    return stored | {"first": db.execute("SELECT coalesce(min(first), 0) FROM chunks").fetchone()[0]}


def arrays(stored: Arrays) -> Arrays:
    return {RENAMED.get(name, name): array for name, array in stored.items()}


def read(db: sqlite3.Connection, start: int, stop: int) -> Iterator[Chunk]:
    changes = db.execute("SELECT row, message FROM events WHERE kind = 'mode' ORDER BY row, id").fetchall()
    places, modes = [row for row, _ in changes], ["learn", *(mode for _, mode in changes)]
    for first, rows, wall, data in db.execute(
        "SELECT first, rows, wall, data FROM chunks WHERE first < ? "
        "AND first >= coalesce((SELECT max(first) FROM chunks WHERE first <= ?), 0) ORDER BY first",
        (stop, start),
    ):
        chunk = Chunk(first, rows, wall, 0.0, modes[since := bisect_right(places, first)], data)
        if rows == 1:
            yield chunk
            continue
        chunk = chunk._replace(lasted=min(COMMIT_EVERY, abs(float(chunk.table[-1, 0] - chunk.table[0, 0]))))
        for a, b in pairwise(sorted({first, *places[since : bisect_right(places, chunk.stop)], chunk.stop})):
            yield chunk.part(a - first, b - first)._replace(mode=modes[bisect_right(places, a)])
