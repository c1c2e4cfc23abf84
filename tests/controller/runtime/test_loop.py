import numpy as np
import pytest
from support.rigs import Insistent, Scripted, drive, heater

from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import FIRST, LINKED, TERMINAL, TRUNCATED
from qloop.drivers.clock import VirtualClock
from qloop.drivers.errors import DeviceError, Glitch, InputError


class Stopwatch(VirtualClock):
    """A clock that the loop takes for a real one."""

    virtual = False

    def taking(self, seconds):
        return lambda: self.sleep_until(self.now() + seconds) or 40.0


@pytest.mark.parametrize("error", [DeviceError("gone"), RuntimeError("bug"), KeyboardInterrupt()])
def test_every_way_out_is_safe(error):
    device = Scripted([40, 40, error])
    with pytest.raises(type(error)):
        drive(heater(), device, 10)
    assert device.acts == [0, 100, 100, 0]


def test_a_step_is_costed_against_the_setpoint_and_output_during_it():
    log = drive(heater(cost="T1 - target + Q1", setpoints__target__hold=10), Scripted(range(40, 50)), 6)
    assert len(set(log.column("target"))) > 2
    assert log.cost[1:] == pytest.approx(log.column("T1")[1:] - log.column("target")[:-1] + 100)


def test_a_reward_is_negated():
    assert drive(heater(cost=None, reward="T1"), Scripted([40]), 1).cost[1] == -40


def test_a_cost_that_is_not_finite_stops_the_run_with_its_cause():
    device = Scripted([41, 41, 40])
    with pytest.raises(InputError, match="not a finite number at T1 = 40"):
        drive(heater(cost="1 / (T1 - 40)"), device, 5)
    assert device.acts[-1] == 0


def test_episodes_end_by_time_or_by_condition():
    log = drive(heater(episode={"steps": 2, "done": "T1 > 41"}), Scripted([40, 40, 40, 40, 42, 40]), 4)
    assert log.data[:, 1].tolist() == [FIRST, LINKED, LINKED | TRUNCATED, FIRST, LINKED | TERMINAL, FIRST, LINKED]


def test_a_glitch_drops_one_transition():
    log = drive(heater(), Scripted([40, 40, Glitch("rebooted"), 40]), 3)
    assert log.time.tolist() == [0, 5, 15, 20, 25]
    assert log.transitions.tolist() == [1, 3, 4]


def test_endless_glitches_are_a_fault():
    with pytest.raises(DeviceError, match="in a row were lost: rebooted"):
        drive(heater(), Scripted([Glitch("rebooted")]), 3)


def test_slow_steps_do_not_shift_the_ticks():
    clock = Stopwatch()
    assert drive(heater(), Scripted([clock.taking(1.0)], clock), 3).time.tolist() == [0, 5, 10, 15]


def test_missed_ticks_are_skipped_counted_and_not_learned():
    rig, clock = heater(), Stopwatch()
    loop = Loop(rig, Scripted([40, 40, clock.taking(14), 40], clock), Recorder(rig))
    loop.run(Insistent(), 3)
    log = loop.recorder.log()
    assert log.time.tolist() == [0, 5, 10, 25, 30, 35]
    assert log.transitions.tolist() == [1, 4, 5]
    assert loop.overruns == 3  # one late, two skipped


def test_a_suspended_host_is_a_gap():
    rig, clock = heater(), Stopwatch()
    loop = Loop(rig, Scripted([60, 60, 21], clock), Recorder(rig))
    loop.run(Insistent(lambda: 4 if loop.ticks != 2 else loop.post(clock.taking(3600)) or 4), 3)
    log = loop.recorder.log()
    assert np.flatnonzero(log.marked(FIRST)).tolist() == [0, 2]
    assert log.transitions.tolist() == [1, 3, 4]


def test_keep_alives_come_from_the_waiting_loop():
    device, beats = Scripted([40], Stopwatch()), []
    device.keep_alive = lambda: beats.append(device.clock.now())
    drive(heater(), device, 2)
    assert np.diff([0, *beats, 10]).max() < 0.25


def test_a_run_of_so_many_seconds():
    rig = heater()
    loop = Loop(rig, Scripted([40]), Recorder(rig))
    loop.run(Insistent(), seconds=60)
    assert loop.steps == 12
