"""Q-learning on a twin that is never fitted again."""

import numpy as np
import pytest
from support.twins import FREE, Lags, control, designed, heater, twin_of_lags

from qloop.controller.learning.twin.correction import Correction
from qloop.controller.policy.lookahead import Lookahead
from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.sim.device import SimDevice

# Heat has a price, so a level that delivers none is a loss on whichever side of the target it is tried.
RIG = heater(sensors__T1=FREE, setpoints__target__value=45.0, cost="abs(T1 - target) + 0.01 * Q1")


class DeadLevel(Lags):
    def step(self, outputs, dt):
        super().step({"Q1": 0.0} if outputs["Q1"] == 50 and self.y > 42 else outputs, dt)


def corrected(plant, drift):
    function = designed(RIG, twin_of_lags(drift=drift))
    agent = Lookahead(RIG, function)
    correction = Correction(RIG, agent)
    agent.learn = correction.learn
    Loop(RIG, SimDevice(RIG.spec, plant), Recorder(RIG)).run(agent, 720)
    return function, correction


def error(function, plant):
    return np.abs(control(RIG, function, plant, [None] * 600)[0, 100:] - 45).mean()


def test_measured_transitions_teach_it_to_shun_a_level_that_does_nothing():
    function, correction = corrected(DeadLevel(), 0.01)
    assert error(correction.corrected(), DeadLevel()) < 0.85 * error(function, DeadLevel())
    restored = Correction(RIG, Lookahead(RIG, function))
    restored.restore(correction.snapshot())
    assert np.array_equal(restored.corrected().tables[0].q, correction.corrected().tables[0].q)


def test_a_frozen_policy_carries_no_correction_that_has_yet_to_lower_the_cost():
    _, correction = corrected(DeadLevel(), 0.01)
    learned = correction.snapshot()
    assert learned["table"].any()
    correction.restore(learned | {"verdicts": 0 * learned["verdicts"]})
    assert correction.corrected().tables == ()


@pytest.mark.parametrize("drift", [0.003, 0.03])
@pytest.mark.parametrize("plant", [Lags(), Lags(gain=0.45), Lags(gain=0.8), Lags(delay=1), Lags(wander=0.5)])
def test_they_do_no_harm_where_no_level_is_to_blame(plant, drift):
    function, correction = corrected(plant, drift)
    assert error(correction.corrected(), plant) <= 1.02 * error(function, plant)
