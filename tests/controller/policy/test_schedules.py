import json
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from support.rigs import Scripted, drive, heater
from support.schedules import FIRING, room, scheduled

from qloop.controller.policy.schedules import Schedules
from qloop.controller.policy.setpoints import Setpoints, Told
from qloop.drivers.errors import InputError

BERLIN = "Europe/Berlin"
DAY = [["02:30", 35], ["06:30", 50], ["22:00", 30]]


def berlin(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(BERLIN)).timestamp()


class Host:
    """Ticks as a loop does, with a calendar of its own if it is given `now`, and keeps facts as a run does."""

    def __init__(self, rig, now=None, facts=None):
        self.rig, self.now, self.facts, self.events, self.ticks = rig, now, dict(facts or {}), [], 0
        self.schedules = Schedules(rig)
        self.schedules.keep = lambda **facts: self.facts.update(json.loads(json.dumps(facts, allow_nan=False)))
        self.schedules.announce = lambda kind, message: self.events.append(message)
        self.schedules.restore(self.facts)
        self.setpoints = Setpoints(rig, 0, self.schedules, None if now is None else lambda: self.now)

    def run(self, count, reading=None):
        values = []
        for _ in range(count):
            readings = () if reading is None or not self.ticks else (reading,)
            self.ticks += 1
            self.setpoints.move(self.ticks, self.ticks * self.rig.period, readings)
            values.append(round(self.setpoints.values[0], 6))
            assert self.ahead(0) == values[-1:]
            self.now = self.now and self.now + self.rig.period
        return values

    def ahead(self, *periods):
        return self.setpoints.ahead(np.array(periods))[:, 0].round(6).tolist()

    def after(self, outage, rig=None):
        return Host(rig or self.rig, self.now and self.now + outage, self.facts)

    @property
    def state(self):
        return json.loads(json.dumps(next(iter(self.schedules.state().values())), allow_nan=False))


def test_a_period_has_a_ramps_value_at_its_end_and_a_held_value_at_its_start():
    ramp, held = (drive(scheduled(ramp=ramp), Scripted([20.0]), 50) for ramp in (True, False))
    assert ramp.column("target") == pytest.approx(np.interp(5 * np.arange(1, 52), [0, 50, 100, 200], [20, 60, 60, 40]))
    assert held.column("target").tolist() == [20] * 10 + [60] * 30 + [40] * 11
    assert ramp.cost[1:4] == pytest.approx([4, 8, 12])


def test_a_point_on_a_tick_is_not_late_by_rounding():
    assert Host(scheduled([["0s", 20], ["2.1s", 30]], {"period": 0.3})).run(8) == [20] * 7 + [30]


@pytest.mark.parametrize("keys", [{}, {"ramp": True}, {"repeat": "233s"}, {"ramp": True, "repeat": "200s"}])
def test_the_outlook_is_what_comes(keys):
    host = Host(scheduled(**keys))
    host.run(7)
    assert host.ahead(*range(1, 151)) == host.run(150)


def test_the_last_value_of_a_round_holds_until_the_first_point_of_the_next():
    assert Host(scheduled([["5s", 20], ["10s", 30]], repeat="20s")).run(9) == [30, 20, 30, 30, 30, 20, 30, 30, 30]


def test_it_waits_at_a_point_until_the_reading_arrives():
    host = Host(scheduled([["0s", 20], ["10s", 60, "wait"], ["20s", 60], ["30s", 20]], ramp=True, within=2))
    assert host.run(20, reading=50) == [40] + [60] * 19
    assert host.state["waiting"] and host.state["position"] == 10 and host.ahead(100) == [60]
    assert host.run(3) == [60] * 3 and host.state["waiting"]  # with no reading believed
    assert host.run(5, reading=58.5) == [60, 60, 40, 20, 20]
    assert ["waits" in host.events[0], "goes on" in host.events[1], "ended" in host.events[2]] == [True] * 3


def test_a_reading_that_leaps_past_has_arrived():
    host = Host(scheduled([["0s", 50, "wait"], ["5s", 20]], within=0.1))
    assert host.run(3, reading=45) + host.run(2, reading=55) == [50] * 4 + [20]


def test_a_false_reading_ends_no_wait():
    rig = scheduled([["0s", 50, "wait"], ["5s", 20]], {"sensors__T1__max_jump": 5})
    assert set(drive(rig, Scripted([20.0] * 5 + [50.0, 20.0]), 10).column("target")) == {50}


