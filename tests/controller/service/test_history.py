import time

import pytest
from support.past import record_past
from support.serving import served_heater

from qloop.controller.service.history import history


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    return run, *record_past(run, served_heater(), 1000)


def test_a_view_between_two_rows_has_both(past):
    run, walls, _ = past
    drawn = history(run, "wall", walls[500] + 1, walls[500] + 2, None)
    assert drawn["first"] == pytest.approx(walls[500:502], abs=0.01) and not drawn["spells"]


def test_the_time_since_the_last_row_is_a_gap(past, monkeypatch):
    run, walls, _ = past
    monkeypatch.setattr(time, "time", lambda: walls[-1] + 600)
    (gap,) = history(run, "wall", None, None, 3600)["spells"]
    assert (gap["what"], gap["to"] - gap["from"]) == ("no data", pytest.approx(595, abs=0.01))


def test_the_present_is_the_clocks_even_if_that_has_been_set_back(past, monkeypatch):
    run, walls, _ = past
    monkeypatch.setattr(time, "time", lambda: walls[100])
    drawn = history(run, "wall", None, None, 60)
    assert drawn["now"] == drawn["latest"] == walls[100] and drawn["first"][0] < walls[100]
