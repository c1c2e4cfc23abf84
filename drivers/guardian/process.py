"""The guardian: a process that holds a device for its controller, and makes it safe when the controller cannot.

The driver runs here, and not in the controller. So a controller that dies or freezes holds no port, lock or
connection, leaves no half-written command, and cannot wake to overwrite the safe outputs unawares.

A request is (method, *arguments). The replies are ("ok", result, printed), ("glitch", cause, printed) and
("failed", kind of error, cause, printed), after which the guardian winds up. Its last is ("ended", safe, printed).
The result of act and halt is whether an output is still on.
"""

import contextlib
import io
import math
import os
import signal
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from qloop.drivers.clock import RealClock
from qloop.drivers.device import NAP, SILENCE, TASK, Device
from qloop.drivers.errors import DeviceError, Glitch, InputError, QloopError, SafetyTrip
from qloop.drivers.guardian.channel import Channel
from qloop.drivers.guardian.device import STILL_ON, allowance
from qloop.drivers.registry import open_driver
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.transport.port import is_pty
from qloop.drivers.window.device import WindowedDevice

GRACE = 0.5  # for a call that is under way when the controller goes
LAST_RESORT = 1.0  # after an interrupt that had no effect
LINGER = 2.0  # after SIGTERM, so that a controller that got it too can finish cleanly
RESCUE = 2.5  # spent reconnecting, if the link failed with an output on
TURN = 3.0  # spent waiting for an earlier guardian of the same device to finish


class Stuck(BaseException):
    """Interrupts a driver's call. It is no `Exception`, so that the driver does not swallow it."""


