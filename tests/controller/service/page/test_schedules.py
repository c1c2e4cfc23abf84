"""Schedules on the page."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browsing import button, chart
from support.rigs import heater
from support.serving import served_heater, serving, until

FIRING = [["0h", 30], ["2h", 50], ["4h", 50], ["5h", 35]]


@pytest.fixture(scope="module")
def firing(tmp_path_factory):
    rig = served_heater(setpoints__target={"schedule": FIRING, "ramp": True})
    with serving(rig, tmp_path_factory.mktemp("run"), sim=True, speed=10) as it:
        yield it


@pytest.fixture
def service(firing):
    firing.supervisor.schedule("replace", "target", schedule=FIRING, ramp=True)
    return firing


def points(service):
    return service.http.get("/api/schedules/target").json()["schedule"]


def test_it_is_drawn_ahead_and_can_be_paused_resumed_and_skipped(visit, service):
    page = visit(service, charts=True)
    words = page.locator("#schedule-target p")
    drawn = chart(page, lambda it: "target ahead" in it.lines)
    x, y = drawn.lines["target ahead"]
    assert y[1:].tolist() == [50, 50, 35] and np.diff(x[1:]) == pytest.approx([720, 360], abs=0.01)
    assert drawn.view[0] < x[0] < drawn.view[1]
    expect(words).to_contain_text("reaches 50 °C in 2 h")
    button(page, "Pause the schedule of target").click()
    expect(words).to_contain_text("its schedule is paused")
    button(page, "Resume the schedule of target").click()
    expect(words).to_contain_text("reaches 50")
    button(page, "Skip the schedule of target").click()
    until(lambda: service.status()["setpoints"] == {"target": 50})


def test_a_band_is_drawn_and_a_price_has_its_own_panel(visit, tmp_path):
    price = {"schedule": [["0h", 1], ["1h", 3]], "repeat": "2h"}
    rig = heater(cost="max(0, 40 - T1) + max(0, T1 - 44) + 0.001 * price * Q1", setpoints={"price": price})
    with serving(rig, tmp_path, sim=True, speed=50) as service:
        page = visit(service, charts=True)
        expect(page.locator("#progress")).to_contain_text("T1 was outside its band")
        expect(page.locator(".tile").first).to_contain_text("band 40 to 44")
        assert len(chart(page, lambda it: {"band", "price ahead"} <= set(it.lines)).ranges) == 3


def test_it_is_edited_as_text_by_dragging_and_from_a_file_and_keeps_its_place(visit, service):
    service.supervisor.schedule("skip", "target")
    page = visit(service, charts=True)
    button(page, "Edit the schedule of target").click()
    text = page.locator("#points")
    expect(text).to_have_value("0h, 30\n2h, 50\n4h, 50\n5h, 35")
    text.fill("0h, 30\n2h, 50\n4h, 500")
    expect(page.locator("#fault")).to_contain_text(re.compile("line 3: 500 is above the limit"))
    button(page, "Apply schedule").click()
    expect(page.locator("#answer")).to_contain_text("Not done")
    assert points(service) == FIRING

    saved = "time;target (°C)\r\n0h;30\r\n2h;50\r\n6h;50\r\n7h;35,5\r\n".encode("utf-8-sig")
    page.get_by_label("From a CSV file").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": saved})
    expect(text).to_have_value("0h, 30\n2h, 50\n6h, 50\n7h, 35.5")
    chart(page, lambda it: "target draft" in it.lines and it.lines["target draft"][1, -1] == 35.5)
    expect(page.locator(".handle")).to_have_count(2)
    page.locator("#chart").scroll_into_view_if_needed()
    box = page.evaluate("document.querySelector('.handle').getBoundingClientRect().toJSON()")
    page.mouse.move(box["x"] + 16, box["y"] + 16)
    page.mouse.down()
    page.mouse.move(box["x"] - 100, box["y"] + 56, steps=3)
    page.mouse.up()
    expect(text).not_to_have_value(re.compile("6h, 50"))
    button(page, "Apply schedule").click()
    expect(page.locator("#editor")).to_be_hidden()
    time, value = points(service)[2]
    assert re.fullmatch(r"5h( \d+min)?", time) and 40 < value < 49
    assert service.status()["schedules"]["target"]["position"] >= 7200
