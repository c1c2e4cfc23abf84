import math

import numpy as np
import pytest
from support.rigs import heater
from support.schedules import room, scheduled

from qloop.controller.learning.bins import binned_state
from qloop.controller.rig.load import load_rig
from qloop.controller.rig.load import scheduled as rescheduled
from qloop.controller.rig.schedule import MAX_POINTS
from qloop.drivers.errors import InputError


def from_file(tmp_path, text, **keys):
    (tmp_path / "firing.csv").write_text(text, encoding="utf-8")
    return scheduled(str(tmp_path / "firing.csv"), **keys).setpoints["target"].timetable


def test_times_as_people_write_them():
    times = ["0", "90s", "2 min", "1.5H", "1h 40min", "2 days"]
    assert scheduled([[it, 20] for it in times]).setpoints["target"].timetable.seconds == (
        0,
        90,
        120,
        5400,
        6000,
        172800,
    )
    times = ["12:10 am", "6:30", "1:00 PM", "23:59:30"]
    assert scheduled([[it, 20] for it in times]).setpoints["target"].timetable.seconds == (600, 23400, 46800, 86370)


@pytest.mark.parametrize(
    ("points", "keys", "said"),
    [
        ([["1h", 20], ["30min", 30]], {}, "point 2: '30min' does not come after '1h'; put the points in order"),
        ([["0h", 20], ["1h", 71]], {}, "setpoints.target.schedule: point 2: 71 is above the limit of T1, 70; lower it"),
        ([["0h", 5]], {}, "point 1: 5 is outside the range, 15 to 85"),
        ([["0h", 20], [90, 30]], {}, "point 2: '90' is not a time; write one from the start with its unit"),
        ([["0h", 20], ["06:30", 30]], {}, "point 2: '06:30' is a time of day; write a time from the start"),
        ([["25:30", 20]], {}, "not a time of day"),
        ([["2030-02-30", 20]], {}, "not a date"),
        ([["0h", "20"]], {}, "point 1: '20' is not a number"),
        ([["0h", math.nan]], {}, "not a number"),
        (["0h", 20], {}, "point 1: '0h' is not a point"),
        ([], {}, "give points"),
        ([["06:30", 20, "wait"]], {}, "the clock cannot wait"),
        ([["0h", 20], ["25h", 20]], {"repeat": "24h"}, "point 2: '25h' is past repeat"),
        ([["0h", 20], ["1h", 20, "wait"]], {"repeat": "1h"}, "wait at the first point"),
        ([["0h", 20]], {"repeat": "daily"}, "not a length of time"),
        ([["06:30", 20]], {"timezone": "Berlin"}, "Europe/Berlin"),
        ([["0h", 20]], {"value": 30}, "leave out"),
        (None, {"value": 30, "ramp": True}, "belong to a schedule"),
        ("nowhere.csv", {}, "nowhere.csv: cannot read the schedule"),
    ],
)
def test_a_bad_schedule_gets_the_point_and_the_cure(points, keys, said):
    with pytest.raises(InputError, match=said):
        scheduled(points, **keys)


def test_only_a_setpoint_that_a_sensor_follows_can_wait():
    with pytest.raises(InputError, match="no sensor follows price"):
        room([["0h", 0.1, "wait"]])


def test_a_price_ranges_over_its_schedule_and_may_be_given_any_other():
    rig = room([["0h", 0.1], ["1h", 0.3]])
    assert rig.ends("price") == (0.1, 0.3)
    assert rescheduled(rig, "price", [["0h", -2]], {}).schedule == (("0h", -2),)


