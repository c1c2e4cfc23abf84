from datetime import datetime, timedelta

import numpy as np
import pytest
from support.rigs import heater

from qloop.controller.sources.rows import resample
from qloop.controller.sources.table import Reading, read_samples
from qloop.controller.store.rows import FALSE_READING, FIRST
from qloop.drivers.errors import InputError

ROWS = [(t, 20.5 + t / 4, [0, 50, 100][t // 10 % 3]) for t in range(61)]
MIDNIGHT = datetime(2030, 3, 4, 23, 59, 30)


def text(header="Time,T1,Q1", row="{t},{y},{q}", rows=ROWS, end="\n"):
    lines = [
        row.format(t=t, y=y, q=q, ms=1000 * t, at=MIDNIGHT + timedelta(seconds=t), f=y * 1.8 + 32, share=q / 100)
        for t, y, q in rows
    ]
    return end.join([header, *lines]) + end


@pytest.fixture
def read(tmp_path):
    def call(content, encoding="utf-8", **how):
        (tmp_path / "log.csv").write_bytes(content.encode(encoding))
        rig = heater(setpoints__target__value=40)
        return resample(rig, "log.csv", *read_samples(rig, tmp_path / "log.csv", Reading(**how), print))

    return call


FORMS = {
    "clean": (text(), {}),
    "case, spaces and units": (text(" TIME (sec), t 1 [°C], q_1 (%)", "{t}, {y}, {q}"), {}),
    "semicolons and decimal commas": (text("Time;T1;Q1", "{t};{y:.3f};{q}").replace(".", ","), {}),
    "tabs": (text("Time\tT1\tQ1", "{t}\t{y}\t{q}"), {}),
    "spaces": (text("Time  T1  Q1", "  {t}   {y}  {q}"), {}),
    "titles, blanks, footer": (text("Bench 3\nSaved 2030-03-04,,\n\nTime,T1,Q1", end="\r\r\n") + "Mean,28,50\n", {}),
    "a row of units": (text("Time,T1,Q1\nms,degF,%", "{ms},{f},{q}"), {}),
    "units in cells": (text(row="{t} s,{y} °C,{q}%"), {}),
    "byte order mark": (text(), {"encoding": "utf-8-sig"}),
    "windows code page": (text("Time,T1 (°F),Q1", "{t},{f},{q}"), {"encoding": "cp1252"}),
    "iso stamps": (text("timestamp,T1,Q1", "{at:%Y-%m-%dT%H:%M:%S}Z,{y},{q}"), {}),
    "day first": (text(row="{at:%d/%m/%Y %H:%M:%S},{y},{q}"), {}),
    "month first": (text(row="{at:%m/%d/%Y %I:%M:%S %p},{y},{q}"), {}),
    "clock through midnight": (text(row="{at:%H:%M:%S},{y},{q}"), {}),
    "date and time apart": (text("Date,Time,T1,Q1", "{at:%Y-%m-%d,%H:%M:%S},{y},{q}"), {}),
    "thousands": (text("time_ms,T1,Q1", '"{ms:,}",{y},{q}'), {}),
    "newest first": (text(rows=ROWS[::-1]), {}),
    "uneven": (text(rows=[row for row in ROWS if row[0] % 10 not in (1, 4, 5)]), {}),
    "a glitch": (text().replace("25,26.75", "25,-127").replace("35,29.25", "35,ERR"), {}),
    "no header": (text("", "{q},{t},{y}"), {"columns": {"time": "2", "T1": "3", "Q1": "1"}}),
    "other names": (text("s,Probe,Duty", "{t},{f},{share}"), {
        "columns": {"time": "s", "T1": "probe", "Q1": "duty"}, "units": {"T1": "F", "Q1": "0..1"},
    }),
    "no time": (text("T1,Q1", "{y},{q}"), {"interval": 1}),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_a_log_as_people_save_it_reads_as_a_clean_one(read, form):
    content, how = FORMS[form]
    log = read(content, **how)
    assert log.column("T1") == pytest.approx([y for _, y, _ in ROWS[::5]])
    assert log.column("Q1").tolist() == [q for _, _, q in ROWS[::5]]
    assert log.cost[1:] == pytest.approx(40 - log.column("T1")[1:])
    assert len(log.transitions) == 12


REFUSALS = {
    "column 'T1'.*looks like °F": text(row="{t},{f},{q}"),
    "column 'Q1'.*looks like a fraction": text(row="{t},{y},{share}"),
    "--unit time=ms": text(row="{ms},{y},{q}"),
    "cannot convert 'V'": text("Time,T1 (V),Q1"),
    "no column for Q1.*'Heater'": text("Time,T1,Heater"),
    "columns 2 and 3 could each be T1": text("Time,T1,T1,Q1", "{t},{y},{y},{q}"),
    "line 9, column 'T1': '22.2.5' is not a number": text().replace("22.25", "22.2.5"),
    "line 9: 4 cells": text().replace("22.25", "22,25"),
    "line 63.*time goes back": text(rows=ROWS + ROWS[:9]),
    "--decimal": text("Time\tT1\tQ1", "{t}\t{y:.3f}\t{q}").replace(".", ","),
    "day/month or month/day": "t,T1,Q1\n01/02/2030 10:00:00,20,0\n01/02/2030 10:00:05,20,0\n05/04/2030 10:00:00,20,0",
    "no table": "Time,T1,Q1\n",
    "not UTF-8": text().encode("utf-16-le").decode(),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_in_doubt_is_named(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSALS[message])


def test_no_transition_spans_a_gap(read):
    log = read(text(rows=[*ROWS[:21], *ROWS[40:], *((t + 9000, y, q) for t, y, q in ROWS[40:])]))
    assert log.time[log.transitions].tolist() == [5, 10, 15, 20, 45, 50, 55, 60, 9045, 9050, 9055, 9060]
    assert log.time[log.marked(FALSE_READING)].tolist() == [25, 30, 35]
    assert log.time[log.marked(FIRST)].tolist() == [0, 9040]


def test_outputs_are_averaged_over_each_period(read):
    log = read(text(rows=[(t, 30, 100 * (t % 5 < 2)) for t in range(21)]))
    assert np.allclose(log.column("Q1")[:-1], 40)
