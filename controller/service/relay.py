"""A device seen through the service, which may show only the outputs that the device has confirmed."""

from collections.abc import Mapping

from qloop.drivers.device import Device


class Relay(Device):
    """Passes every call on. `confirmed` is the outputs of the last command that the device took."""

    def __init__(self, device: Device, safe: Mapping[str, float]) -> None:
        self._device, self._safe = device, safe
        self.clock, self.simulated = device.clock, device.simulated
        self.confirmed = safe

    def reset(self) -> None:
        self._reach().reset()
        self.confirmed = self._safe

    def act(self, outputs: Mapping[str, float]) -> None:
        self._reach().act(outputs)
        self.confirmed = outputs

    def observe(self) -> Mapping[str, float]:
        it = self._reach()
        readings = it.observe()
        self.reward, self.terminated, self.truncated, self.mask = it.reward, it.terminated, it.truncated, it.mask
        return readings

    def keep_alive(self) -> None:
        self._device.keep_alive()

    def halt(self) -> None:
        self._reach().halt()

    def push_back(self) -> None:
        self._reach().push_back()

    def close(self) -> None:
        self._device.close()

    def _reach(self) -> Device:
        """The device, ready to be called."""
        return self._device
