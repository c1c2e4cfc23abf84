"""The simulator driver: a plant behind the Device interface."""

from collections.abc import Mapping

import numpy as np

from qloop.drivers.clock import VirtualClock
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, InputError, QloopError, suggest
from qloop.drivers.precision import Stopwatch, quantise
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.window.pulses import Pulses
from qloop.sim.plant import Plant


class SimDevice(Device):
    """The plant catches up with the clock whenever it is read or its outputs change.

    An output with a `window` is turned into pulses as on a real device, and the plant gets their mean over each step.
    """

    simulated = takes_shares = True

    def __init__(self, spec: DeviceSpec, plant: Plant, seed: int = 0) -> None:
        self.clock = VirtualClock()
        self.plant = plant
        self._spec = spec
        self._stopwatch = Stopwatch(self.clock)
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._stopwatch.restart()
        self._pulses = Pulses(self._spec) if any(it.window for it in self._spec.actuators.values()) else None
        self._microseconds = 0  # of the pulses' clock
        self.act(self._spec.safe)
        try:
            self.plant.reset(self._rng)
        except Exception as error:
            raise self._failure("reset", error) from error

    def act(self, outputs: Mapping[str, float]) -> None:
        self.advance(self._stopwatch.lap())
        self.outputs = {name: quantise(outputs[name]) for name in self._spec.actuators}

    def observe(self) -> Mapping[str, float]:
        self.advance(self._stopwatch.lap())
        shown = None
        try:
            shown = self.plant.read()
            readings = {name: quantise(shown[name]) for name in self._spec.sensors}
        except Exception as error:
            if isinstance(error, KeyError) and shown is not None:
                name = error.args[0]
                raise InputError(f"sensors.{name}: the plant has no such sensor; {suggest(name, shown)}") from None
            raise self._failure("read", error) from error
        if self._pulses:
            self._pulses.see(readings)
        return readings

    def halt(self) -> None:
        if self._pulses:
            self._pulses.halt(self._microseconds // 1000)

    def close(self) -> None:
        self.outputs = self._spec.safe

    def advance(self, microseconds: int) -> None:
        """Step the plant. A virtual board calls this itself, and leaves the clock alone."""
        if microseconds:
            outputs = self.outputs
            if self._pulses:
                start, self._microseconds = self._microseconds // 1000, self._microseconds + microseconds
                self._pulses.set(outputs, start)
                outputs = outputs | self._pulses.mean(start, self._microseconds // 1000)
            try:
                self.plant.step(outputs, microseconds / 1e6)
            except Exception as error:
                raise self._failure("step", error) from error

    def _failure(self, method: str, error: Exception) -> QloopError:
        where = f"{type(self.plant).__name__}.{method}()"
        if isinstance(error, KeyError) and method == "step":
            return InputError(f"{where} asked for {error}, but the rig's actuators are {', '.join(self.outputs)}")
        return DeviceError(f"the plant failed in {where}: {type(error).__name__}: {error}")
