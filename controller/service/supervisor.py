"""Keeping a loop going for as long as the device exists: through faults, pauses and trips."""

import contextlib
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from qloop.controller.runtime.loop import Loop
from qloop.controller.runtime.session import Session
from qloop.controller.service.agent import ModeAgent
from qloop.controller.service.connection import Connection
from qloop.controller.service.relay import Relay
from qloop.controller.service.settings import Settings
from qloop.controller.service.vitals import Vitals
from qloop.drivers.errors import DeviceError, InputError, SafetyTrip

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 3.0  # seconds between tries at the device
CONFIRM_WITHIN = 3.0
NAP = 0.1


class Supervisor:
    """One thread calls `run`. Any other may read the attributes and call the other methods.

    The service is always in one of three states: without a device, driving it, or (paused or tripped) only
    watching it. Each spell of driving or watching has a new `Loop`.
    """

    def __init__(self, session: Session, connection: Connection) -> None:
        self.session, self.connection, self.store, self.rig = session, connection, session.store, session.rig
        self.settings = Settings.resume(self.rig, self.store.facts.get("service", {}))
        self.store.put(service=self.settings.to_store(self.rig))
        self.vitals = Vitals()
        self.loop: Loop | None = None
        self.device: Relay | None = None
        self.connected = self.driving = self.closing = False
        self.fault: str | None = None  # why there is no device
        self.connections = 0
        self._steps = self.store.facts["totals"]["steps"]
        self._learnable = True  # whether this spell's rows make transitions
        self.agent = ModeAgent(session, self._ticked)
        self._lock = threading.Lock()  # never held across a wait
        self._asked = self._obeyed = 0  # changes

    @property
    def trip(self) -> str | None:
        trip: str | None = self.store.facts["trip"]
        return trip

    @property
    def pending(self) -> bool:
        """Whether the loop has yet to take up a change."""
        return self._obeyed < self._asked

    @property
    def setpoints(self) -> dict[str, float]:
        """As they stand."""
        scheduled = {name: it.value for name, it in self.session.schedules.followers.items()}
        return {name: {**self.settings.setpoints, **scheduled}[name] for name in self.rig.setpoints}

    @property
    def steps(self) -> int:
        """Transitions in the run, written or not."""
        with self._lock:
            return int(self._steps) + self._recorded()

    def run(self) -> None:
        """Until `stop`. Only a mistake that shows at the very first try at the device is raised."""
        pause, first = FIRST_PAUSE, True
        while not self.closing:
            self.vitals.beat()
            steps = self.steps
            try:
                with self.connection.open(self.store, self.session.seed + self.connections) as self.device:
                    while not self.closing:
                        self._spell(self.device)
            except SafetyTrip as trip:
                self.session.latch(str(trip))
            except (DeviceError, InputError) as error:
                if first and not self.connected and isinstance(error, InputError):
                    raise
                recorded = self.connected and self.driving and isinstance(error, DeviceError)  # by the session
                if str(error) != self.fault and not recorded:
                    self.store.event("link", str(error))
                self._lose(str(error))
            finally:
                self.connected = first = False
            pause = FIRST_PAUSE if self.steps > steps else min(2 * pause, LONGEST_PAUSE)
            self._rest(pause)

    def stop(self) -> None:
        """End `run`. A signal handler may call this."""
        self.closing = True
        if loop := self.loop:
            loop.stop()

    def change(
        self,
        mode: str | None = None,
        setpoints: Mapping[str, float] | None = None,
        outputs: Mapping[str, float] | None = None,
    ) -> None:
        """Returns once the loop has taken the change up and the run has it. Nothing changes if any part is wrong."""
        with self._lock:
            if outputs and self.trip:
                raise InputError("the service has tripped; clear it before setting outputs")
            if outputs and self.fault:
                raise InputError(f"there is no device to take the outputs ({self.fault}); set them once it is back")
            before = self.settings
            self.settings = after = before.changed(self.rig, mode, setpoints or {}, outputs or {})
            self.store.put(service=after.to_store(self.rig))
            for name in (setpoints or {}).keys() & self.session.schedules.followers:
                self.session.schedules.pause(name, after.setpoints[name])
        if after.mode != before.mode:
            self.store.event("mode", after.mode)
        for kind, values in (("setpoint", setpoints), ("manual", outputs)):
            if values:
                self.store.event(kind, ", ".join(f"{name} = {value:g}" for name, value in values.items()))
        self._enforce()

    def schedule(self, action: str, name: str, **keys: Any) -> None:
        """Replace a setpoint's schedule, or do one of SCHEDULE_ACTIONS to it. Returns once the run has the change."""
        getattr(self.session.schedules, action)(name, **keys)
        self.store.flush()

    def clear(self) -> str | None:
        """Unlatch the trip, or else accept a device that was refused. Returns what was cleared, if anything."""
        with self._lock:
            if cleared := self.trip:
                self.settings = replace(self.settings, outputs=self.rig.spec.safe)
                self.store.put(trip=None)
            elif stranger := self.connection.accept_stranger():
                cleared = f"the device is now '{stranger}'"
        if cleared:
            self.store.event("cleared", cleared)
            self._enforce()
        return cleared

    def _lose(self, cause: str) -> None:
        """Whoever plugs the device in again does not expect it to come on."""
        with self._lock:
            self.connected, self.fault, outputs = False, cause, self.settings.outputs
            self.settings = replace(self.settings, outputs=self.rig.spec.safe)
        if outputs != self.settings.outputs:
            self.store.event("manual", "the outputs go back to safe, since the link was lost")

    def _enforce(self) -> None:
        with self._lock:
            self._asked = asked = self._asked + 1
            if self.loop:
                self.loop.post(self._obey)
        self.store.flush()
        deadline = time.monotonic() + CONFIRM_WITHIN
        while self.connected and self._obeyed < asked:
            if time.monotonic() > deadline:
                raise DeviceError("the change is saved, but the loop is busy or stalled and has not taken it up yet")
            time.sleep(0.005)

    def _obey(self) -> None:
        """Bring the loop into line with the settings, on its own thread."""
        asked, settings, trip, loop = self._asked, self.settings, self.trip, self.loop
        assert loop
        self.vitals.beat()
        if self.closing or self._duty() != (self.driving, self._learnable):
            loop.stop()
            return
        if not self.driving:  # a stop is not confirmed unless the device has taken it
            loop.device.act(self.rig.spec.safe)
            loop.device.halt()
        loop.gate.manual = settings.mode == "manual"
        schedules = self.session.schedules
        schedules.idle = not self.driving
        loop.setpoints.fix({name: it for name, it in settings.setpoints.items() if name not in schedules.followers})
        self.agent.switch("tripped" if trip else settings.mode, settings.outputs)
        self._obeyed = asked

    def _duty(self) -> tuple[bool, bool]:
        """Whether to drive, and whether rows are to make transitions.

        Readings are not to be learned from after a trip, and no episode goes on through a pause.
        """
        driving = not self.trip and self.settings.mode != "paused"
        return driving, driving or not (self.trip or self.connection.episodes)

    def _spell(self, device: Relay) -> None:
        self.driving, self._learnable = self._duty()
        loop = self.session.attach(device)
        with self._lock:
            self.loop = loop
        try:
            if not self.connected:
                self.connected, self.fault, self.connections = True, None, self.connections + 1
                self.store.event("connected", ": ".join(filter(None, (self.connection.name, self.connection.identity))))
            self._obey()
            if not self.driving:
                self._watch(loop)
            elif not loop.stopping:
                with contextlib.suppress(SafetyTrip):  # which the session has latched
                    self.session.control(loop, agent=self.agent)
        except InputError as error:  # the cost is not a number here, say; trying again would only pulse the outputs
            self.session.latch(str(error))
            self._rest(LONGEST_PAUSE)
        finally:
            with self._lock:
                self._steps, self.loop = self._steps + self._recorded(), None

    def _watch(self, loop: Loop) -> None:
        """Take readings with the outputs safe. Nothing is reset, and the gate has nothing left to trip for."""
        try:
            while step := loop.sense():
                if not self._learnable:
                    step.cost, step.linked, step.terminal, step.truncated = 0.0, False, False, False
                loop.drive(loop.gate.outputs, last=True)
                self._ticked()
                if loop.device.clock.virtual:
                    time.sleep(NAP)
        finally:
            loop.release()

    def _ticked(self) -> None:
        assert self.loop
        self.vitals.tick(self.loop.ticker.lateness)

    def _rest(self, seconds: float) -> None:
        asked, deadline = self._asked, time.monotonic() + seconds
        while not self.closing and asked == self._asked and (left := deadline - time.monotonic()) > 0:
            self.vitals.beat()
            time.sleep(min(left, NAP))

    def _recorded(self) -> int:
        return self.loop.steps if self.loop and self._learnable else 0
