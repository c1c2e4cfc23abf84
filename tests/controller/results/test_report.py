import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support.rigs import Scripted, heater
from support.tools import require

from qloop.controller.results.report.report import report
from qloop.controller.runtime.run import run
from qloop.drivers.errors import InputError, SafetyTrip

NAME, UNIT = "</script><h2>{{ 7 * 7 }}", "<b>%{z}&amp;</b>"


def test_it_reads_well_in_a_browser_and_text_stays_text(tmp_path):
    chromium = require("chromium", "chromium")
    rig = heater(name=NAME, sensors__T1__unit=UNIT, actuators__Q1__unit=UNIT)
    run(rig, tmp_path, steps=1000, sim=True)
    with pytest.raises(SafetyTrip):
        run(rig, tmp_path, steps=100, device=Scripted([20, np.nan]))
    address = report(tmp_path).as_uri()
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        for width in (1280, 360):
            page, requests, errors = browser.new_page(viewport={"width": width, "height": 800}), [], []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.on("pageerror", lambda error, seen=errors: seen.append(error))
            page.goto(address, timeout=120_000)
            page.wait_for_function("() => document.querySelectorAll('.hm image').length == 3")
            assert page.inner_text("h1") == NAME
            assert page.locator(".plot .svg-container").count() == page.locator("figure").count() == 7
            assert f"T1 ({UNIT})" in page.locator(".ytitle").all_text_contents()
            assert "false readings in a row" in page.inner_text(".alarm")
            assert "false reading" in page.inner_text(".events")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert ([url for url in requests if not url.startswith(("data:", "blob:"))], errors) == ([address], [])


def test_an_empty_run_has_a_report(tmp_path, cli):
    run(heater(), tmp_path / "run", steps=0, sim=True)
    assert cli("report", "run", "-o", "out/page.html", "--json").json["bytes"] < 8e6
    assert "no transitions yet" in (tmp_path / "out/page.html").read_text(encoding="utf-8")


def test_it_overwrites_nothing_but_a_page(tmp_path):
    run(heater(), tmp_path, steps=5, sim=True)
    for target in (tmp_path / "run.sqlite", tmp_path, tmp_path / "run.sqlite" / "page.html"):
        with pytest.raises(InputError):
            report(tmp_path, target)
    assert report(tmp_path) == report(tmp_path) == tmp_path / "report.html"


def test_a_run_too_large_for_memory_is_sampled(tmp_path, mocker):
    run(heater(episode={"steps": 5}), tmp_path, steps=6000, sim=True)
    mocker.patch("qloop.controller.results.report.report.MOST_NUMBERS", 7 * 4000)
    page = report(tmp_path).read_text(encoding="utf-8")
    assert "<dd>6,000</dd>" in page
    assert "Mean cost an episode" in page


@pytest.mark.long
@pytest.mark.parametrize("rig", ["heater", "pendulum"])
def test_the_twin_is_drawn_against_the_readings(tmp_path, rig):
    run(rig, tmp_path, steps=400, sim=True)
    assert "Root-mean-square error" in report(tmp_path).read_text(encoding="utf-8")