@pytest.mark.parametrize("points", [[["0s", 50, "wait"], ["10s", 20]], [["0s", 20], ["15s", 50, "wait"]]])
def test_it_waits_in_every_round(points):
    host = Host(scheduled(points, repeat="20s"))
    for _ in range(3):
        assert host.run(12, reading=30)[-4:] == [50] * 4
        assert 20 in host.run(1, reading=50) + host.run(3, reading=30)


def test_pause_resume_skip_and_restart():
    host = Host(scheduled(ramp=True))
    host.run(2)
    host.schedules.pause("target")
    assert host.run(5) == [28] * 5 and host.ahead(9) == [28] and host.state["paused"]
    host.setpoints.fix({"target": 33})
    assert host.run(1) == [33] and host.after(0).run(1) == [33]
    host.schedules.resume("target")
    assert host.run(1) == [32] and host.state["next"] == {"in": 40, "time": "50s", "value": 60, "wait": False}
    for position in (50, 100, 200):
        host.schedules.skip("target")
        assert host.state["position"] == position
    assert host.state["finished"] and host.state["next"] is None
    with pytest.raises(InputError, match="no point left"):
        host.schedules.skip("target")
    host.schedules.restart("target")
    assert host.run(2) == [24, 28]


def test_skip_ends_a_wait_for_good():
    host = Host(scheduled([["0s", 50, "wait"], ["10s", 20]]))
    host.run(5, reading=20)
    assert host.after(0).run(5, reading=20) == [50] * 5
    host.schedules.skip("target")
    assert host.after(0).run(3, reading=20) == [50, 50, 20]


def test_a_replacement_begins_at_its_start_or_where_the_last_one_was():
    host = Host(scheduled(ramp=True))
    host.run(3)
    host.schedules.replace("target", [["0s", 20], ["100s", 60]], keep_place=True, ramp=True)
    assert host.run(1) == [28]
    host.schedules.replace("target", "0s, 30\n5s, 40, wait\n10s, 50")
    assert host.run(4) == [30, 40, 40, 40]


def test_a_setpoint_with_no_schedule_can_be_given_one():
    host = Host(heater(setpoints__target__value=45))
    assert host.setpoints.next_move > 10**9
    host.schedules.replace("target", [["0s", 30], ["5s", 40]])
    assert host.setpoints.next_move == 0 and host.run(2) == [30, 40]


@pytest.mark.parametrize(
    ("schedule", "said"),
    [
        ([["0s", 20], ["1h", 75]], "point 2: 75 is above"),
        ("time,T\n1h,20\n0h,30", "line 3"),
        ("", "empty"),
        ([], "points"),
    ],
)
def test_a_bad_replacement_changes_nothing(schedule, said):
    host = Host(scheduled(ramp=True))
    host.run(2)
    before = host.state, dict(host.facts)
    with pytest.raises(InputError, match=said):
        host.schedules.replace("target", schedule)
    assert (host.state, host.facts) == before


def test_a_replacement_stands_until_the_rigs_own_is_edited():
    host = Host(scheduled())
    host.schedules.replace("target", [["0s", 33]])
    assert host.after(0).after(0).run(1) == [33]
    assert host.after(0, scheduled([["0s", 44]])).run(1) == [44]
    assert host.after(0, scheduled([["0s", 20]], {"sensors__T1__limit": {"max": 25}})).run(1) == [20]


def test_an_edit_of_what_is_still_to_come_keeps_the_place():
    host = Host(scheduled())
    host.run(15)
    assert host.after(0, scheduled([*FIRING[:2], ["80s", 45]])).run(3) == [60, 60, 45]
    other = host.after(0, scheduled([["0s", 25], *FIRING[1:]]))
    assert other.run(1) == [25] and "from its start" in other.events[0]


def test_a_programme_does_not_count_an_outage():
    host = Host(scheduled(ramp=True), now=1e9)
    host.run(5, reading=40)
    assert host.after(3600).run(3, reading=40) == [40, 44, 48]


