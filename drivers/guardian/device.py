"""The controller's side of a guardian (see `process.py`): a device whose every call is passed on to it."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from qloop.drivers.clock import Clock, RealClock
from qloop.drivers.device import TASK, Device
from qloop.drivers.errors import DeviceError, Glitch, InputError, QloopError
from qloop.drivers.guardian.channel import Channel
from qloop.drivers.plugins import is_reference
from qloop.drivers.spec import DeviceSpec

CALL_WITHIN = 5.0  # seconds, by default, for a call of a user's driver
SLACK = 5.0  # on top of what the guardian allows its driver, before the guardian itself is given up
FOR_EVER = 86400.0
STILL_ON = "the safe outputs could not be commanded, so the device MAY STILL BE ON: switch it off by hand"


def allowance(spec: DeviceSpec, method: str) -> float:
    """The seconds after which a call is taken to be stuck."""
    options = spec.options
    if is_reference(options.driver):
        if method == "reset":  # which may be homing an axis, or waiting for a tank to drain
            return FOR_EVER
        if method == "connect":
            return options.connect_within or 60.0
        return options.timeout or max(CALL_WITHIN, spec.period / 2)
    # The built-in drivers keep deadlines of their own, which this is well clear of.
    exchanges = 10 + 5 * (len(spec.sensors) + len(spec.actuators))
    return 10 + (options.connect_within or 0) + options.reconnect_within + exchanges * (options.timeout or 1.0)


class GuardedDevice(Device):
    """Any failure ends the guardian, which first makes the outputs safe. If it dies, another is started to do that."""

    takes_shares = True

    def __init__(self, spec: DeviceSpec) -> None:
        self._spec, self._safe = spec, spec.safe
        self._live = self._ended = False
        self._failure: QloopError = DeviceError("the device is closed")
        try:
            pickle.dumps(spec)
        except Exception as error:
            raise InputError(f"device.params cannot be sent to the guardian ({error}); keep to plain values") from None
        self.process = _spawn()
        assert self.process.stdin and self.process.stdout
        self._channel = Channel(self.process.stdout, self.process.stdin)
        self.identity, self.simulated, self.virtual, own_clock = self._exchange((spec,), "connect")
        self.clock: Clock = RemoteClock(self) if own_clock else RealClock()

    def reset(self) -> None:
        self._live = self._live or not self._ended
        self.call("reset")
        self._live = False

    def act(self, outputs: Mapping[str, float]) -> None:
        if outputs != self._safe:
            self._live = self._live or not self._ended
        elif self._ended and not self._live:
            return
        self._live = self.call("act", dict(outputs))

    def observe(self) -> Mapping[str, float]:
        readings, task = self.call("observe")
        vars(self).update(zip(TASK, task, strict=True))
        return dict(readings)

    def keep_alive(self) -> None:
        self.call("keep_alive")

    def halt(self) -> None:
        if self._live:
            self._live = self.call("halt")

    def close(self) -> None:
        if not self._ended:
            self._end()
            if self._live and self.process.returncode:  # a guardian that ends in good order has said so itself
                with contextlib.suppress(OSError, ValueError):
                    print(f"qloop: {STILL_ON}", file=sys.stderr)

    def call(self, method: str, *arguments: object) -> Any:
        if self._ended:
            raise self._failure
        return self._exchange((method, *arguments), method)

    def _exchange(self, request: tuple[object, ...], method: str) -> Any:
        try:
            self._channel.send(*request)
            reply = self._receive(allowance(self._spec, method) + SLACK)
        except BaseException:  # Ctrl-C; the reply would be taken for that of the next request
            self._end()
            raise
        match reply:
            case ("ok", result):
                return result
            case ("glitch", cause):
                raise Glitch(cause)
            case ("failed", kind, cause):
                pass
            case _:
                kind, cause = DeviceError, "the guardian process has died or stopped answering"
                self.process.kill()
        self._end()
        self._failure = kind(f"{cause}. Warning: {STILL_ON}" if self._live else cause)
        raise self._failure

    def _receive(self, within: float) -> tuple[Any, ...]:
        """The next reply, or () if none comes. What the driver printed is passed on."""
        # Counting short waits, not reading the clock, leaves out any time that this process spends frozen.
        for _ in range(int(within / 0.25)):
            try:
                if reply := self._channel.receive(0.25):
                    if reply[-1]:
                        with contextlib.suppress(OSError, ValueError):
                            print(reply[-1], end="")
                    return tuple(reply[:-1])
            except EOFError:
                break
        return ()

    def _end(self) -> None:
        """Hang up, which the guardian takes as it would our death, and see that the outputs end up safe."""
        self._ended = True
        self._channel.hang_up()
        patience = allowance(self._spec, "close") * 3 + SLACK
        while (reply := self._receive(patience)) and reply[0] != "ended":
            pass
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(SLACK if reply else 0)
        self.process.kill()
        self.process.wait()
        if reply:
            self._live = not reply[1]
        elif self._live:
            with contextlib.suppress(QloopError), GuardedDevice(self._spec):
                self._live = False


class RemoteClock:
    """The clock of a driver that brings its own."""

    virtual = False

    def __init__(self, device: GuardedDevice) -> None:
        self._device = device

    def now(self) -> float:
        return float(self._device.call("now"))

    def sleep_until(self, deadline: float) -> None:
        self._device.call("sleep_until", deadline)


def _spawn() -> subprocess.Popen[bytes]:
    """In a session of its own, which Ctrl-C, Ctrl-Z, a hang-up and a signal to our process group do not reach."""
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "qloop.drivers.guardian.process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},  # it imports as we do
            start_new_session=True,
            creationflags=flags,
        )
    except OSError as error:
        raise DeviceError(f"cannot start the guardian process: {error}; nothing was driven") from None
