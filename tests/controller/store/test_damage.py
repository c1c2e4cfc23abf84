import contextlib
import shutil
import sqlite3
import warnings

import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields

import qloop
from qloop.controller.store.damage import DamageWarning
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import FIRST, LINKED
from qloop.controller.store.writer import RunWriter
from qloop.drivers.errors import InputError, QloopError

SECTOR = 512


def tank():
    return qloop.load_rig("tank", {"learning.method": "online"})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run with large chunks and small ones, summaries and events."""
    folder = tmp_path_factory.mktemp("original")
    qloop.run(tank(), folder, steps=4200, sim=True)
    with contextlib.closing(RunWriter(folder, tank())) as store:
        for n in range(100):
            store.rows.append(store.pack(store.time + n, LINKED if n else FIRST, 0, 1, n, 40, 0))
            store.event("mode", f"learn {n}")
            store.flush()
    return folder


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def zero(run, offset):
    with open(run / "run.sqlite", "r+b") as file:
        file.seek(offset // SECTOR * SECTOR)
        file.write(bytes(SECTOR))


def place(run, query):
    """Where the middle of a blob is in the file."""
    with contextlib.closing(sqlite3.connect(run / "run.sqlite")) as db:
        (blob,) = db.execute(query).fetchone()
    content, pieces = (run / "run.sqlite").read_bytes(), (blob[k : k + 64] for k in range(len(blob) // 2, len(blob), 8))
    return next(content.index(it) for it in pieces if content.count(it) == 1)


def everything(run):
    with RunReader(run) as reader:
        log, span = reader.log(), reader.span(buckets=10)
        arrays = {
            name: repack_fields(it).tobytes()
            for part in ("learner", "policy")
            for name, it in reader.arrays(part).items()
        }
        rows = [it.tobytes() for it in (log.data, log.wall, log.modes, span.levels)]
        return rows, log.masks, arrays, reader.events(), reader.events(3, ["mode"]), reader.facts


def test_no_zeroed_sector_gives_other_numbers_without_a_message(run):
    expected, content, told = everything(run), (run / "run.sqlite").read_bytes(), 0
    for offset in range(0, len(content), SECTOR):
        if not any(content[offset : offset + SECTOR]):
            continue
        zero(run, offset)
        try:
            with warnings.catch_warnings(action="error"):
                assert everything(run) == expected, offset
        except (InputError, DamageWarning):
            told += 1
        (run / "run.sqlite").write_bytes(content)
    assert told > 400


def test_damaged_rows_are_named_and_left_out_and_no_transition_spans_them(run):
    with RunReader(run) as reader:
        whole, chunk = reader.log(), next(it for it in reader.chunks(1, reader.rows) if it.first and it.rows > 500)
    zero(run, place(run, f"SELECT data FROM chunks WHERE first = {chunk.first}"))
    named = f"rows {chunk.first:,} to {chunk.stop - 1:,} are damaged"
    with pytest.warns(DamageWarning, match=named), RunReader(run) as reader:
        log = reader.log()
    assert np.array_equal(log.readings, np.delete(whole.readings, range(chunk.first, chunk.stop), axis=0))
    assert chunk.first not in log.transitions


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::qloop.controller.store.damage.DamageWarning")
def test_a_run_with_any_page_broken_is_continued_or_refused(run):
    content, refused = (run / "run.sqlite").read_bytes(), 0
    for offset in range(0, len(content), 4096):
        (run / "run.sqlite").write_bytes(content)
        zero(run, offset)
        try:
            assert qloop.run(tank(), run, steps=5, sim=True)["steps"] == 4299 + 5
        except InputError:
            refused += 1
            continue
        with RunReader(run) as reader:
            assert len(reader.log(-6)) == 6 and reader.snapshot()
            if len(reader.log()) < 3000:  # the root of the table, without which no query finds a row
                assert (run / "damaged.sqlite").stat().st_size == len(content)
                refused += 1
        (run / "damaged.sqlite").unlink(missing_ok=True)
    assert refused <= 6  # the pages of the schema, the facts and the masks, and that root


def test_a_damaged_snapshot_is_rebuilt_for_a_reader_and_mended_by_a_writer(run):
    zero(run, place(run, "SELECT npy FROM arrays WHERE name = 'policy/0.q'"))
    with pytest.warns(DamageWarning, match="rebuilt from the rows"), RunReader(run) as reader:
        assert reader.arrays("policy")["0.visits"].sum() > 4000
    with pytest.warns(DamageWarning, match="rebuilt from the rows"):
        qloop.load_policy(run)
    with pytest.warns(DamageWarning, match="rebuilt from the rows"):
        qloop.run(tank(), run, steps=5, sim=True)
    with warnings.catch_warnings(action="error"):
        qloop.load_policy(run)


def test_a_deleted_folder_is_a_disk_error(run):
    store = RunWriter(run, tank())
    shutil.rmtree(run)
    store.flush()
    assert store.gone and "deleted" in store.trouble
    with pytest.raises(QloopError, match="deleted"):
        store.close()
    assert not run.exists()
