import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from support.rigs import heater
from support.serving import files_limited_to
from support.tools import missing, require

from qloop.controller.runtime.run import run
from qloop.controller.store import writer
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import FIRST, LINKED
from qloop.controller.store.status import status
from qloop.controller.store.writer import RunWriter, in_use

FULL = 1000  # bytes: no page of a database fits


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(RunWriter(tmp_path, heater())) as it:
        yield it


def record(store, rows):
    """Each row's reading is its number."""
    first = store.count
    store.rows.extend([store.pack(5.0 * n, LINKED if n else FIRST, 0, 1, n, 45, 0) for n in range(first, first + rows)])
    store.flush()


def stored(store):
    with RunReader(store.path) as reader:
        return reader.log()


def test_rows_wait_for_a_full_disk_and_none_is_lost(store):
    record(store, 10)
    with files_limited_to(FULL):
        record(store, 20)
        record(store, 20)
        assert "cannot write" in store.trouble
        assert len(stored(store)) == 10
    record(store, 5)
    assert store.trouble is None
    assert stored(store).column("T1").tolist() == list(range(55))
    assert len(stored(store).transitions) == 54
    assert [kind for kind, _ in store.events] == ["disk", "recording"]


def test_what_waits_is_bounded_and_no_transition_spans_the_hole(store, monkeypatch):
    monkeypatch.setattr(writer, "BACKLOG_BYTES", 30 * 56)
    record(store, 10)
    with files_limited_to(FULL):
        for _ in range(5):
            record(store, 20)
    record(store, 5)
    log = stored(store)
    assert store.lost == 70
    assert log.column("T1").tolist() == [*range(10), *range(80, 115)]
    assert set(log.column("T1")[log.transitions] - log.column("T1")[log.transitions - 1]) == {1}
    with RunReader(store.path) as reader:
        assert (reader.rows, reader.steps) == (115, len(log.transitions))
        assert reader.log(100, 102).column("T1").tolist() == [100, 101]


def test_a_trip_on_a_full_disk_outlasts_a_kill_and_so_does_its_clearing(store):
    record(store, 10)
    with files_limited_to(FULL):
        store.put(trip="too hot")
        store.flush()
        # A view from outside is what a kill would leave.
        assert status(store.path)["trip"] == "too hot"
    store.put(trip=None)
    store.flush()
    assert status(store.path)["trip"] is None


def test_a_run_opens_while_the_disk_is_full(tmp_path):
    run(heater(), tmp_path, steps=50, sim=True)
    with files_limited_to(FULL):
        assert status(tmp_path)["steps"] == 50
        store = RunWriter(tmp_path, heater())
        record(store, 10)
        assert store.trouble
    store.close()
    assert status(tmp_path)["steps"] == 60


ON_A_SMALL_DISK = """
import contextlib, os, pathlib, signal, subprocess, sys
from qloop.controller.store.reader import RunReader
from qloop.controller.store.writer import RunWriter
from qloop.controller.rig.load import load_rig
disk = pathlib.Path(sys.argv[1])
def record(store):
    store.rows.extend([store.pack(0, 1, 0, 1, 20, 45, 0)] * 1000)
    store.flush()
if not os.fork():
    record(store := RunWriter(disk / "run", load_rig("heater")))
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(2 << 20))
    store.put(trip="too hot")
    record(store)
    os.kill(os.getpid(), signal.SIGKILL)
os.wait()
with contextlib.suppress(OSError), open(disk / "filler", "ab", 0) as file:
    while file.write(bytes(512)): pass
record(store := RunWriter(disk / "run", load_rig("heater")))
assert store.trouble and store.facts["trip"] == "too hot" and store.count == 2000, (store.facts, store.count)
(disk / "filler").unlink()
store.close()
with RunReader(disk / "run") as reader:
    assert len(reader.log()) == 2000 and reader.facts["trip"] == "too hot"
"""


@pytest.mark.long
def test_a_kill_and_a_restart_on_a_disk_that_is_really_full(tmp_path):
    mount = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    inside = [require("unshare", "util-linux"), "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if subprocess.run([*inside, "true"]).returncode:
        missing("a kernel that allows user namespaces")
    subprocess.run([*inside, sys.executable, "-c", ON_A_SMALL_DISK, tmp_path], check=True)


def test_nothing_is_deleted_without_a_retention_or_before_it_is_learned(store):
    store.put_snapshot({}, {})
    for keep in (None, 10):
        store.keep_rows = keep
        for _ in range(5):
            record(store, 100)
    assert len(stored(store)) == 1000


def test_a_retention_stops_the_growth_and_keeps_the_newest(store):
    store.keep_rows, sizes = 5000, []
    for _ in range(30):
        store.event("mode", "learn")
        store.put_snapshot({}, {})
        record(store, 1000)
        with contextlib.closing(sqlite3.connect(store.path / "run.sqlite")) as db:
            sizes.append(db.execute("PRAGMA page_count").fetchone()[0])
    log = stored(store)
    assert log.column("T1").tolist() == list(range(25_000, 30_000))
    assert log.marked(FIRST)[0] and not log.marked(LINKED)[0]
    assert sizes[-1] <= max(sizes[5:15]) + 1
    with RunReader(store.path) as reader:
        assert (reader.first, reader.steps) == (25_000, 29_999)
        assert [event.row for event in reader.events()] == list(range(25_000, 30_000, 1000))


def test_an_event_may_name_a_file_that_is_not_unicode(store):
    store.event("link", "lost /dev/\udcff")
    record(store, 1)
    with RunReader(store.path) as reader:
        assert reader.events()[0].message == "lost /dev/?"


def test_a_copy_of_an_open_run_is_not_in_use(store, tmp_path_factory):
    assert in_use(store.path)
    assert not in_use(shutil.copytree(store.path, tmp_path_factory.mktemp("copy") / "run"))


def test_the_format_is_as_documented(tmp_path):
    run(heater(), tmp_path, steps=100, sim=True)
    with contextlib.closing(sqlite3.connect(tmp_path / "run.sqlite")) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        assert {name: [it[1] for it in db.execute(f"PRAGMA table_info({name})")] for name in tables} == {
            "facts": ["key", "json"],
            "chunks": ["first", "rows", "steps", "cost", "wall", "lasted", "mode", "data", "checksum"],
            "summaries": ["first", "stop", "data", "checksum"],
            "masks": ["code", "actions"],
            "events": ["id", "wall", "row", "kind", "message", "checksum"],
            "arrays": ["name", "npy"],
        }
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        totals = json.loads(db.execute("SELECT json FROM facts WHERE key = 'totals'").fetchone()[0])
        rows = np.frombuffer(b"".join(data for (data,) in db.execute("SELECT data FROM chunks ORDER BY first")), "<f8")
    time, flags, _, cost, reading, target, _ = rows.reshape(-1, 7).T
    assert totals == {"rows": 101, "steps": 100, "seconds": 500.0}
    assert (time[1], flags[0], flags[1]) == (5.0, 32, 1)
    assert cost[1:] == pytest.approx(abs(reading[1:] - target[:-1]))
