"""The page says only what has happened."""

import re
import threading
import time

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browsing import MARKUP, button, chart
from support.serving import served_heater, serving, until

from qloop.controller.service.web.line import SILENT

CLAIMS = re.compile("outputs are safe|controls the device|is set to|The device has confirmed")


def ask_for(page, output):
    page.locator("#manual-Q1").fill(str(output))
    button(page, "Apply Q1").click()


def recording(page):
    return page.locator("dt:text('Recording') + dd")


def test_a_new_run_shows_its_phase_then_how_well_it_holds_and_a_forecast(visit, tmp_path):
    def hurry_until(key, holds):
        clock = service.supervisor.device.clock
        clock._speed = 300
        until(lambda: holds(service.status()[key]), within=240)
        clock._speed = 10

    with serving(served_heater(learning__method="twin"), tmp_path, sim=True) as service:
        page = visit(service, charts=True)
        expect(page.locator("#state")).to_have_text("probing")
        button(page, "Hold").click()
        expect(page.locator("#state")).to_have_text("no policy")
        expect(page.locator("#meaning")).to_contain_text("There is no policy to hold yet")
        button(page, "Learn").click()
        expect(page.locator("#phase")).to_have_text("Probing the device.")
        hurry_until("phase", lambda it: it != "probing")
        expect(page.locator("#progress")).to_have_text(re.compile(r"Learning\. About \d+ min to go"))
        hurry_until("phase", lambda it: it == "learned")
        hurry_until("lately", lambda it: it["error"]["T1"] < 0.9)
        expect(page.locator("#state")).to_have_text("learned")
        expect(page.locator("#progress")).to_have_text(re.compile(r"Learned\. Over the last 10 min, T1 was off by 0\."))
        for mode in ("Hold", "Learn"):
            button(page, mode).click()
            expect(button(page, mode)).to_have_attribute("aria-pressed", "true")
            drawn = chart(page, lambda it: "T1 ahead" in it.lines)
            assert drawn.lines["T1 ahead"][0, -1] > drawn.lines["T1"][0, -1]
            assert drawn.lines["T1 ahead"][1, -1] == pytest.approx(45, abs=1.5)
        button(page, "Pause").click()
        chart(page, lambda it: "T1 ahead" not in it.lines)


def test_an_unplugged_spell_is_a_marked_gap_on_the_clock_and_the_output_stays_off(visit, wired):
    page = visit(wired, charts=True)
    ask_for(page, 37.5)
    expect(page.locator("#manual-Q1-note")).to_have_text("The device has confirmed 37.5 %.")
    wired.board.unplug(2.0)
    pulled = time.time()
    expect(page.locator("#state")).to_have_text("disconnected")
    expect(page.locator("#state")).to_have_text("manual")
    back = time.time()
    button(page, "1 min").click()
    drawn = chart(page, lambda it: it.lines["Q1"][0, -1] > back)
    start, stop = drawn.marked("no data")[-1]
    assert start == pytest.approx(pulled, abs=1) and stop - start > 1.5
    x, y = drawn.lines["Q1"]
    assert y[x < start - 0.01][-1] == 37.5 and np.isnan(y[(x >= start - 0.01) & (x < stop - 0.01)]).any()
    assert not y[x >= stop].any() and wired.board.outputs == {"Q1": 0}
    expect(page.locator("#traces .annotation", has_text="no data").last).to_be_visible()
    hours = {time.strftime("%H:", time.gmtime(it + 5.5 * 3600)) for it in drawn.view}  # the browser is in India
    expect(page.locator("#traces .xtick").first).to_contain_text(re.compile("|".join(hours)))


def test_with_a_frozen_board_nothing_is_claimed(visit, wired):
    page = visit(wired)
    wired.board.faults.stall = True
    button(page, "Stop").click()
    expect(page.locator("#answer")).to_contain_text("NOT CONFIRMED")
    expect(page.locator("#state")).to_have_text("disconnected")
    for name in ("Pause", "Learn", "Manual"):
        button(page, name).click()
        expect(button(page, name)).to_have_attribute("aria-pressed", "true")
        expect(page.locator("#answer")).to_contain_text("There is no device")
        expect(page.locator("body")).not_to_contain_text(CLAIMS, use_inner_text=True)
    ask_for(page, 100)
    expect(page.locator("#answer")).to_contain_text("Not done: there is no device to take the outputs")
    expect(recording(page)).to_have_text("no: no device")


def test_an_output_that_is_held_back_says_why(visit, tmp_path):
    with serving(served_heater(actuators__Q1__min_off=3000.0), tmp_path, sim=True, speed=20) as service:
        page = visit(service)
        button(page, "Manual").click()
        page.locator("#manual-Q1").select_option("100")
        button(page, "Apply Q1").click()
        expect(page.locator("#manual-Q1-note")).to_contain_text(re.compile("Held at 0 %: .*min_off"))
        expect(page.locator("#answer")).not_to_contain_text(CLAIMS)
        expect(page.locator(".tile", has_text="Q1")).to_contain_text("min_off")


def test_a_trip_has_its_time_and_the_readings_go_on(visit, wired):
    page = visit(wired, charts=True)
    wired.supervisor.loop.gate.trip, tripped = MARKUP, time.time()
    expect(page.locator("#banners")).to_contain_text(re.compile(r"Safety trip at .*\d:\d\d:\d\d.* At that time: <img"))
    assert wired.status()["tripped_at"] == pytest.approx(tripped, abs=5)
    drawn = chart(page, lambda it: it.marked("tripped") and it.lines["T1"][0, -1] > tripped + 1.5)
    assert drawn.marked("trip")[-1][0] == pytest.approx(wired.status()["tripped_at"], abs=0.01)
    ask_for(page, 100)
    expect(page.locator("#answer")).to_contain_text("Not done: the service has tripped")
    button(page, "Learn").click()
    expect(page.locator("#answer")).to_contain_text("until the trip is cleared")
    expect(page.locator("#meaning")).not_to_contain_text(CLAIMS)
    button(page, "Clear the trip").click()
    expect(page.locator("#meaning")).to_contain_text("It controls the device")


def test_a_frozen_service_has_its_numbers_greyed(visit, wired, mocker):
    page, thaw = visit(wired), threading.Event()
    expect(page.locator("#live")).to_have_css("opacity", "1")
    mocker.patch.dict(wired.front._handlers, status=lambda: thaw.wait() and wired.status())
    try:
        expect(page.locator("#banners")).to_contain_text(f"The numbers below are old: {SILENT}")
        expect(page.locator("#live")).to_have_css("opacity", "0.35")
        expect(page.locator("#meaning")).to_contain_text("not known")
    finally:
        thaw.set()
    expect(page.locator("#live")).to_have_css("opacity", "1")


def test_false_readings_are_a_warning_and_stay_off_the_chart(visit, wired):
    wired.supervisor.change("learn")
    page = visit(wired, charts=True)
    wired.board.faults.spike, wired.board.faults.nan = 5, 7
    expect(page.locator("#warnings")).to_contain_text("False readings. T1 read")
    expect(page.locator("#state")).to_have_class("pill warn")
    wired.board.unplug(0.1)  # so that a spike may be the first reading of all
    later = time.time() + 3
    assert chart(page, lambda it: it.lines["T1"][0, -1] > later).ranges[0][1] < 85
