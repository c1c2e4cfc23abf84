"""Whole rigs on an emulated Uno, from a rig file and no edited code, with plants behind models of the chips."""

import contextlib
import math

import numpy as np
import pytest
from support import chips
from support.rigs import Insistent, drive
from support.uno import Uno, UnoClock, UnoOnPty, compile_sketch

from qloop.controller.boards.sketch import write_sketch
from qloop.controller.rig.load import load_rig
from qloop.controller.runtime.devices import open_device
from qloop.controller.runtime.run import run
from qloop.controller.store.reader import RunReader
from qloop.drivers.errors import SafetyTrip

BATH = """
period = 1.0
cost = "abs(T - 45)"
device = { expiry = 5.0 }
sensors.T = { unit = "°C", range = [15, 80], limit = { max = 70 }, signal = "ds18b20", pin = 4 }
actuators.heat = { range = [0, 100], safe = 0, pin = 8, window = 1 }
"""
KILN = """
period = 1.0
cost = "abs(T - 350)"
device = { expiry = 60.0 }
sensors.T = { range = [0, 500], limit = { max = 400 }, signal = "max6675", pins = { sck = 13, cs = 10, so = 12 } }
actuators.heat = { range = [0, 100], safe = 0, pin = 8, window = 2 }
"""
PENDULUM = """
period = 0.02
cost = "angle**2 + 0.001 * torque**2"
limits = "none"

[sensors.angle]
unit = "rad"
range = [-3.14159265, 3.14159265]
wrap = true
signal = "encoder"
pins = { a = 2, b = 3 }
per_count = 0.00261799
start = 3.14159265

[actuators.torque]
range = [-1, 1]
safe = 0
signal = "hbridge"
pins = { pwm = 9, dir = 8 }
"""


class Heated:
    """An element behind a zero-cross SSR on pin 8, and the load that it warms. Lags are in seconds."""

    def __init__(self, uno, chip, rise, element, load):
        self.chip, self.peak, self._uno, self._lags = chip, 20.0, uno, (rise, element, load)
        self._element = chip.celsius = 20.0
        self._half_cycle()

    def _half_cycle(self):
        rise, element, load = self._lags
        self._element += (20 + rise * (self._uno.duty(8) or 0) - self._element) * 0.01 / element
        self.chip.celsius += (self._element - self.chip.celsius) * 0.01 / load
        self.peak = max(self.peak, self.chip.celsius)
        self._uno.later(10_000, self._half_cycle)


class Pendulum:
    """Its motor has under half the torque that would lift it. The angle is from upright."""

    GRAVITY, MOTOR, DRAG, STEP = 20.0, 8.0, 0.2, 0.002

    def __init__(self, uno):
        self.angle, self.speed, self.encoder, self._uno = math.pi, 0.0, chips.Quadrature(uno, 2, 3), uno
        self._step()

    def _step(self):
        drive = (self._uno.duty(9) or 0) * (1 if self._uno.duty(8) else -1)
        self.speed += (self.GRAVITY * math.sin(self.angle) + self.MOTOR * drive - self.DRAG * self.speed) * self.STEP
        self.angle += self.speed * self.STEP
        self.encoder.turn_to(round((self.angle - math.pi) / math.tau * 2400), self.STEP)
        self._uno.later(1e6 * self.STEP, self._step)


def flashed(text, folder):
    (folder / "rig.toml").write_text(text, encoding="utf-8")
    rig = load_rig(folder / "rig.toml")
    return rig, Uno(compile_sketch(write_sketch(rig, folder / "sketch", board="uno")["main"]))


@contextlib.contextmanager
def connected(rig, uno):
    """The host, at 115200 baud and on the Uno's own clock."""
    uno.run(1)
    with UnoOnPty(uno, lockstep=True) as board, open_device(rig, port=board.port) as device:
        device.clock = UnoClock(board)
        device.link.shortest_wait = device.link.longest_wait = 1.0  # the emulator's slowness is no lost reply
        yield device


def column(folder, name):
    with RunReader(folder) as reader:
        return reader.log().column(name)


def test_a_kiln_stops_at_its_limit_with_the_host_dead(tmp_path):
    rig, uno = flashed(KILN, tmp_path)
    kiln = Heated(uno, chips.Max6675(uno, 13, 10, 12, 20), rise=1500, element=0.02, load=15)
    with connected(rig, uno) as device:
        device.act({"heat": 100})
        device.link.port.close()
    uno.run(4)
    assert uno.duty(8) == 1
    uno.run(2)
    assert uno.duty(8) == 0
    assert 400 < kiln.peak < 410 + 75 * 0.75  # the margin; and at 75 °C/s, a conversion, its age and three looks


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_bath_learns_and_holds_its_target_and_goes_safe_when_its_probe_is_pulled(tmp_path):
    rig, uno = flashed(BATH, tmp_path)
    bus = chips.OneWire(uno, 4, chips.Probe(20))
    Heated(uno, bus.probes[0], rise=70, element=5, load=60)
    uno.later(301e6, bus.unplug)
    with connected(rig, uno) as device, pytest.raises(SafetyTrip, match="T"):
        run(rig, tmp_path / "run", steps=400, device=device)
    error = np.abs(column(tmp_path / "run", "T")[240:300] - 45)
    assert error.mean() < 0.2
    assert uno.duty(8) == 0 and not bus.violations


def swing(angle, speed):
    """Pump energy in, then balance."""
    if abs(angle) < 0.3:
        return np.clip(-8 * angle - 1.4 * speed, -1, 1)
    lacking = Pendulum.GRAVITY * (1.02 - math.cos(angle)) - speed**2 / 2
    return np.clip(lacking * math.copysign(1, speed), -1, 1)


def test_a_scripted_controller_swings_a_pendulum_up_at_50_hertz(tmp_path):
    rig, uno = flashed(PENDULUM, tmp_path)
    pendulum = Pendulum(uno)
    with connected(rig, uno) as device:
        began, before = uno.time, math.pi
        for tick in range(1, 300):
            device.clock.sleep_until(began + tick * rig.period)
            angle = device.observe()["angle"]
            device.act({"torque": swing(angle, math.remainder(angle - before, math.tau) / rig.period)})
            before = angle
    assert abs(angle) < 0.02 and abs(math.remainder(pendulum.angle - angle, math.tau)) < 0.01
    assert min(device.clock.slack) > rig.period / 2  # else the loop would count the step as late


def test_pulling_the_encoder_off_stops_the_motor(tmp_path):
    rig, uno = flashed(PENDULUM, tmp_path)
    pendulum = Pendulum(uno)
    duties = []
    uno.later(1.5e6, pendulum.encoder.unplug)
    for seconds in (1.5, 2.65):  # a second of pushing in vain, and a few ticks
        uno.later(1e6 * seconds, lambda: duties.append(uno.duty(9)))
    with connected(rig, uno) as device, pytest.raises(SafetyTrip, match="angle"):
        drive(rig, device, 200, Insistent(lambda: -1))
    assert duties == [1, 0]


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_a_pendulum_learns_to_swing_up_at_50_hertz_and_goes_safe_when_its_encoder_is_pulled(tmp_path):
    rig, uno = flashed(PENDULUM, tmp_path)
    pendulum = Pendulum(uno)
    uno.later(92e6, pendulum.encoder.unplug)
    with connected(rig, uno) as device, pytest.raises(SafetyTrip, match="angle"):
        run(rig, tmp_path / "run", steps=6000, device=device)
    assert np.abs(column(tmp_path / "run", "angle")[4000:4500]).max() < 0.1
    assert uno.duty(9) == 0
