"""A device that takes shares, in front of one that is only switched on and off."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from qloop.drivers.device import TASK, Device
from qloop.drivers.errors import Glitch, InputError
from qloop.drivers.spec import ActuatorSpec, DeviceSpec
from qloop.drivers.window.pulses import Pulses, switch_ends


class WindowedDevice(Device):
    """Whoever holds it calls `tend` in time for each edge: the guardian, or else a `TimedDevice`.

    Any fault ends the pulses, since the driver answers it with the safe outputs.
    """

    takes_shares = True

    def __init__(self, device: Device, spec: DeviceSpec) -> None:
        self._device, self._safe, self._pulses = device, spec.safe, Pulses(spec)
        self.clock, self.simulated = device.clock, device.simulated
        self.identity = getattr(device, "identity", "")
        self._origin = self.clock.now()
        self._wanted = self._sent = self._safe
        self._sure = True  # that the device holds what was last sent
        self._unreported: Exception | None = None  # met between the controller's calls

    @property
    def live(self) -> bool:
        """Whether an output may be other than safe, or is going to be."""
        return not (self._sure and self._wanted == self._sent == self._safe)

    def tend(self) -> float:
        """Switch whatever is due. Returns the seconds until it must be called again."""
        if self._unreported or not self.live:  # after a fault, it is for the caller to try again
            return math.inf
        try:
            self._switch()
        except Exception as error:
            self.abort(error)
        return self._pulses.quiet() / 1000

    def abort(self, cause: Exception) -> None:
        """Go safe between the controller's calls, the next of which raises the cause."""
        self._unreported = self._unreported or cause
        self._stop()
        with contextlib.suppress(Exception):
            self._switch(always=True)

    def reset(self) -> None:
        self.halt()
        with self._ending_pulses():
            self._device.reset()
        self._unreported = None if isinstance(self._unreported, Glitch) else self._unreported

    def act(self, outputs: Mapping[str, float]) -> None:
        with self._ending_pulses():
            if outputs != self._safe:
                self._report()
            self._wanted = dict(outputs)
            self._pulses.set(outputs, self._now())
            self._switch(always=True)

    def observe(self) -> Mapping[str, float]:
        with self._ending_pulses():
            self._report()
            readings = self._device.observe()
        vars(self).update({key: getattr(self._device, key) for key in TASK})
        self._pulses.see(readings)
        return readings

    def keep_alive(self) -> None:
        with self._ending_pulses():
            self._report()
            self._device.keep_alive()

    def halt(self) -> None:
        self._stop()
        self._switch()

    def close(self) -> None:
        self._stop()
        self._device.close()

    def _switch(self, always: bool = False) -> None:
        outputs = self._wanted | self._pulses.step(self._now())
        if always or outputs != self._sent or not self._sure:
            self._sure = False
            self._device.act(outputs)
            for name, switch in self._pulses.switches.items():
                if outputs[name] != self._sent[name]:
                    switch.confirm(self._now())
            self._sent, self._sure = outputs, True

    def _stop(self) -> None:
        self._wanted = self._safe
        self._pulses.halt(self._now())

    def _report(self) -> None:
        error, self._unreported = self._unreported, None
        if error:
            raise error

    @contextlib.contextmanager
    def _ending_pulses(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._stop()
            self._sure = False
            raise

    def _now(self) -> int:
        return int((self.clock.now() - self._origin) * 1000)


def windowed(device: Device, spec: DeviceSpec) -> Device:
    """Where time is virtual nothing happens between calls, so such a device is given the share, and not pulses."""
    wanted = any(it.window for it in spec.actuators.values()) and not device.clock.virtual
    return WindowedDevice(device, spec) if wanted else device


def switched(spec: DeviceSpec) -> DeviceSpec:
    """The rig as the driver behind a `WindowedDevice` sees it: an actuator with a window has two levels."""
    return replace(
        spec, actuators={name: _switch(name, it) if it.window else it for name, it in spec.actuators.items()}
    )


def _switch(name: str, actuator: ActuatorSpec) -> ActuatorSpec:
    if not actuator.off_and_on and len(actuator.levels) != 2:
        raise InputError(
            f"actuators.{name}.full_scale: give the outputs that mean always off and always on; "
            f"if {actuator.levels[-1]:g} is full power, that is full_scale = [0, {actuator.levels[-1]:g}]"
        )
    low, high = sorted(switch_ends(name, actuator))
    keys: dict[str, object] = {"listed": (low, high), "range": None, "window": None}
    if actuator.coil is not None and (actuator.scale, actuator.offset) == (1, 0):
        off, on = actuator.off_and_on or (low, high)
        keys |= {"scale": on - off, "offset": off}
    return actuator.model_copy(update=keys)
