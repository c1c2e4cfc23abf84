import contextlib
import math
import os
import sys
import threading

import pytest
from support.rigs import Insistent, Scripted, drive, heater

from qloop.controller.runtime.loop import Loop
from qloop.controller.store.recorder import Recorder
from qloop.controller.store.rows import FIRST
from qloop.drivers.clock import RealClock
from qloop.drivers.errors import DeviceError, Glitch, InputError, SafetyTrip


def test_each_episode_waits_until_the_condition_holds_twice():
    rig = heater(episode={"steps": 1, "ready": "T1 < 30"})
    device = Scripted([34, 29, 31, 29, 28, 28, 33, 32, Glitch("reboot"), math.nan, 29, 27, 27, 30])
    log = drive(rig, device, 2)
    assert list(log.column("T1")) == [28, 33, 27, 30]
    assert list(log.marked(FIRST)) == [True, False, True, False]
    assert device.acts.count(100) == 2


def test_a_false_reading_does_not_start_an_episode():
    log = drive(heater(episode={"ready": "T1 < 30"}), Scripted([40, 39, -127, -127, -127, 35, 29, 28, 27]), 1)
    assert log.column("T1")[0] == 27


def test_the_wait_has_a_time_limit():
    device = Scripted([40])
    with pytest.raises(DeviceError, match=r"not ready \(T1 < 30\) within 60 s.*ready_within"):
        drive(heater(episode={"ready": "T1 < 30", "ready_within": 60}), device, 1)
    assert 60 <= device.clock.now() <= 70
    assert not any(device.acts)


def test_limits_are_watched_meanwhile():
    with pytest.raises(SafetyTrip, match="keeps moving away"):
        drive(heater(episode={"ready": "T1 < 30"}), Scripted(range(60, 200, 2)), 1)


@pytest.fixture
def asked(monkeypatch):
    """Runs a real device, whose rig asks the operator, with this descriptor as standard input."""

    def call(descriptor, script=(25,), steps=1, **episode):
        device = Scripted(script, RealClock())
        device.simulated = False
        with open(descriptor) as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return drive(heater(period=0.05, episode={"ask": "Put the ball back"} | episode), device, steps)

    return call


@contextlib.contextmanager
def ends(pair):
    try:
        yield pair
    finally:
        os.close(pair[0])


def test_the_operator_answers_and_earlier_typing_does_not_count(asked, capsys):
    with ends(os.openpty()) as (keyboard, terminal):
        os.write(keyboard, b"\n")
        threading.Event().wait(0.1)
        log = asked(terminal, [21] * 5 + [lambda: os.write(keyboard, b"done\n") and 22, 23])
    assert log.column("T1")[0] == 23
    assert "Put the ball back [Enter]" in capsys.readouterr().err


def test_limits_are_watched_while_the_operator_is_away(asked):
    with ends(os.openpty()) as (_, terminal), pytest.raises(SafetyTrip):
        asked(terminal, range(68, 200, 3))


def test_a_pipe_answers_once_a_line(asked):
    with ends(os.pipe()[::-1]) as (script, pipe):
        os.write(script, b"\n")
        with pytest.raises(DeviceError, match="no answer on standard input"):
            asked(pipe, steps=50, ready_within=0.1, done="T1 > 0")


def test_nobody_is_asked_if_nobody_can_answer(asked, capsys):
    with pytest.raises(InputError, match="nobody can answer"):
        asked(os.open(os.devnull, os.O_RDONLY))
    assert "ball" not in capsys.readouterr().err


def test_a_simulator_needs_no_operator():
    assert len(drive(heater(episode={"ask": "Ready?"}), Scripted([25]), 2).transitions) == 2


def test_stopping_ends_the_wait():
    rig = heater(episode={"ready": "T1 < 30"})
    device = Scripted([40, lambda: loop.stop() or 40, 40])
    loop = Loop(rig, device, Recorder(rig))
    loop.run(Insistent())
    assert loop.steps == 0
    assert not any(device.acts)