def test_a_programme_returns_at_its_own_rate_to_where_an_outage_left_it():
    host = Host(scheduled(ramp=True), now=1e9)
    host.run(13, reading=60)
    back = host.after(3600)
    assert back.run(9, reading=44)[1:] == [52, 56] + [60] * 6
    assert back.state["waiting"] and back.state["position"] == 60
    assert back.after(60).run(2, reading=44)[1] == 52  # and again, if the power fails on the way
    assert back.run(10, reading=60)[-3:] == [60, 59, 58]


def test_a_programme_stands_still_while_the_host_sleeps_or_does_not_drive():
    host = Host(scheduled(ramp=True))
    host.run(2)
    host.schedules.idle = True
    assert host.run(5) == [28] * 5
    host.schedules.idle, host.ticks = False, host.ticks + 1000
    assert host.run(2) == [28, 32]


def test_a_cycle_keeps_its_phase_through_an_outage():
    host = Host(room([["0h", 0.1], ["6h", 0.3]], repeat="24h"), now=1e9)
    host.run(1)
    assert [host.after(hours * 3600).run(1)[0] for hours in (5, 7, 25, -100)] == [0.1, 0.3, 0.1, 0.1]


@pytest.mark.parametrize(
    ("eve", "hours"), [("2030-03-30", (4, 7.5)), ("2030-10-26", (4.5, 9.5)), ("2030-06-01", (4.5, 8.5))]
)
def test_times_of_day_follow_the_clocks(eve, hours):
    host = Host(scheduled(DAY, {"period": 900}, timezone=BERLIN), now=berlin(f"{eve} 22:00"))
    host.run(1)
    foreseen, values = host.ahead(*range(1, 301)), host.run(300)
    assert foreseen == values
    assert ((np.flatnonzero(np.diff(values)) + 2) / 4).tolist()[:2] == list(hours)
    assert host.after(40 * 86400 + 9 * 3600).run(1) == [50]


def test_times_of_day_are_this_computers_by_default(monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    try:
        host = Host(scheduled(DAY), now=berlin("2030-01-05 23:00"))
        assert host.run(1) == [50] and host.state["position"] == 7 * 3600
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_time_of_day_that_is_taken_early_holds_until_the_next():
    host = Host(scheduled(DAY, {"period": 3600}, timezone=BERLIN), now=berlin("2030-01-05 20:00"))
    host.run(1)
    host.schedules.skip("target")
    assert host.after(0).run(7) == host.run(7) == [30] * 6 + [35]


def test_in_a_simulator_the_day_begins_at_midnight():
    log = drive(scheduled([["06:00", 50], ["18:00", 26]], {"period": 3600}, ramp=True), Scripted([20.0]), 30)
    assert log.column("target")[[0, 5, 17, 24]].tolist() == [40, 50, 26, 40]


def test_dates_with_an_hour_that_comes_twice():
    points = [[f"2030-10-27 {hour}:00", price] for price, hour in enumerate(("01", "02", "02", "03"))]
    rig = room(points, timezone=BERLIN).model_copy(update={"period": 3600})
    assert Host(rig, now=berlin("2030-10-27 00:00")).run(6) == [0, 0, 1, 2, 3, 3]
    assert Host(rig).run(4) == [0, 1, 2, 3]


def test_a_policy_follows_the_schedule_unless_it_is_given_the_setpoint():
    told, later = Told(scheduled()), np.array([12])
    assert told.tell({"target": 20}) == (20,) and told.ahead(later).item() == 20
    assert told.tell({}) == (20,) and told.ahead(later).item() == 60
    assert [told.tell({})[0] for _ in range(9)] == [20] * 8 + [60]


def test_a_policy_that_is_read_the_schedule_looks_along_it():
    told, later = Told(scheduled(ramp=True)), np.array([2])
    seen = [told.tell({"target": value}) and told.ahead(later).item() for value in (24, 28, 32, 31, 40)]
    assert seen == [24, 36, 40, 31, 40]


def test_a_policys_time_of_day_is_the_present_unless_it_is_given_one(mocker):
    rig = scheduled(DAY, {"period": 3600}, timezone=BERLIN)
    told = Told(rig, berlin("2030-01-05 05:00"))
    assert [told.tell({})[0] for _ in range(3)] == [35, 35, 50]
    now = mocker.patch("time.time", return_value=berlin("2030-01-05 12:00"))
    told = Told(rig)
    assert told.tell({}) == (50,)
    now.return_value += 11 * 3600
    assert told.tell({}) == (30,)
