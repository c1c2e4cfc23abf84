"""The page, in Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright
from support.serving import served_heater, serving, until
from support.tools import require

MARKUP = '<img src=x onerror="document.title=1"><b>%{y}</b>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium", "chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as it:
        yield it


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    rig = served_heater(name=MARKUP, sensors__T1__unit=MARKUP, actuators__Q1__unit=MARKUP)
    with serving(rig, tmp_path_factory.mktemp("run"), sim=True, speed=100) as it:
        yield it


@pytest.fixture
def page(browser, service):
    service.supervisor.change("learn")
    with browser.new_context(viewport={"width": 360, "height": 640}) as context:
        page, errors, asked = context.new_page(), [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        yield page
    assert not errors
    assert all(url.removeprefix("blob:").startswith(service.url) for url in asked)


def test_on_a_phone_it_shows_everything_as_text_with_stop_in_view(page, service):
    page.goto(f"{service.url}/#token={service.token}")
    expect(page.locator("#traces .scatterlayer .trace")).to_have_count(3)
    expect(page.locator("#learning .hm image")).to_have_count(2)
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#traces .ytitle").first).to_have_text(f"T1 ({MARKUP})")
    assert page.locator("img").count() == 0 and service.token not in page.url
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#events").scroll_into_view_if_needed()
    expect(page.get_by_role("button", name="Stop")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#state")).to_have_text("paused")
    assert service.status()["outputs"] == {"Q1": 0}


def test_it_works_from_the_keyboard_and_asks_for_the_token(page, service):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.route("**/plotly.js", lambda route: route.abort())  # the controls do not wait for the charts
    page.goto(f"{service.url}/#token=stale")
    expect(page.locator("#state")).to_have_text("learning")
    expect(page.locator("#unlock")).to_be_visible()
    press("Tab", "Enter")
    expect(page.locator("#answer")).to_contain_text("NOT STOPPED")
    page.keyboard.insert_text(service.token)
    press("Enter")
    expect(page.locator("#state")).to_have_text("paused")
    press("Tab", "Tab", "Tab", "Enter")
    expect(page.locator("#state")).to_have_text("manual")
    press("Tab", "Tab", "ArrowDown", "Tab", "Enter", "Tab", "4", "1", "Enter")
    until(lambda: (service.status()["outputs"], service.status()["setpoints"]) == ({"Q1": 25}, {"target": 41}))


@pytest.mark.long
def test_it_shows_a_trip_and_a_service_that_has_gone(page, service):
    page.goto(f"{service.url}/#token={service.token}")
    service.supervisor.loop.gate.trip = MARKUP
    expect(page.locator("#banners")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Clear the trip").click()
    expect(page.locator("#state")).to_have_text("learning")
    service.front.process.kill()
    expect(page.locator("#state")).to_have_text("no answer")
    expect(page.locator("#state")).to_have_text("learning")
