"""Looking back over a run of 36 hours."""

import time

import numpy as np
import pytest
from support.browsing import button, chart
from support.past import record_past
from support.serving import served_heater, serving

HOUR = 3600


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    rig, run = served_heater(), tmp_path_factory.mktemp("run")
    past = record_past(run, rig, 36 * 720)
    with serving(rig, run, sim=True) as it:
        it.walls, it.outputs = past
        yield it


def whole(page, old):
    button(page, "All").click()
    return chart(page, lambda it: it.width > 35 * HOUR and it.lines["T1"][0, 0] < old.walls[0] + HOUR)


def detailed(it):
    """Whether the lines reach across the view, with a point for each row or for about each pixel."""
    x, _ = it.within("T1")
    return len(x) > 0.9 * min(600, it.width / 5) and x[-1] - x[0] > 0.95 * it.width


def drag(page, start, stop):
    box = page.locator("#traces .nsewdrag").last.bounding_box()
    page.mouse.move(box["x"] + start * box["width"], box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + stop * box["width"], box["y"] + 20, steps=3)
    page.mouse.up()


def test_any_span_can_be_reached_in_detail_and_outputs_have_their_mean(visit, old):
    page = visit(old, charts=True)
    drawn = whole(page, old)
    for start, stop in ((0.05, 0.3), (0.4, 0.5), (0.4, 0.6)):
        x, y = drawn.within("Q1")
        for part in np.array_split(np.flatnonzero(x < old.walls[-1]), 8):
            rows = (x[part[0]] - 0.01 <= old.walls) & (old.walls < x[part[-1]] - 0.01)
            area = np.trapezoid(y[part], x[part])
            assert area / np.ptp(x[part]) == pytest.approx(old.outputs[rows].mean(), abs=0.1)
        drag(page, start, stop)
        drawn = chart(page, lambda it, width=drawn.width: it.width < 0.3 * width and detailed(it))
    assert drawn.view[1] < old.walls[0] + 12 * HOUR and set(drawn.within("Q1")[1]) == {0, 100}

    page.keyboard.down("Shift")
    drag(page, 0.1, 0.9)
    page.keyboard.up("Shift")
    panned = chart(page, lambda it: it.view[0] < drawn.view[0] - 0.5 * drawn.width and detailed(it))
    button(page, "Earlier").click()
    chart(page, lambda it: it.view[0] < panned.view[0] - 0.4 * drawn.width and detailed(it))
    button(page, "6 h").click()
    assert chart(page, lambda it: it.width > 5 * HOUR and detailed(it)).view[1] == pytest.approx(time.time(), abs=60)
    page.get_by_label("Time axis").select_option("device")
    button(page, "All").click()
    chart(page, lambda it: it.view[0] == 0 and it.view[1] == pytest.approx(36, abs=0.1))


@pytest.mark.parametrize("moves", [1, 4], ids=["flick", "slide"])
def test_fingers_stretch_and_drag_both_charts(visit, old, moves):
    page = visit(old, charts=True, phone=True)
    before = whole(page, old)
    page.locator("#traces").scroll_into_view_if_needed()
    box, device = page.locator("#traces .nsewdrag").first.bounding_box(), page.context.new_cdp_session(page)

    def swipe(*paths):
        for step, kind in enumerate(["touchStart", *["touchMove"] * moves]):
            places = [box["x"] + (a + (b - a) * step / moves) * box["width"] for a, b in paths]
            fingers = [{"x": x, "y": box["y"] + box["height"] / 2, "id": i} for i, x in enumerate(places)]
            device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe((0.4, 0.1), (0.6, 0.9))
    closer = chart(page, lambda it: it.width == pytest.approx(before.width / 4, rel=0.05) and detailed(it))
    swipe((0.1, 0.9))
    moved = chart(page, lambda it: it.view[0] < closer.view[0] - 0.7 * closer.width and detailed(it))
    assert np.ptp(moved.within("Q1")[0]) > 0.95 * moved.width


def test_a_target_held_well_is_a_calm_line_and_outputs_have_their_whole_range(visit, old):
    old.supervisor.change("manual", outputs={"Q1": 25})
    page = visit(old, charts=True)
    whole(page, old)
    drag(page, 0.5, 0.6)
    chart(page, lambda it: it.width < 4 * HOUR and detailed(it))
    drag(page, 0.5, 0.6)
    drawn = chart(page, lambda it: it.width < HOUR / 2 and detailed(it))
    (low, high), outputs = drawn.ranges
    assert 0.32 / (high - low) < 0.1 and low < 45 < high
    assert outputs == [-5, 105]
