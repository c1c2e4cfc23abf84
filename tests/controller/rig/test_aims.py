import pytest
from support.contact import rig_of

from qloop.controller.rig.aims import Aims


@pytest.mark.parametrize(
    ("cost", "aim"),
    [
        ("abs(T - target)", (41.3, 41.3)),
        ("abs(T / target - 1) + 0.1 * heat + abs(change(heat))", (41.3, 41.3)),
        ("-exp(-(T - 2 - target) ** 2)", (43.3, 43.3)),
        ("max(0, 19 - T) + max(0, T - 23) + target * heat", (19, 23)),
        ("max(0, target - T)", (41.3, 85)),
        ("(log(T - 30) - log(target - 30)) ** 2", (41.3, 41.3)),
    ],
)
def test_the_spelling_of_a_cost_does_not_matter(cost, aim):
    assert Aims(rig_of(cost=cost)).at((20.0, 41.3, 0.0))["T"] == pytest.approx(aim, abs=1e-3)


def test_a_sensor_that_the_cost_does_not_name_has_no_aim():
    assert Aims(rig_of(cost="heat")).at((20.0, 41.3, 0.0)) == {}
