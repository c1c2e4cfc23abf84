import numpy as np
import pytest
from support.rigs import Insistent, drive

from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_simulator
from qloop.controller.store.rows import FIRST


def second_start(friction, resets=False, **episode):
    """Of a real pendulum that is pushed for an episode: how long the next one waits, and its first speed."""
    rig = load_rig("pendulum", {"sim.params.friction": friction, "episode": {"steps": 10} | episode})
    device = open_simulator(rig, 1)
    device.simulated = False
    if not resets:
        device.plant.reset = lambda rng: None
    log = drive(rig, device, 12, Insistent(lambda: 2.0))
    second = np.flatnonzero(log.marked(FIRST))[1]
    return log.time[second] - log.time[second - 1], log.column("speed")[second]


def test_a_pendulum_that_cannot_reset_itself_is_left_to_hang_still():
    waited, speed = second_start(friction=0.5)
    assert 5 < waited < 30
    assert abs(speed) < 0.1


def test_one_that_resets_itself_does_not_wait():
    assert second_start(friction=0.5, resets=True)[0] < 0.2


@pytest.mark.parametrize(("friction", "within", "longest"), [(0.0, 1800, 30), (0.1, 3, 5)])
def test_the_wait_ends_if_nothing_damps_it_or_time_is_up(friction, within, longest):
    assert 3 <= second_start(friction, ready_within=within)[0] < longest
