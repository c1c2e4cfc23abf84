import contextlib
import time

import numpy as np
import pytest
from support.rigs import heater

from qloop.controller.store import writer
from qloop.controller.store.reader import RunReader
from qloop.controller.store.rows import FALSE_READING, LINKED, Log
from qloop.controller.store.writer import RunWriter

NOON, PERIOD = 1_900_000_000.0, 5.0


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """30,000 rows at a period of 5 s: 10,000 learning, 10,000 manual, a day switched off, and 10,000 more manual."""
    folder, random, now = tmp_path_factory.mktemp("run"), np.random.default_rng(0), [NOON - PERIOD]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "FLUSH_EVERY", 1000)
        patch.setattr(time, "time", lambda: now[0])
        with contextlib.closing(RunWriter(folder, heater())) as store:
            for n in range(30_000):
                store.set_mode("learn" if n < 10_030 else "manual")
                now[0] += PERIOD + 86_400 * (n == 20_000)
                flags, reading = (FALSE_READING, 999) if n == 777 else (LINKED, random.normal(40))
                store.rows.append(store.pack(PERIOD * n, flags, 0, flags == LINKED, reading, 45, 100 * (n % 3 == 0)))
                if n % 500 == 499:
                    store.flush()
    return folder


def test_each_row_has_its_clock_time_and_mode(run):
    with RunReader(run) as reader:
        log, extent = reader.log(), reader.extent()
    expected = NOON + PERIOD * np.arange(30_000) + 86_400 * (np.arange(30_000) >= 20_000)
    assert np.abs(log.wall - expected).max() < 1e-3
    assert extent == pytest.approx((expected[0], expected[-1]), abs=1e-3)
    assert np.flatnonzero(log.in_mode("manual")).tolist() == list(range(10_030, 30_000))


@pytest.mark.parametrize("buckets", [1, 40, 1000])
@pytest.mark.parametrize(("start", "stop"), [(-np.inf, np.inf), (1234, 200_001), (3001, 4502), (49_999, 50_303)])
def test_a_span_has_the_means_and_extremes_of_its_rows(run, start, stop, buckets):
    with RunReader(run) as reader:
        log, span = reader.log(), reader.span(NOON + start, NOON + stop, buckets)
    assert span.rows.sum() == ((log.wall >= NOON + start) & (log.wall <= NOON + stop)).sum()
    assert min(buckets, span.rows.sum()) * 0.5 <= len(span) <= buckets + 2
    for k in range(len(span)):
        rows = (log.wall >= span.start[k]) & (log.wall <= span.end[k])
        assert rows.sum() == span.rows[k] and log.in_mode(span.mode[k])[rows].all()
        assert span.mean("Q1")[k] == pytest.approx(log.column("Q1")[rows].mean())
        if len(readings := log.column("T1")[rows & ~log.marked(FALSE_READING)]):
            assert (span.low("T1")[k], span.high("T1")[k], span.cost[k]) == (readings.min(), readings.max(), 1)


def test_a_gap_is_marked_on_the_wall_clock_and_not_in_device_time(run):
    with RunReader(run) as reader:
        span, device = reader.span(), reader.span(clock="device")
        assert len(reader.span(NOON + 110_000, NOON + 120_000)) == 0
    assert span.start[span.gap] == pytest.approx([NOON + 100_000 + 86_400], abs=1e-3)
    assert span.false_readings.sum() == 1
    assert not device.gap.any() and (device.start[0], device.end[-1]) == (0, PERIOD * 29_999)


def test_a_long_span_reads_few_rows(run, mocker):
    with RunReader(run) as reader:
        asked = mocker.spy(reader, "chunks")
        reader.span(NOON + 1234, NOON + 200_001, buckets=100)
    assert sum(stop - start for (start, stop), _ in asked.call_args_list) < 4096 + 2 * 64


def test_imported_rows_have_no_clock_time(tmp_path):
    with contextlib.closing(RunWriter(tmp_path, heater())) as store:
        store.extend(Log(heater(), np.array([[5.0 * n, LINKED, 0, 0, 20, 45, 0] for n in range(3000)])))
    with RunReader(tmp_path) as reader:
        assert np.isnan(reader.log().wall).all() and reader.extent() is None and len(reader.span()) == 0
        assert set(reader.span(clock="device").mode) == {"imported"}