@pytest.mark.parametrize(
    "text",
    [
        "time,target\n0h,20\n1.5h,60.5\n2h,30\n",
        "0h,20\n90min,60.5\n2h,30",
        "0h, 20\n1h 30min, 60.5, wait\n120 minutes, 30",
        "0h, 20, wait\n1.5h, 60.5\n2h, 30",
        "\ufeffBisque firing\r\n\r\nTime (h);Temperature (°C)\r\n0;20\r\n1,5;60,5\r\n2;30\r\n",
        "step\tminutes\ttarget\tnote\n1\t0\t20\tload\n2\t90\t60.5\t\n3\t120\t30\tcool\n",
        "elapsed,target (°F)\n0:00,68\n1:30,140.9\n2:00,86\n",
        "target,time\n20,0h\n60.5,1.5h\n30,2h\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    schedule = from_file(tmp_path, text)
    assert (schedule.kind, schedule.seconds, schedule.values) == ("elapsed", (0, 5400, 7200), [20, 60.5, 30])
    assert len(schedule.waits) == text.count("wait")


@pytest.mark.parametrize(
    "text",
    [
        "start,end,target\n2030-01-13T00:00Z,2030-01-13T00:30Z,20\n2030-01-13T01:30+01:00,2030-01-13T01:00Z,30\n",
        "date,time,target\n13/01/2030,00:00,20\n13/01/2030,00:30,30\n",
        "when,target\n1/13/2030 0:00,20\n1/13/2030 0:30,30\n",
    ],
)
def test_a_file_of_dates(tmp_path, text):
    assert from_file(tmp_path, text, timezone="UTC").seconds == (1894492800, 1894494600)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ("time,target\n", "firing.csv"),
        ("time,target\n\n1h,20\n0h,30\n", "firing.csv, line 4: '0h' does not come after '1h'"),
        ("time,target\n0h,20\n1h,90\n", "firing.csv, line 3: 90 is above the limit"),
        ("0h,\n1h,20\n2h,30\n", "line 1: '' is no value"),
        ("time,target\n0h,hot\n1h,20\n2h,30\n", "line 2: 'hot' is no value"),
        ("time,target\n0h,20\n1h,20,5\n2h,30\n", "line 3: a cell too many"),
        ("time,target\n0,20\n1,30\n", "line 3: '1' is not a time"),
        ("time,a,b\n0h,20,30\n1h,20,30\n", "put the heading target above it"),
        ("time,target\n01/02/2030 00:00,20\n01/02/2030 01:00,30\n", "line 2: .* day/month or month/day"),
        ("".join(f"{i}s,20\n" for i in range(MAX_POINTS + 1)), "line 50001: the limit is 50,000 rows"),
    ],
    ids=range(11),
)
def test_a_bad_file_gets_the_row_and_the_cure(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        from_file(tmp_path, text)


def test_a_loaded_rig_needs_its_file_no_longer(tmp_path):
    (file := tmp_path / "firing.csv").write_text("0h,20\n1h,30\n")
    rig = scheduled(file.name, {"folder": tmp_path})
    file.unlink()
    assert load_rig(rig, {"period": 2.0}).setpoints == rig.setpoints


@pytest.mark.parametrize(
    ("cost", "band"),
    [
        ("Q1 / 50 + max(0, 30 - T1) + max(0, T1 - 40)", (30, 40)),
        ("max(0, abs(T1 - 35) - 5) ** 2", (30, 40)),
        ("abs(T1 - 30) + abs(T1 - 40)", (30, 40)),
        ("not 30 <= T1 <= 30.1", (30, 30.1)),
        ("Q1 * max(0, 30 - T1)", (30, math.inf)),
        ("T1 - 40 if T1 > 40 else 0", (-math.inf, 40)),
    ],
)
def test_a_band_is_known_however_it_is_spelt(cost, band):
    rig = heater(cost=cost)
    assert (rig.bands, rig.tracked) == ({"T1": band}, {})


@pytest.mark.parametrize("cost", ["abs(T1 - 35)", "1 + (T1 - 35) ** 2", "min(1, abs(T1 - 35)) + Q1"])
def test_a_target_is_no_band(cost):
    rig = heater(cost=cost)
    assert (rig.bands, rig.tracked) == ({}, {"T1": 35})


def test_setpoints_may_move_a_band():
    around, above = heater(cost="max(0, abs(T1 - target) - 2)"), heater(cost="max(0, target - T1)")
    assert (around.tracked, above.tracked) == ({"T1": "target"}, {})
    assert np.array(around.band("T1", np.array([[30.0], [50.0]]))).tolist() == [[28, 48], [32, 52]]


def test_a_band_has_the_bins_that_stored_runs_have():
    assert [axis.name for axis in binned_state(heater(cost="max(0, 30 - T1)"))[1]][:2] == ["T1 - 30.0", "T1 trend"]


def test_a_change_is_a_variable_of_the_cost_and_the_last_output_an_axis():
    rig = heater(cost="abs(T1 - target) + abs(change( Q1 ))")
    assert rig.cost_names == ("T1", "target", "Q1", "_change_Q1")
    assert rig.cost_expression.text == "abs(T1 - target) + abs(_change_Q1)"
    assert binned_state(rig)[1][-1].name == binned_state(load_rig(rig, {"state.T1": 5}))[1][-1].name == "Q1"


@pytest.mark.parametrize("keys", [{"cost": "change(T1)"}, {"cost": "change(2 * Q1)"}, {"episode__done": "change(Q1)"}])
def test_change_is_of_an_actuator_in_a_cost(keys):
    with pytest.raises(InputError, match="one actuator's name, and only in a cost"):
        heater(**keys)
