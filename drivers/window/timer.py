"""Timing the pulses of a `WindowedDevice` where there is no guardian."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator, Mapping

from qloop.drivers.device import NAP, SILENCE, TASK, Device
from qloop.drivers.errors import Glitch
from qloop.drivers.window.device import WindowedDevice


class TimedDevice(Device):
    """A thread switches the device between the controller's calls, and switches it off if those stop."""

    takes_shares = True

    def __init__(self, device: WindowedDevice) -> None:
        self._device, self._turn = device, threading.Condition()
        self.clock, self.simulated, self.identity = device.clock, device.simulated, device.identity
        self._heard, self._closed = time.monotonic(), False
        threading.Thread(target=self._run, name="qloop-window", daemon=True).start()
        self._close_device = weakref.finalize(self, self._shut)  # at exit too, which would stop the thread in a pulse

    def reset(self) -> None:
        with self._called():
            self._device.reset()

    def act(self, outputs: Mapping[str, float]) -> None:
        with self._called():
            self._device.act(outputs)

    def observe(self) -> Mapping[str, float]:
        with self._called():
            readings = self._device.observe()
            vars(self).update({key: getattr(self._device, key) for key in TASK})
            return readings

    def keep_alive(self) -> None:
        with self._called():
            self._device.keep_alive()

    def halt(self) -> None:
        with self._called():
            self._device.halt()

    def close(self) -> None:
        self._close_device()

    def _shut(self) -> None:
        with self._called():
            self._closed = True
            self._device.close()

    @contextlib.contextmanager
    def _called(self) -> Iterator[None]:
        with self._turn:
            try:
                yield
            finally:
                self._heard = time.monotonic()
                self._turn.notify()

    def _run(self) -> None:
        with self._turn:
            while not self._closed:
                if self._device.live and time.monotonic() - self._heard > SILENCE:
                    cause = f"the controller was silent for over {SILENCE:g} s, so the outputs were made safe"
                    self._device.abort(Glitch(cause))
                self._turn.wait(min(self._device.tend(), NAP) if self._device.live else None)


def timed(device: Device) -> Device:
    return TimedDevice(device) if isinstance(device, WindowedDevice) else device