class Guardian:
    def __init__(self, channel: Channel, spec: DeviceSpec) -> None:
        self._channel, self._spec, self._clock = channel, spec, RealClock()
        self._device: Device | None = None
        self._live = False  # whether an output may be other than safe
        self._lapse: str | None = None  # why the outputs were made safe, until the controller has been told
        self._leaving = self._due = math.inf  # when a signal told us to stop; when the present call must be over
        self._serving = True
        self._printed = sys.stdout = sys.stderr = io.StringIO()  # so that no print can block or fail

    def run(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        for name in ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._leave)
        threading.Thread(target=self._watch, daemon=True).start()
        heeded = False
        with contextlib.ExitStack() as claim:
            try:
                claim.enter_context(_claim(self._spec))
                self._device = device = self._timed("connect", open_driver, self._spec)
                if device.simulated:
                    claim.close()
                own_clock = not isinstance(device.clock, RealClock)
                self._reply("ok", (getattr(device, "identity", ""), device.simulated, device.clock.virtual, own_clock))
                self._serve(device)
            except QloopError as error:
                kind = next((it for it in (InputError, SafetyTrip) if isinstance(error, it)), DeviceError)
                self._reply("failed", kind, str(error))
                heeded = not self._channel.ended
            finally:
                self._wind_up()
        self._reply("ended", not self._live)
        self._due = time.monotonic() + LAST_RESORT  # in case a thread of the driver's would keep us alive
        if self._live and not heeded:
            with contextlib.suppress(OSError):
                os.write(2, f"qloop: {STILL_ON}\n".encode())

    def _serve(self, device: Device) -> None:
        heard = self._clock.now()
        while time.monotonic() < self._leaving + LINGER:
            try:
                request = self._channel.receive(min(NAP, self._tend(device)))
            except EOFError:
                return
            if self._live and self._leaving < math.inf:
                self._take_over(device, "the guardian was told to stop")
            elif self._live and self._clock.now() - heard > SILENCE:
                self._take_over(device, f"the controller was silent for over {SILENCE:g} s")
            if request:
                try:
                    self._reply("ok", self._obey(device, *request))
                except Glitch as glitch:
                    self._reply("glitch", str(glitch))
                heard = self._clock.now()
        raise DeviceError("the guardian was told to stop by a signal")

    def _tend(self, device: Device) -> float:
        """Time the pulses of a `window`. Returns the seconds until the next edge."""
        if not (self._live and isinstance(device, WindowedDevice)):
            return math.inf
        wait: float = self._timed("act", device.tend)
        self._live = device.live
        return wait

    def _obey(self, device: Device, method: str, *arguments: Any) -> Any:
        if method in ("now", "sleep_until"):
            return self._timed(method, getattr(device.clock, method), *arguments)
        if method == "act" and arguments[0] == self._spec.safe:
            self._timed(method, device.act, self._spec.safe)
            self._live = isinstance(device, WindowedDevice) and device.live  # a pulse may last out its min_on
            return self._live
        if method == "halt":
            self._make_safe(device)
            return False
        if method == "reset":
            self._lapse, self._live = None, True
        elif self._lapse:
            cause, self._lapse = self._lapse, None
            raise Glitch(cause)
        elif method == "act":
            if self._leaving < math.inf:
                raise Glitch("the guardian was told to stop")
            self._live = True
        result = self._timed(method, getattr(device, method), *arguments)
        if method == "reset":
            self._live = False
        return (dict(result), [getattr(device, key) for key in TASK]) if method == "observe" else self._live

    def _take_over(self, device: Device, cause: str) -> None:
        self._lapse = f"{cause}, so the outputs were made safe"
        with contextlib.suppress(Glitch):  # the next nap brings another try
            self._make_safe(device)

    def _make_safe(self, device: Device) -> None:
        self._timed("act", self._switch_off, device)
        self._live = False

    def _switch_off(self, device: Device) -> None:
        device.halt()  # first, or a pulse that is held for min_on would be commanded once more
        device.act(self._spec.safe)

    def _wind_up(self) -> None:
        self._serving = False
        if device := self._device:
            if self._live:
                with contextlib.suppress(QloopError):
                    self._make_safe(device)
            self._close(device)
        options = self._spec.options.model_copy(update={"connect_within": RESCUE})
        deadline = time.monotonic() + (0 if is_pty(options.port or "") else RESCUE)  # a pty never comes back
        while self._live and time.monotonic() < deadline:
            try:  # a new connection starts with safe outputs
                self._device = device = self._timed("connect", open_driver, replace(self._spec, options=options))
            except QloopError:
                time.sleep(2 * NAP)
            else:
                self._live = False
                self._close(device)

    def _close(self, device: Device) -> None:
        with contextlib.suppress(QloopError):
            self._timed("close", device.close)
        self._device = None

    def _timed(self, method: str, call: Callable[..., Any], *arguments: Any) -> Any:
        started = time.monotonic()
        try:
            try:
                self._due = started + allowance(self._spec, method)
                return call(*arguments)
            finally:
                self._due = math.inf
        except Stuck:
            self._due = math.inf
            raise DeviceError(
                f"the driver was still in {method}() after {time.monotonic() - started:.1f} s; "
                "check the device, or raise device.timeout if it needs longer"
            ) from None

    def _reply(self, *message: object) -> None:
        printed = self._printed.getvalue()
        self._printed.seek(0)
        self._printed.truncate()
        self._channel.send(*message, printed)

    def _leave(self, number: int, frame: object) -> None:
        self._leaving = min(self._leaving, time.monotonic())

    def _interrupt(self, number: int, frame: object) -> None:
        if time.monotonic() >= self._due:
            raise Stuck

    def _watch(self) -> None:
        """Cuts short a call that is overdue, or that nobody waits for any longer."""
        interrupted = hurried = math.inf
        while True:
            time.sleep(NAP)
            now = time.monotonic()
            unwanted = self._serving and (self._channel.ended or self._leaving < math.inf)
            if unwanted and self._due not in (math.inf, hurried):
                self._due = hurried = min(self._due, now + GRACE)
            if now < (due := self._due):
                continue
            if due != interrupted:
                interrupted, since = due, now
                if sys.platform == "win32":
                    signal.raise_signal(signal.SIGINT)
                else:
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            elif now > since + LAST_RESORT:
                self._abandon()

    def _abandon(self) -> None:
        """The main thread cannot be had back. Try the safe outputs from another, and go."""
        if self._device and self._live:
            attempt = threading.Thread(target=self._switch_off, args=(self._device,), daemon=True)
            attempt.start()
            attempt.join(LAST_RESORT)
        os._exit(DeviceError.exit_status)


@contextlib.contextmanager
def _claim(spec: DeviceSpec) -> Iterator[None]:
    """One guardian at a time for a device, be it on a network or behind a user's driver, where no port is locked."""
    from filelock import FileLock, Timeout

    options = spec.options
    name = options.port or options.driver
    which = (os.path.realpath(name) if os.path.exists(name) else name, options.unit_id, os.path.expanduser("~"))
    details = () if options.port else (str(spec.folder), options.params)
    try:
        lock = FileLock(Path(tempfile.gettempdir(), f"qloop-{zlib.crc32(ascii((which, details)).encode()):08x}.lock"))
        held: Any = lock.acquire(TURN)
    except Timeout:
        raise DeviceError(f"{name} is busy: another qloop has it in use; stop that one first") from None
    except OSError:  # nowhere to write; a serial port still has its own lock
        held = contextlib.nullcontext()
    with held:
        yield


def main() -> None:
    # The pipes move to descriptors of their own, out of the way of whatever a driver prints or starts.
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    with open(os.devnull, "r+b") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(2 if sys.stderr else nothing.fileno(), 1)
    with contextlib.suppress(EOFError):
        (spec,) = channel.receive(None)
        Guardian(channel, spec).run()


if __name__ == "__main__":
    main()
