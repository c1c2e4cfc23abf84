"""Opening a service's device, time and again."""

import contextlib
import math
import os

from qloop.controller.rig.schema import Rig
from qloop.controller.runtime.devices import Say, names_hardware, open_device, with_port
from qloop.controller.service.paced import Paced
from qloop.controller.service.relay import Relay
from qloop.controller.store.writer import RunWriter
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, InputError
from qloop.drivers.transport.port import is_pty


class Connection:
    """It never falls back to the simulator, and never takes another device for the one that the run was served on."""

    def __init__(self, rig: Rig, sim: bool, port: str | None, speed: float | None, say: Say) -> None:
        if sim and port:
            raise InputError("give either --sim or --port, not both")
        if speed is not None and not speed >= 1:
            raise InputError(f"the speed is {speed:g}; it must be 1 or more")
        rig = with_port(rig, port)
        # The service waits for a lost port, not the driver: meanwhile it can say so, and be stopped.
        options = rig.device.model_copy(update={"fallback": None, "reconnect_within": 0.0})
        self._rig, self._sim, self._speed, self._say = rig.model_copy(update={"device": options}), sim, speed, say
        self.hardware = names_hardware(rig) and not sim
        self.name = (options.port or options.driver) if self.hardware else "simulator"
        self.episodes = bool(rig.episode or rig.environment)
        if self.hardware and rig.episode and rig.episode.ask:
            raise InputError("episode.ask needs an operator, and a service has none; use episode.ready instead")
        self.speed = speed or 1.0  # seconds of the device's time in one of the clock's
        self.identity: str | None = None
        self.stranger: str | None = None  # what answered in its place
        self._pty: int | None = None

    def open(self, store: RunWriter, seed: int) -> Relay:
        self._require_same_pty()
        device = open_device(self._rig, sim=self._sim, seed=seed, say=self._say)
        with contextlib.ExitStack() as stack:
            stack.callback(device.close)
            self._recognise(device, store)
            if device.clock.virtual:  # a stepped board is asked for in order not to wait
                self.speed = self._speed or (math.inf if self.hardware else 1.0)
                relay: Relay = Paced(device, self.speed, self._rig.spec.safe, self.episodes)
            elif self._speed in (None, 1):
                relay = Relay(device, self._rig.spec.safe)
            else:
                raise InputError(f"{self.name} runs in real time; --speed is for --sim or a stepped board")
            stack.pop_all()
        return relay

    def accept_stranger(self) -> str | None:
        """Take the device that was refused as the run's own from now on."""
        stranger, self.stranger = self.stranger, None
        self.identity = stranger or self.identity
        return stranger

    def _recognise(self, device: Device, store: RunWriter) -> None:
        found = getattr(device, "identity", "")
        expected = self.identity or store.facts.get("identity") or found
        self.stranger = None if found == expected else found
        if found != expected:
            raise DeviceError(
                f"{self.name} has '{found}', but this run was served on '{expected}'; plug that one in or, "
                f"to go on with this one: qloop clear {store.path}"
            )
        self.identity = found
        if not device.simulated and store.facts["simulated"] is not True:
            store.put(identity=found)

    def _require_same_pty(self) -> None:
        """The number of a pty that has gone is given to the next terminal that anyone opens."""
        if is_pty(self.name):
            made = os.stat(self.name).st_ctime_ns if os.path.exists(self.name) else None
            if self._pty not in (None, made):
                raise DeviceError(f"{self.name} has gone, and a pty never comes back; use `qloop board --link PATH`")
            self._pty = made
