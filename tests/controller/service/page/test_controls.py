"""Unlocking, and the controls."""

import re
import shlex

import pytest
from playwright.sync_api import expect
from support.browsing import MARKUP, button, chart
from support.serving import until


def test_on_a_phone_it_shows_everything_as_text_with_stop_in_view(visit, service):
    page = visit(service, charts="all", phone=True)
    chart(page, lambda it: set(it.lines) == {"T1", "target", "Q1"})
    expect(page.locator("#learning .hm image").first).to_be_attached()
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#traces .ytitle")).to_have_text(f"T1 ({MARKUP})")
    assert page.locator("img").count() == 0 and service.token not in page.url
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#events").scroll_into_view_if_needed()
    expect(button(page, "Stop")).to_be_in_viewport(ratio=1)
    button(page, "Stop").click()
    expect(page.locator("#state")).to_have_text("paused")
    assert service.status()["outputs"] == {"Q1": 0}


def test_it_works_from_the_keyboard(visit, service):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page = visit(service)
    press("Tab", "Enter")
    expect(page.locator("#state")).to_have_text("paused")
    press("Tab", "Tab", "Tab", "Enter")
    expect(page.locator("#state")).to_have_text("manual")
    press("Tab", "Tab", "ArrowDown", "Tab", "Enter", "Tab", "4", "1", "Enter")
    until(lambda: (service.status()["outputs"], service.status()["setpoints"]) == ({"Q1": 25}, {"target": 41}))


def test_a_locked_page_looks_locked_names_its_run_and_takes_a_pasted_link(visit, service):
    page = visit(service, token=None)
    expect(page.locator("#token-file")).to_have_text(f"{service.path}/token")
    assert shlex.split(page.locator("#link-command").inner_text()) == ["qloop", "ctl", str(service.path), "link"]
    for name in ("Stop", "Hold", "Set target", "Edit the schedule of target"):
        expect(button(page, name)).to_be_disabled()
    page.locator("#token").fill(f" {service.url}/#token={service.token} ")
    page.keyboard.press("Enter")
    expect(page.locator("#unlock")).to_be_hidden()
    expect(button(page, "Hold")).to_be_enabled()


def test_neither_a_refused_stop_nor_a_stray_key_stops_it_once_unlocked(visit, service):
    page = visit(service, token="stale")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("NOT STOPPED")
    page.keyboard.insert_text(service.token)
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_have_text("Unlocked.")
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    page.wait_for_timeout(500)
    assert service.status()["mode"] == "learn"


def test_a_cut_link_does_not_erase_a_good_token(visit, service):
    page = visit(service)
    page.goto("about:blank")
    page.goto(f"{service.url}/#token={service.token[:20]}")
    button(page, "Pause").click()
    expect(page.locator("#state")).to_have_text("paused")


def test_no_token_unlocks_a_service_that_does_not_answer(visit, service):
    page = visit(service, token=None)
    page.route("**/api/*", lambda route: route.abort())
    expect(page.locator("#state")).to_have_text("no answer")
    page.locator("#token").fill("anything")
    page.keyboard.press("Enter")
    expect(page.locator("#answer")).to_contain_text("Still locked")
    expect(page.locator("#unlock")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_a_target_that_is_typed_and_left_is_marked_until_it_is_taken_back(visit, service):
    page = visit(service)
    field, note = page.locator("#setpoint-target"), page.locator("#setpoint-target-note")
    field.fill("50")
    field.blur()
    service.supervisor.change(setpoints={"target": 38})
    expect(note).to_contain_text("Not sent: the service has 38")
    expect(page.locator("#setpoints form")).to_have_class(re.compile("amiss"))
    field.press("Escape")
    service.supervisor.change(setpoints={"target": 39})
    expect(field).to_have_value("39")
    expect(note).to_be_empty()


@pytest.mark.long
def test_it_comes_back_with_its_service(visit, service):
    page = visit(service)
    service.front.process.kill()
    expect(page.locator("#state")).to_have_text("no answer")
    expect(page.locator("#state")).to_have_text("learning")
    expect(button(page, "Hold")).to_be_enabled()
