import io
import os
import threading
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from support.rigs import heater

import qloop
from qloop.controller.rig.schema import Rig
from qloop.controller.sources.headings import Reading
from qloop.controller.sources.resample import resample
from qloop.controller.sources.rows import complete
from qloop.controller.sources.table import read_samples
from qloop.controller.store.rows import FALSE_READING, FIRST
from qloop.controller.tables import content as table_content
from qloop.drivers.errors import InputError

ROWS = [(t, 20.5 + t / 4, [0, 50, 100][t // 10 % 3]) for t in range(61)]
MIDNIGHT = datetime(2030, 3, 4, 23, 59, 30)


STAMP = "{at:%H:%M:%S}.000 -> "
ENTITIES = {"columns": {"T1": "sensor.T1", "Q1": "sensor.Q1"}}
BOOT = ["ets Jun  8 2016 00:22:57", "rst:0x1 (POWERON_RESET),boot:0x13 (SPI)", "a:0x00,b:0x00,c:0x00,d:0x00", "Ready"]


def text(header="Time,T1,Q1", row="{t},{y},{q}", rows=ROWS, end="\n"):
    def line(t, y, q):
        at = MIDNIGHT + timedelta(seconds=t)
        times = {
            "ms": 1000 * t,
            "minutes": t / 60,
            "serial": 47000 + t / 86400,
            "unix": 1_900_000_000 + t,
            "watch": f"{t // 60:02}:{t % 60:02}",
        }
        return row.format(
            t=t, y=y, q=q, at=at, iso=f"{at.isoformat()}Z", f=y * 1.8 + 32, share=(q == 100) + (q == 50) / 2, **times
        )

    return end.join([header, *(line(*it) for it in rows)]) + end


def long(header, row, second_header="", second_row=None):
    """Every reading, and then each change of the output."""
    readings = text(header, row.replace("{name}", "T1").replace("{value}", "{y}"))
    return readings + text(
        second_header, (second_row or row).replace("{name}", "Q1").replace("{value}", "{q}"), ROWS[::10]
    )


def booted(content, stamp=""):
    lines = content.splitlines(keepends=True)
    return "".join([*lines[:23], *(f"{stamp}{it}\n" for it in BOOT), *lines[23:]])


@pytest.fixture
def read(tmp_path):
    def call(content, encoding="utf-8", rig=None, **how):
        (tmp_path / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        rig = rig or heater(setpoints__target__value=40)
        return complete(resample(rig, "log.csv", read_samples(rig, tmp_path / "log.csv", Reading(**how), print)))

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
    "a heading that is a unit": (text("minutes,T1,Q1", "{minutes},{y},{q}"), {}),
    "a unit among other words": (text("ElapsedMs,T1,Q1", "{ms},{y},{q}"), {"columns": {"time": "1"}}),
    "units in the title": (text("Date:14.01.2030\tUnit:F\tTime:09:00\nTime\tT1\tQ1", "{t}\t{f}\t{q}"), {}),
    "units in a sentence": (text("Kiln (°F), time in minutes\nTime,T1,Q1", "{minutes},{f},{q}"), {}),
    "a title that states no unit": (text("Room at 68 °F\nTime,T1,Q1"), {}),
    "unix milliseconds": (text(row="{unix}000,{y},{q}"), {}),
    "a spreadsheet's days": (text(row="{serial},{y},{q}"), {}),
    "midnight left out": (text(row="{at:%d.%m.%Y %H:%M:%S},{y},{q}").replace(" 00:00:00", ""), {}),
    "packed stamps": (text(row="{at:%Y%m%d%H%M%S},{y},{q}"), {}),
    "a stopwatch": (text(row="{watch},{y},{q}"), {}),
    "outputs on change": (text(rows=[(t, y, "" if t % 10 else q) for t, y, q in ROWS]), {}),
    "words and numbers": (text(rows=[(t, y, {0: "off", 100: "On"}.get(q, q)) for t, y, q in ROWS]), {}),
    "words of one's own": (text().replace(",50\n", ",eco\n"), {"units": {"Q1": "eco:50"}}),
    "a cut last line": (text() + "6", {}),
    "a cut last cell": (text("Time,Q1,T1", "{t},{q},{y}") + "65,0,3", {}),
    "serial monitor": (text("09:00:00.100 -> T1,Q1", STAMP + "{y},{q}"), {}),
    "serial monitor, no header": (text("", STAMP + "{y} {q}"), {"columns": {"T1": "2", "Q1": "3"}}),
    "serial monitor, a boot": (booted(text("09:00:00.100 -> T1,Q1", STAMP + "{y},{q}"), "23:59:51.000 -> "), {}),
    "a boot with no stamps": (booted(text()), {}),
    "plotter": (booted(text("Ready", STAMP + "T1:{y},Q1:{q}"), "23:59:51.000 -> "), {}),
    "plotter with spaces and units": (text("", "millis={ms} T1: {f} F Q1: {q}%"), {}),
    "a message as wide as a row": (text().replace("22,26.0", "Logger v1.2, built Jan 5, 2030\n22,26.0"), {}),
    "signals on rows of their own": (text(row="{t},{y},\n{t}.001,,{q}"), {}),
    "a pair to a line": (text("", "T1: {y}\nQ1: {q}"), {"interval": 1}),
    "home assistant": (long("entity_id,state,last_changed", "sensor.{name},{value},{iso}"), ENTITIES),
    "home assistant's thermostat": (text(
        "entity_id,state,last_changed,current_temperature,duty\nclimate.loft,heat,2030-03-04T23:59:30.000Z,9,9",
        "climate.hall,heat,{at:%Y-%m-%dT%H:%M:%S}.000Z,{y},{q}",
    ), {"columns": {"T1": "climate.hall.current_temperature", "Q1": "climate.hall+duty"}}),
    "influxdb 2": (long(
        "#group,false,false,true,true,false,false,true\n,result,table,_start,_stop,_time,_value,_field",
        ",,0,2030-03-04T00:00:00Z,2030-03-06T00:00:00Z,{iso},{value},{name}",
        "\n#group,false\n,result,table,_start,_stop,_time,_value,host,_field",
        ",,1,2030-03-04T00:00:00Z,2030-03-06T00:00:00Z,{iso},{value},pi,{name}",
    ), {}),
    "home assistant in influxdb": (long(
        ",result,table,_time,_value,_field,_measurement,domain,entity_id",
        ",,0,{iso},{f},value,°F,sensor,{name}\n,,1,{iso},Probe,friendly_name_str,°F,sensor,{name}",
        "", ",,2,{iso},{value},value,%,sensor,{name}",
    ), ENTITIES),
    "influxdb 1": (long("name,tags,time,mean", 'rig,"id={name},room=lab",{unix}000000000,{value}'), {}),
    "influxdb 1, wide": (text("name,tags,time,T1,Q1", "rig,,{unix}000000000,{y},{q}"), {}),
    "grafana's series": (long("sep=;\nSeries;Time;Value", '"{name}";{iso};{value}'), {}),
    "grafana's rows": (text('"Time","Metric","Value"', "{at},T1,{f:.2f} °F\n{at},Q1,{q}%", ROWS[::-1]), {}),
    "long, with units": (long("when,what,amount,unit", "{iso},{name},{f},degF", "", "{iso},{name},{value},%"), {
        "columns": {"time": "when"},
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
    "'14:00' could be hours and minutes": text(row="14:{t:02},{y},{q}", rows=ROWS[:60]),
    "speaks of both °F and °C": text("Oven in °F, room in °C\nTime,T1,Q1"),
    "line 12.*what 'eco' is.*--unit Q1=eco:NUMBER": text().replace(",50\n", ",eco\n"),
    "what 'heating' is": text().replace(",50\n", ",heating\n").replace(",100\n", ",cooling\n"),
    "no series is named T1.*'sensor.T1x'": long("entity_id,state,last_changed", "sensor.{name}x,{value},{iso}"),
    "several series could be T1 .it has 'hall', 'loft'": text(
        ",result,table,_time,_value,_field,room", ",,0,{iso},{y},T1,hall\n,,1,{iso},{f},T1,loft\n,,2,{iso},{q},Q1,hall"
    ),
    "several series could be T1 .it has 'a', 'b'": text(
        "name,time,room,value", "T1,{t},a,{y}\nT1,{t},b,{f}\nQ1,{t},a,{q}"
    ),
    "--column T1=current_t1": text("entity_id,state,last_changed,current_t1,t1,Q1", "climate.a,heat,{iso},{y},21,{q}"),
    "cannot read the workbook": b"PK\x03\x04 and no more",
    "line 2, column 'T1'": "time,T1,Q1\n2030-01-13 00:00,about 20,0\n2030-01-13 00:01,20.5,0\n",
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


def room(name="T", **heat):
    sensors, actuators = {name: {"unit": "°C", "range": [5, 35]}}, {"heat": {"safe": 0} | (heat or {"levels": [0, 1]})}
    sim = {"period": 60, "cost": f"abs({name} - 20)", "sensors": sensors, "actuators": actuators}
    return Rig.model_validate(sim)


def minutes(start, count):
    return "time,T,heat\n" + "".join(f"{n // 60 % 24:02}:{n % 60:02},20,1\n" for n in range(start, start + count))


@pytest.mark.parametrize(
    ("start", "count", "units", "steps"),
    [
        (845, 300, {}, 299),
        (1300, 300, {}, 299),
        (0, 1440, {}, 1439),
        (0, 301, {"time": "min"}, 300),
        (0, 301, {"time": "s"}, 5),
    ],
)
def test_hours_and_minutes_are_told_from_minutes_and_seconds(read, start, count, units, steps):
    assert len(read(minutes(start, count), rig=room(), units=units).transitions) == steps


def test_a_stopwatch_that_could_be_either_is_asked_about(read):
    with pytest.raises(InputError, match="--unit time=min or --unit time=s"):
        read(minutes(0, 300), rig=room())


def changes(**series):
    rows = (
        f"{name},{state},{MIDNIGHT + timedelta(minutes=at):%FT%T}Z\n" for name, it in series.items() for at, state in it
    )
    return "entity_id,state,last_changed\n" + "".join(rows)


def test_a_change_holds_until_the_next_and_unavailable_is_a_gap(read):
    readings = [(0, 20.0), (2, 20.1), (3, "unavailable"), (5, 20.2), (30, 20.3)]
    heat = [(1, "heating"), (6.5, "idle"), (10, "unavailable"), (25, "heating")]
    log = read(changes(T=readings, heat=heat), rig=room(range=[0, 80]))
    assert (log.time / 60).tolist() == [*range(1, 10), *range(25, 31)]
    assert (log.time[log.transitions] / 60).tolist() == [2, 6, 7, 8, 9, 26, 27, 28, 29, 30]
    assert log.column("T")[log.transitions].tolist() == [20.1, *[20.2] * 8, 20.3]
    assert log.column("heat").tolist() == [80] * 5 + [40, 0, 0, 0] + [80] * 6


def test_a_leap_after_a_long_silence_shows_that_the_logger_was_off(read):
    readings = [(n, 20 + n % 2 / 10) for n in range(20)] + [(n, 21 + n % 2 / 10) for n in range(100, 120)]
    assert len(read(changes(T=readings, heat=[(0, "on")]), rig=room()).transitions) == 38


def test_a_range_keeps_outputs_between_its_levels(read):
    outputs = [1e-7 * n for n in range(10)]
    log = read(
        "time,T,heat\n" + "".join(f"{60 * n},20,{it}\n" for n, it in enumerate(outputs)), rig=room(range=[0, 1e-6])
    )
    assert log.column("heat").tolist() == outputs


def test_a_reset_that_starts_the_count_again_starts_a_new_stretch(read):
    log = read(text("millis,T1,Q1", "{ms},{y},{q}") + "610\nReady\n" + text("millis,T1,Q1", "{ms},{y},{q}"))
    assert (len(log.transitions), log.marked(FIRST).sum()) == (24, 2)


def workbook(times, **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes", 1, 2])
    for name, offset in sheets.items():
        sheet = book.create_sheet(name)
        for row in [
            [],
            [None, "Bench 3"],
            [None, "Time", "T1", "Q1"],
            *([None, times(t), y + offset, q] for t, y, q in ROWS),
        ]:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "times",
    [
        float,
        lambda t: timedelta(seconds=t),
        lambda t: MIDNIGHT + timedelta(seconds=t),
        lambda t: (MIDNIGHT + timedelta(seconds=t)).time(),
    ],
    ids=["seconds", "durations", "dates", "times of day"],
)
def test_a_workbook_reads_as_a_clean_log(read, times):
    assert np.array_equal(read(workbook(times, Monday=0)).data, read(text()).data)


def test_a_sheet_is_chosen_by_name_and_a_column_by_its_number(read):
    with pytest.raises(InputError, match=r"'Monday' and 'Friday'.*--sheet"):
        read(workbook(float, Monday=0, Friday=1))
    assert read(workbook(float, Monday=0, Friday=1), sheet="Friday", columns={"T1": "3"}).column("T1")[0] == 21.5


@pytest.mark.parametrize("name", ["time", "first"])
def test_our_own_export_reads_back_whatever_a_signal_is_named(read, tmp_path, name):
    rig = qloop.load_rig(room(name), {"learning.method": "online"})
    (tmp_path / "in.csv").write_text(
        "seconds,a,heat\n" + "".join(f"{60 * n},{20 + n / 10},{n % 2}\n" for n in range(30))
    )
    qloop.learn(rig, tmp_path / "in.csv", tmp_path / "run", columns={name: "a"})
    qloop.export(tmp_path / "run", tmp_path / "out.csv")
    with qloop.RunReader(tmp_path / "run") as reader:
        assert np.array_equal(read((tmp_path / "out.csv").read_bytes(), rig=rig).values, reader.log().values)


@pytest.mark.skipif(os.name == "nt", reason="needs a named pipe and /dev/zero")
def test_the_size_limit_holds_for_a_pipe_or_a_device(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="at most 1,000,000 bytes"):
        qloop.load_rig("/dev/zero")
    with pytest.raises(InputError, match="not UTF-8 text"):
        qloop.learn("heater", "/dev/zero", tmp_path / "run")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[text()]).start()
    assert len(read_samples(heater(), pipe, Reading(), print)["T1"].time) == len(ROWS)
    monkeypatch.setattr(table_content, "MAX_BYTES", 100)
    threading.Thread(target=pipe.write_text, args=[text()]).start()
    with pytest.raises(InputError, match="a table is at most"):
        read_samples(heater(), pipe, Reading(), print)


def test_changes_joined_by_time_hold_in_every_column(read):
    rows = [(3 * n + n % 2 * 2, "" if n % 10 == 5 else 20 + n / 10, "" if n % 5 else n // 5 % 2) for n in range(40)]
    rows = [(t + 9 * (n > 20), y, q) for n, (t, y, q) in enumerate(rows)]
    log = read("minutes,T,heat\n" + "".join(f"{t},{y},{q}\n" for t, y, q in rows), rig=room())
    assert len(log.transitions) == rows[-1][0]


def test_entities_with_fewer_attributes_than_the_first_are_read(read):
    rows = [f"climate.a,{20 + n % 2 / 10},{MIDNIGHT + timedelta(minutes=n):%FT%T}Z,1,2" for n in range(400)]
    content = ["entity_id,state,last_changed,a,b", *rows, f"switch.b,on,{MIDNIGHT:%FT%T}Z", ""]
    assert len(read("\n".join(content), rig=room(), columns={"T": "climate.a", "heat": "switch.b"}).transitions) == 399
