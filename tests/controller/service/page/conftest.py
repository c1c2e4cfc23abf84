"""The page is tested in one Chromium, against a few services that the tests share."""

import pytest
from playwright.sync_api import expect
from support.browser import chromium
from support.browsing import BOARD_RIG, MARKUP
from support.serving import served_heater, serving, until

from qloop.controller.boards.virtual import virtual_board
from qloop.sim.faults import Faults

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as it:
        yield it


@pytest.fixture
def visit(browser):
    """Opens a service's page: unlocked, unless another `token` is given. It may raise no error, and ask no other."""
    contexts, errors, asked, urls = [], [], [], []

    def open_page(service, token=True, charts=False, phone=False):
        size = {"width": 360, "height": 640} if phone else {"width": 1280, "height": 900}
        contexts.append(browser.new_context(viewport=size, has_touch=phone, timezone_id="Asia/Kolkata"))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: asked.append(request.url))
        if not charts:  # most of a test's time, and the controls do not wait for them
            page.route("**/plotly.js", lambda route: route.abort())
        if charts != "all":
            page.route("**/charts/learning", lambda route: route.abort())
        urls.append(service.url)
        page.goto(service.url + (f"/#token={service.token if token is True else token}" if token else ""))
        expect(page.locator("#content")).to_be_visible()
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors
    assert all(url.removeprefix("blob:").startswith(tuple(urls)) for url in asked)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    rig = served_heater(name=MARKUP, sensors__T1__unit=MARKUP, actuators__Q1__unit=MARKUP)
    with serving(rig, tmp_path_factory.mktemp("run") / "my run", sim=True, speed=50) as it:
        yield it


@pytest.fixture
def service(simulated):
    simulated.supervisor.change("learn", {"target": 45})
    return simulated


@pytest.fixture(scope="module")
def wired_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wired")
    with (
        virtual_board(BOARD_RIG, link=folder / "port") as board,
        serving(BOARD_RIG, folder / "run", port=board.port) as it,
    ):
        it.board = board
        yield it


@pytest.fixture
def wired(wired_once):
    """A service in real time, in manual mode, with its virtual `board`."""
    wired_once.board.faults = Faults()
    until(lambda: wired_once.supervisor.connected)
    wired_once.supervisor.clear()
    wired_once.supervisor.change("paused")
    wired_once.supervisor.change("manual")
    return wired_once
