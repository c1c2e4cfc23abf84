import random

import pytest
from support.foreign import RANGE, rig_for

from qloop.drivers.window.pulses import Pulses


def pulses_of(**keys):
    return Pulses(rig_for("tclab", None, RANGE | {f"actuators.Q1.{key}": it for key, it in keys.items()}).spec)


@pytest.mark.parametrize("seed", range(30))
def test_sleeping_until_the_next_edge_misses_none(seed):
    chance = random.Random(seed)
    keys = {"window": chance.choice([0.1, 0.35, 1]), "min_on": chance.choice([None, 0.08, 0.5])}
    keys["min_off"] = chance.choice([None, 0.06, 0.7])
    sleeper, poller = pulses_of(**keys), pulses_of(**keys)
    for start in range(0, 6000, 300):
        outputs = {"Q1": chance.choice([0, 100, chance.uniform(0, 100)])}
        sleeper.set(outputs, start)
        poller.set(outputs, start)
        polled = sum(poller.step(now)["Q1"] for now in range(start, start + 300)) / 300
        assert sleeper.mean(start, start + 300)["Q1"] == pytest.approx(polled)


def test_the_mean_is_kept_as_the_count_of_milliseconds_wraps():
    pulses, start = pulses_of(window=1000), 2**30 - 2**30 % 10**6 - 10**6
    pulses.set({"Q1": 30.0}, start)
    assert pulses.mean(start, start + 3 * 10**6) == {"Q1": 30.0}


@pytest.mark.parametrize(("reading", "output"), [(60, 100), (71, 0)])
def test_past_a_limit_a_pulse_does_not_wait_for_min_on(reading, output):
    pulses = pulses_of(window=10, min_on=5)
    pulses.set({"Q1": 100.0}, 1000)
    pulses.see({"T1": reading})
    pulses.set({"Q1": 0.0}, 2000)
    assert pulses.step(2000) == {"Q1": output}


def test_an_actuator_that_is_safe_when_on_pulses_off():
    pulses = pulses_of(window=1, safe=100)
    pulses.set({"Q1": 70.0}, 1000)
    assert (pulses.step(1000), pulses.mean(1000, 3000)) == ({"Q1": 0}, {"Q1": 70})
