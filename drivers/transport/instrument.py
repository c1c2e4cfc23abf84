"""What the tclab, text and modbus drivers share: a device on a port, with no sequence numbers to rely on.

After any fault a reply may still be on its way, and would be taken for the next one. So the step is given up, the
safe outputs are sent at once, and nothing is believed until the device has answered and the line has been cleared.
"""

import contextlib
import time
from abc import abstractmethod
from collections.abc import Iterator, Mapping

from qloop.drivers.clock import RealClock
from qloop.drivers.device import Device
from qloop.drivers.errors import DeviceError, Glitch, InputError, QloopError
from qloop.drivers.spec import DeviceSpec
from qloop.drivers.transport.port import Port, is_pty
from qloop.drivers.transport.scaling import raw_output, reading_of

TIMEOUT = 1.0  # seconds for one reply
CONNECT_WITHIN = 5.0
RETURN_WITHIN = 3.0  # after a fault; a board that reboots is deaf for 2 s
TRIES = 3  # at the safe outputs

Raw = Mapping[str, float]  # in the device's own units


class Instrument(Device):
    """A subclass supplies the exchanges. Each raises `Glitch` for a reply that is missing or wrong."""

    identity = ""
    cure: str  # for a device that does not answer

    def __init__(self, spec: DeviceSpec) -> None:
        self.spec, self.clock = spec, RealClock()
        self.timeout = spec.options.timeout or TIMEOUT
        self._safe = spec.safe
        self._in_force = self._raw_safe = self._raw(self._safe)
        self._in_step = True
        self._unreported: Glitch | None = None
        self._failure: DeviceError | None = None
        if spec.options.port is None:
            raise InputError(f"the {spec.options.driver} driver needs a port; give --port, or set device.port")
        self._patience = spec.options.connect_within or CONNECT_WITHIN
        self._connect(spec.options.port, self._patience)

    def reset(self) -> None:
        self._make_safe()
        self._unreported = None

    def act(self, outputs: Mapping[str, float]) -> None:
        if outputs == self._safe:
            self._make_safe()
        else:
            with self._exchange():
                self._apply(self._raw(outputs))

    def observe(self) -> Mapping[str, float]:
        if self._unreported and not self._failure:
            glitch, self._unreported = self._unreported, None
            raise glitch
        with self._exchange():
            raw = self._read(self._in_force)
        return {name: reading_of(sensor, raw[name]) for name, sensor in self.spec.sensors.items()}

    def close(self) -> None:
        with contextlib.suppress(QloopError):
            self._make_safe()
            self._finish()
        self._failure = self._failure or DeviceError(f"{self.port.name} is closed")
        self.port.close()

    @abstractmethod
    def _probe(self, first: bool) -> None:
        """One exchange that shows the right device is there, and that drives nothing."""

    @abstractmethod
    def _write(self, raw: Raw) -> None:
        """Apply the outputs, with whatever confirmation the device gives."""

    @abstractmethod
    def _blurt(self, raw: Raw) -> None:
        """Send every output, whether or not the device answers."""

    @abstractmethod
    def _read(self, in_force: Raw) -> Raw:
        """Read the sensors, and check if possible that the outputs are still as they were set."""

    def _prepare(self) -> None:
        """Set the device up. It has just been met, perhaps after a reboot."""

    def _finish(self) -> None:
        """The last words before the port is closed."""

    def _open(self, name: str) -> Port:
        options = self.spec.options
        parity = options.parity[0].upper()
        return Port(
            name, options.baud, lock="strict", parity=parity, bytesize=options.data_bits, stopbits=options.stop_bits
        )

    def _connect(self, name: str, within: float) -> None:
        """Nothing is driven until the device has shown that it is the right one."""
        self.port = self._open(name)
        try:
            self._meet(within, first=True)
            try:
                self._prepare()
                self._apply(self._raw_safe)
            except Glitch:
                self._recover()
        except BaseException as error:
            self.port.close()
            if isinstance(error, Glitch):
                raise DeviceError(f"{name}: {error}; {self.cure}") from None
            raise

    def _recover(self) -> None:
        self._blurt(self._raw_safe)
        self._meet(min(RETURN_WITHIN, self._patience), first=False)
        self._prepare()
        self._apply(self._raw_safe)

    def _rejoin(self) -> bool:
        """Wait for a lost port to come back, perhaps as another path behind the same name."""
        name, pause = self.port.name, 0.05
        # A pty never comes back: whatever takes its number next belongs to someone else.
        deadline = time.monotonic() + (0 if is_pty(name) else self.spec.options.reconnect_within)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(pause, left))
            pause = min(2 * pause, 1.0)
            with contextlib.suppress(DeviceError):
                self._connect(name, min(RETURN_WITHIN, self._patience))
                return True
        return False

    def _meet(self, within: float, first: bool) -> None:
        """Repeat the probe until it is answered, and then let the answers to earlier requests go by."""
        deadline, clean = time.monotonic() + within, first
        while True:
            try:
                self._probe(first)
                break
            except Glitch as glitch:
                clean = False
                if time.monotonic() >= deadline:
                    raise DeviceError(f"{self.port.name}: {glitch}; {self.cure}") from None
        if not clean:
            self._settle(first)

    def _settle(self, first: bool) -> None:
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            self.port.read(deadline)

    def _make_safe(self) -> None:
        """Callers take this as done unless the link has failed, so a fault on the way is reported later."""
        for _ in range(TRIES):
            try:
                with self._exchange():
                    return self._apply(self._raw_safe)
            except Glitch as glitch:
                self._unreported = glitch
        raise self._fail(DeviceError(f"{self.port.name} did not confirm the safe outputs: {self._unreported}"))

    def _apply(self, raw: Raw) -> None:
        self._write(raw)
        self._in_force = raw

    @contextlib.contextmanager
    def _exchange(self) -> Iterator[None]:
        """Whatever cuts an exchange short, Ctrl-C included, leaves the line out of step."""
        if self._failure:
            raise self._failure
        in_step, self._in_step = self._in_step, False
        try:
            if not in_step:
                self._recover()
            yield
        except Glitch:
            raise
        except DeviceError as error:
            if self.port.is_open or not self._rejoin():
                raise self._fail(error) from None
            self._in_step = True
            raise Glitch(f"{self.port.name} was lost and has come back") from None
        self._in_step = True

    def _fail(self, error: DeviceError) -> DeviceError:
        self._failure = error
        self.port.close()
        return error

    def _raw(self, outputs: Mapping[str, float]) -> Raw:
        return {name: raw_output(actuator, outputs[name]) for name, actuator in self.spec.actuators.items()}
