import re
from itertools import pairwise

import numpy as np
import pytest
from support.browser import chromium
from support.rigs import Scripted, heater

from qloop.controller.policy.agent import Constant
from qloop.controller.results.evaluation.evaluate import evaluate
from qloop.controller.results.report.report import report
from qloop.controller.results.scorecard import verdicts
from qloop.controller.results.summary import describe_status
from qloop.controller.results.sweeps.sweep import sweep
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.runtime.run import run
from qloop.controller.runtime.session import Session
from qloop.controller.solvers.solve import solve
from qloop.controller.store.status import status
from qloop.drivers.errors import InputError, SafetyTrip

NAME, UNIT = "</script><h2>{{ 7 * 7 }}", "<b>%{z}&amp;</b>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as it:
        yield it


@pytest.fixture
def visit(browser):
    """Opens a page, by default on a phone. It must fit, raise no error and fetch nothing."""
    with browser.new_context() as context:

        def visit(path, width=360):
            page, requests, errors = context.new_page(), [], []
            page.set_viewport_size({"width": width, "height": 800})
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(path.as_uri(), timeout=120_000)
            page.wait_for_function(
                "() => [...document.querySelectorAll('.plot')].every((it) => it.querySelector('svg'))"
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert ([url for url in requests if not url.startswith(("data:", "blob:"))], errors) == (
                [path.as_uri()],
                [],
            )
            return page

        yield visit


def test_it_reads_well_in_a_browser_and_text_stays_text(tmp_path, visit):
    rig = heater(name=NAME, sensors__T1__unit=UNIT, actuators__Q1__unit=UNIT)
    run(rig, tmp_path, steps=1000, sim=True)
    with pytest.raises(SafetyTrip):
        run(rig, tmp_path, steps=100, device=Scripted([20, np.nan]))
    for width in (1280, 360):
        page = visit(report(tmp_path), width)
        page.wait_for_function("() => document.querySelectorAll('.hm image').length == 3")
        assert page.inner_text("h1") == NAME
        assert page.locator(".plot .svg-container").count() == page.locator("figure").count() == 7
        assert f"T1 ({UNIT})" in page.locator(".ytitle").all_text_contents()
        assert "false readings in a row" in page.inner_text(".alarm")
        assert "false reading" in page.inner_text(".events")
        assert "qloop evaluate" in page.locator("section").first.inner_text()
        for ticks in page.locator(".maps .xaxislayer-above").all():
            boxes = [it.bounding_box() for it in ticks.locator("text").all()]
            assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(boxes))


def test_it_opens_with_the_verdict_and_says_when_that_is_old(tmp_path, visit):
    run(heater(), tmp_path, steps=100, sim=True)
    result = evaluate(tmp_path, trials=3, steps=120)
    first = visit(report(tmp_path)).locator("section").first
    assert first.locator(".headline").inner_text() == verdicts(result)[0]
    assert first.locator("th").all_inner_texts() == ["", "policy", "PID", "thermostat"]
    assert first.locator(".legendtext").all_text_contents() == ["policy", "PID", "target"]
    assert "more steps since" not in first.inner_text()
    run(heater(), tmp_path, steps=30, sim=True)
    assert "30 more steps since" in report(tmp_path).read_text(encoding="utf-8")


def test_a_pause_is_marked_and_not_charged(tmp_path, visit):
    rig = heater(setpoints__target__value=40)
    with Session(rig, tmp_path, 0) as session, open_simulator(rig) as device:
        loop = session.attach(device)
        for mode, output, steps in (
            ("hold", 32.0, 900),
            ("paused", 0.0, 100),
            ("hold", 32.0, 30),
            ("manual", 100.0, 30),
        ):
            session.store.set_mode(mode)
            loop.run(Constant((output,)), steps)
    found = status(tmp_path)
    assert (found["progress"][-1]["error"]["T1"] < 1, found["progress"][-1]["uncharged"] > 0.8) == (True, True)
    assert "is left out" in describe_status(found)
    page = visit(report(tmp_path))
    assert float(page.locator(".tiles div", has_text="mean error").locator("dd").inner_text().split()[0]) < 1
    assert {"paused", "manual"} <= set(page.locator(".shape-label-text").all_text_contents())


def test_an_environment_has_no_device_time(tmp_path, visit):
    found = run("gym:CliffWalking-v1", tmp_path, steps=3000)
    text = visit(report(tmp_path)).locator("main").inner_text()
    assert "→" in text
    assert not re.search(r"device time|\d (s|min|h)\b", text + describe_status(found))


def test_the_solve_page_shows_its_result(tmp_path, visit):
    result = solve("gym:FrozenLake-v1", "q-learning", {"steps": 5000}, plot=tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    assert page.locator(".tiles dd").all_inner_texts()[:2] == [
        f"{result[it]:.5g}" for it in ("start_value", "exact_value")
    ]
    assert page.locator("tbody td:nth-child(2)").all_inner_texts() == [str(it) for it in result["policy"]]


def test_the_sweep_page_reads_on_a_phone(tmp_path, visit):
    vary = {"actuators.Q1.levels": [[0, 100], [0, 25, 50, 75, 100]], "learning.discount": [0.9, 0.99]}
    sweep(heater(), tmp_path, vary=vary, seeds=1, steps=50, jobs=1, say=lambda text: None)
    page = visit(tmp_path / "sweep.html")
    assert page.locator("tbody td").first.bounding_box()["width"] > 280
    assert page.locator(".nsewdrag").bounding_box()["height"] > 180


@pytest.mark.long
def test_a_mechanism_is_seen_to_move(tmp_path, visit):
    run("cartpole", tmp_path, steps=600, sim=True)
    page = visit(report(tmp_path))
    assert page.locator(".stills li").count() == 12
    boxes = set()
    for seconds in (0, 11.9):
        page.evaluate(
            "(t) => { const it = document.querySelector('.moving'); it.pauseAnimations(); it.setCurrentTime(t) }",
            seconds,
        )
        boxes.add(page.locator(".moving .rod").bounding_box()["y"])
    assert max(boxes) - min(boxes) > 40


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
