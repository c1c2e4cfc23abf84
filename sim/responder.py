"""The firmware of a virtual board: the MicroPython responder, with a plant where its pins would be."""

import math
from collections.abc import Callable

from qloop.drivers.firmware.qloop_board.responder import Actuator, Limit, Responder, whole
from qloop.drivers.precision import quantise
from qloop.drivers.spec import DeviceSpec
from qloop.sim.device import SimDevice

LONGEST_STEP = 10**15  # microseconds


class PlantResponder(Responder):
    """It makes the calls on `device` that the host's loop would make, so a stepped board equals the simulator.

    A reset moves the plant only if `resets`. `shown` turns true readings into those that the board reports.
    """

    def __init__(
        self,
        name: str,
        spec: DeviceSpec,
        device: SimDevice,
        limits: list[Limit],
        patience: int,
        *,
        stepped: bool,
        resets: bool,
    ) -> None:
        self.mode = "stepped" if stepped else "sim"
        self.device, self._resets = device, resets
        self.shown: Callable[[list[float]], list[float]] = lambda readings: readings
        self._names = list(spec.actuators)
        self._sampled = [math.nan] * len(spec.sensors)
        actuators = [Actuator(name, quantise(safe), -1e308, 1e308) for name, safe in spec.safe.items()]
        super().__init__(name, list(spec.sensors), actuators, limits, patience, self._sensor, self._actuator)

    def sample(self) -> None:
        self._sampled = self.shown(list(self.device.observe().values()))

    def begin_episode(self) -> None:
        if self._resets:
            self.device.reset()

    def perform(self, kind: bytes, fields: list[bytes]) -> bytes:
        if fields and self.mode == "stepped" and kind in b"RK" and fields[0][:1] == b"+":
            self.device.advance(whole(fields.pop(0)[1:], LONGEST_STEP))
        return super().perform(kind, fields)

    def _sensor(self, index: int) -> float:
        return self._sampled[index]

    def _actuator(self, index: int, value: float) -> None:
        # A new dict, since a plant may keep the one it was given.
        self.device.outputs = self.device.outputs | {self._names[index]: value}
        if self.halted:
            self.device.halt()
