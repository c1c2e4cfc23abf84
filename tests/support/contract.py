"""What every Device promises. To hold a driver to it, subclass `DeviceContract` and give it a `bench` fixture."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pytest

from qloop.drivers.device import Device
from qloop.drivers.spec import DeviceSpec


@dataclass
class Bench:
    """`connect()` makes a new device, and `outputs()` looks at what the far end applies, by actuator."""

    spec: DeviceSpec
    connect: Callable[[], Device]
    outputs: Callable[[], Mapping[str, float]]

    def level(self, index):
        return {name: actuator.levels[index] for name, actuator in self.spec.actuators.items()}

    def applies(self, wanted):
        """Whether the far end comes to apply these outputs, to within a PWM step."""

        def near():
            seen = self.outputs()
            return all(math.isclose(seen[name], value, rel_tol=0.005, abs_tol=1e-6) for name, value in wanted.items())

        return eventually(near)


def eventually(condition, within=10.0):
    deadline = time.monotonic() + within
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


class DeviceContract:
    """The rig's highest levels must not be its safe ones."""

    @pytest.fixture
    def device(self, bench):
        assert bench.level(-1) != bench.spec.safe
        with bench.connect() as device:
            yield device

    def test_a_new_device_is_safe_and_reads_every_sensor(self, bench, device):
        assert bench.applies(bench.spec.safe)
        readings = device.observe()
        assert set(readings) == set(bench.spec.sensors)
        assert all(isinstance(value, float) and math.isfinite(value) for value in readings.values())

    def test_outputs_hold_until_the_next_act(self, bench, device):
        device.reset()
        for index in (-1, 0, -1):
            device.act(bench.level(index))
            device.observe()
            device.keep_alive()
            assert bench.applies(bench.level(index))

    def test_reset_makes_the_outputs_safe(self, bench, device):
        device.act(bench.level(-1))
        device.reset()
        assert bench.applies(bench.spec.safe)
        assert set(device.observe()) == set(bench.spec.sensors)

    def test_close_makes_the_outputs_safe_and_lets_go(self, bench, device):
        device.act(bench.level(-1))
        assert bench.applies(bench.level(-1))
        device.close()
        assert bench.applies(bench.spec.safe)
        device.close()
        with bench.connect() as again:
            assert set(again.observe()) == set(bench.spec.sensors)

    def test_earlier_readings_stay_as_they_were_and_the_clock_runs(self, bench, device):
        first = device.observe()
        kept, deadline = dict(first), device.clock.now() + 0.02
        device.act(bench.level(-1))
        device.clock.sleep_until(deadline)
        device.observe()
        assert device.clock.now() >= deadline - 1e-3
        assert dict(first) == kept
