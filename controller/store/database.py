"""The statements that change a run's database."""

import io
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from qloop.controller.rig.schema import Rig
from qloop.controller.store import chunks, damage, span
from qloop.controller.store.arrays import Arrays
from qloop.controller.store.reader import Event, RunReader, masks_checksum
from qloop.controller.store.schema import DAMAGED, DATABASE, SCHEMA
from qloop.drivers.errors import InputError

LOG_BYTES = 8 << 20  # that the write-ahead log is cut back to
PRUNE_AT_ONCE = 200  # chunks
SUMMARY_ROWS = 4096, 65_536  # the fewest and the most that are summarised at once


def create(path: Path, rig: dict[str, Any]) -> None:
    totals = {"rows": 0, "steps": 0, "seconds": 0.0}
    facts = {"rig": rig, "totals": totals, "counts": {}, "snapshot": 0, "learner": {}}
    ledger = {"first": 0, "lost": [], "summarised": 0, "masks": 0, "arrays": {}}
    try:
        with _draft(path) as (draft, db):
            with db:
                put_facts(db, facts | ledger | dict.fromkeys(("method", "simulated", "trip")), {})
            db.execute("PRAGMA journal_mode = WAL")
            db.close()
            draft.replace(path / DATABASE)
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot hold a run: {error}; choose another --out") from None


def rewrite(path: Path) -> dict[str, Any]:
    """Replace the database with all of it that can be read, in the present format. Returns its facts.

    This both migrates and repairs. The copy goes over the original in one transaction, so a kill leaves the one or
    the other, and whoever is reading keeps their view.
    """
    with _draft(path) as (_, db):
        db.execute("PRAGMA synchronous = OFF")  # nothing relies on the copy
        with RunReader(path) as reader, db:
            facts, row, holes = dict(reader.facts), reader.first, []
            for chunk in reader.chunks(reader.first, reader.rows):
                holes += [[row, chunk.first]] if chunk.first > row else []
                chunks.write(db, chunk)
                row = chunk.stop
            facts.setdefault("lost", holes)
            facts["summarised"] = summarise(db, reader.rig, reader.first, reader.rows)
            facts["masks"] = put_masks(db, reader.masks().items(), 0)
            put_events(db, reader.events())
            with suppress(damage.DamagedSnapshot):  # then its checksums stay, and say that it is missing
                facts["arrays"] = put_arrays(db, reader.snapshot())
            facts.pop("checksums", None)
            facts["checksums"] = put_facts(db, facts, {})
        with closing(connect(path)) as original:
            db.backup(original)
    return facts


def set_aside_damaged(path: Path) -> None:
    """Keep a copy before a repair, since a tool that reads page by page may get more out of it than a query can."""
    if not (path / DAMAGED).exists():
        with _draft(path) as (draft, db), closing(connect(path)) as original:
            original.backup(db)
            db.close()
            draft.replace(path / DAMAGED)


def connect(path: Path) -> sqlite3.Connection:
    return _durable((path / DATABASE).resolve().as_uri() + "?mode=rw")


def put_facts(db: sqlite3.Connection, facts: Mapping[str, Any], checksums: Mapping[str, int]) -> dict[str, int]:
    """`checksums` are those of the facts that are there. Returns them brought up to date."""
    texts = {key: json.dumps(value) for key, value in facts.items()}
    checksums = {**checksums, **{key: crc32(text.encode()) for key, text in texts.items()}}
    db.executemany("REPLACE INTO facts VALUES (?, ?)", [*texts.items(), ("checksums", json.dumps(checksums))])
    return checksums


def put_masks(db: sqlite3.Connection, masks: Iterable[tuple[int, int]], checksum: int) -> int:
    """Add codes and their sets of actions. Returns the checksum of all, given that of the earlier ones."""
    records = [(code, f"{bits:x}") for code, bits in masks]
    db.executemany("INSERT INTO masks VALUES (?, ?)", records)
    return masks_checksum(records, checksum)


def put_events(db: sqlite3.Connection, events: list[Event]) -> None:
    if events:
        (last,) = db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
        for number, event in enumerate(events, last + 1):
            damage.insert(db, "events", (number, *event))


def put_arrays(db: sqlite3.Connection, arrays: Arrays) -> dict[str, int]:
    """Returns their checksums. An update in place writes only the pages that differ, which spares an SD card."""
    gone = [(name,) for (name,) in db.execute("SELECT name FROM arrays").fetchall() if name not in arrays]
    db.executemany("DELETE FROM arrays WHERE name = ?", gone)
    checksums = {}
    for name, array in arrays.items():
        file = io.BytesIO()
        np.save(file, array, allow_pickle=False)
        put = "INSERT INTO arrays VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET npy = excluded.npy"
        db.execute(put, (name, file.getbuffer()))
        checksums[name] = crc32(file.getbuffer())
    return checksums


def summarise(db: sqlite3.Connection, rig: Rig, start: int, stop: int) -> int:
    """Summarise the rows from `start` on, if there are enough. Returns the row that the summaries now reach."""
    fewest, most = SUMMARY_ROWS
    while stop - start >= fewest:
        end = min(stop, start + most) // span.BLOCK_ROWS * span.BLOCK_ROWS
        for first, log in chunks.stretches(rig, chunks.read(db, start, end), start, end, {}):
            damage.insert(
                db, "summaries", (first, first + len(log), span.summarise(first, log).astype("<f8").tobytes())
            )
        start = end
    return start


def prune(db: sqlite3.Connection, oldest: int, before: int) -> int:
    """Delete some of the oldest chunks that lie wholly before this row, and their events. Returns the oldest row left.

    A restart needs none of them.
    """
    before = min(before, int(db.execute("SELECT json FROM facts WHERE key = 'snapshot'").fetchone()[0]) - 1)
    starts = db.execute("SELECT first FROM chunks WHERE first <= ? ORDER BY first LIMIT ?", (before, PRUNE_AT_ONCE))
    first: int = max([oldest, *(first for (first,) in starts)])
    if first > oldest:
        db.execute("DELETE FROM chunks WHERE first < ?", (first,))
        db.execute("DELETE FROM summaries WHERE first < ?", (first,))
        kept = "SELECT id FROM events WHERE row >= ? ORDER BY id LIMIT 1"
        db.execute(f"DELETE FROM events WHERE id < coalesce(({kept}), (SELECT max(id) + 1 FROM events))", (first,))
    return first


def _durable(uri: str) -> sqlite3.Connection:
    db = sqlite3.connect(uri, uri=True, check_same_thread=False)
    try:
        db.execute("PRAGMA synchronous = FULL")
        db.execute("PRAGMA fullfsync = ON")  # on macOS a plain sync leaves the data in the drive's cache
        db.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}")
    except sqlite3.Error:
        db.close()
        raise
    return db


@contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, sqlite3.Connection]]:
    """An empty database under another name, so that a kill never leaves half of one under the real name."""
    draft = path / f"{DATABASE}.new"

    def clear() -> None:
        for leftover in path.glob(f"{draft.name}*"):
            leftover.unlink()

    clear()
    try:
        with closing(_durable(draft.resolve().as_uri())) as db:
            db.executescript(f"BEGIN; {SCHEMA} COMMIT;")
            yield draft, db
    finally:
        clear()
