"""The modbus driver, RTU and TCP. pymodbus makes and reads the frames; they travel on our own port."""

import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Any

from qloop.drivers.addresses import SignalAddress
from qloop.drivers.errors import DeviceError, Glitch, InputError, QloopError
from qloop.drivers.modbus.registers import BITS, decode, encode, places, width
from qloop.drivers.transport.instrument import Instrument, Raw
from qloop.drivers.transport.port import Port

try:
    from pymodbus import FramerType
    from pymodbus.client.base import ModbusBaseSyncClient
    from pymodbus.exceptions import ModbusException
    from pymodbus.transport import CommParams
except ImportError:
    raise InputError('the modbus driver needs pymodbus: pip install "qloop[modbus]"') from None

MOST_BYTES = 600  # in search of one reply; the longest frame has 260
NO_FUNCTION, NO_ADDRESS, BAD_VALUE, FAILED = 1, 2, 3, 4
REFUSALS = {
    NO_FUNCTION: "it has no such function",
    NO_ADDRESS: "it has no such address",
    BAD_VALUE: "the value is not allowed",
    FAILED: "it has failed",
    6: "it is busy",
    10: "the gateway has no path to it",
    11: "the gateway got no answer",
}

logging.getLogger("pymodbus").addHandler(logging.NullHandler())  # what it would print, we raise


class Refusal(Glitch):
    """An exception response."""

    def __init__(self, what: str, code: int) -> None:
        super().__init__(f"the unit refused to {what}: {REFUSALS.get(code, 'no reason given')} (exception {code})")
        self.code = code


class Client(ModbusBaseSyncClient):
    """pymodbus's own ports have no USB ids and no rfc2217://, and its serial read has no overall deadline."""

    port: Port

    def __init__(self, tcp: bool, timeout: float, gap: float) -> None:
        framer = FramerType.SOCKET if tcp else FramerType.RTU
        super().__init__(framer, 0, CommParams(timeout_connect=timeout), None, None, None)
        self._timeout, self._gap = timeout, gap
        self._deadline = self._heard = 0.0
        self._count = 0

    def connect(self) -> bool:
        return True

    def send(self, request: bytes, addr: object = None) -> int:
        time.sleep(max(0.0, self._heard + self._gap - time.monotonic()))
        self.port.discard()
        self.port.write(request)
        self._deadline, self._count = time.monotonic() + self._timeout, 0
        return len(request)

    def recv(self, size: int | None) -> bytes:
        data = self.port.read(self._deadline)
        self._heard, self._count = time.monotonic(), self._count + len(data)
        if not data or self._count > MOST_BYTES:
            raise TimeoutError
        return data


class ModbusDevice(Instrument):
    """Outputs are read back with every reading, which shows a reboot, a watchdog or another master."""

    cure = (
        "check device.unit_id, and for RTU device.baud, parity and stop_bits; "
        "Modbus TCP is tcp://HOST:502, while socket:// carries RTU frames"
    )

    def _open(self, name: str) -> Port:
        self._tcp = name.lower().startswith("tcp://")
        gap = 0.0 if self._tcp else max(0.00175, 3.5 * 11 / self.spec.options.baud)  # the silence between RTU frames
        self._client = Client(self._tcp, self.timeout, gap)
        self._checked: set[str] | None = None
        self._single_writes = True
        return self._dial(name)

    def _dial(self, name: str) -> Port:
        host = name[len("tcp://") :].rstrip("/")
        url = f"socket://{host}" + ("" if host.rpartition(":")[2].isdigit() else ":502") if self._tcp else name
        try:
            self._client.port = port = super()._open(url)
        except QloopError as error:
            raise type(error)(str(error).replace(url, name)) from None
        port.name = name
        return port

    def _probe(self, first: bool) -> None:
        options = self.spec.options
        if options.identity_register is not None:
            register = SignalAddress(holding_register=options.identity_register)
            if (found := self._fetch("device.identity_register", register)[0]) != options.identity_value:
                raise Glitch(f"its identity register holds {found}, not {options.identity_value}")
        for name, sensor in self.spec.sensors.items():
            try:
                self._fetch(f"sensors.{name}", sensor)
            except Refusal as refusal:
                if refusal.code in (NO_FUNCTION, NO_ADDRESS):
                    raise DeviceError(
                        f"{self.port.name}: {refusal}; check the table and the address, which counts from 0 "
                        "(a manual's 40001 is holding_register = 0, its 30001 input_register = 0)"
                    ) from None
                if refusal.code != FAILED:  # a failed sensor is the gate's business
                    raise
        self.identity = f"Modbus {'TCP' if self._tcp else 'RTU'} unit {options.unit_id}"

    def _settle(self, first: bool) -> None:
        if not self._tcp:  # whose replies are numbered
            super()._settle(first)

    def _prepare(self) -> None:
        """Find out, once, which outputs can be read back."""
        if self._checked is None:
            self._checked = set()
            for name, actuator in self.spec.actuators.items():
                if actuator.read_back:
                    with contextlib.suppress(Refusal):
                        self._fetch(f"actuators.{name}", actuator)
                        self._checked.add(name)

    def _write(self, raw: Raw) -> None:
        try:
            for name in self.spec.actuators:
                self._store(name, raw[name])
        except Refusal as refusal:
            if refusal.code not in (NO_FUNCTION, NO_ADDRESS, BAD_VALUE):
                raise
            self._blurt(self._raw_safe)
            raise DeviceError(f"{self.port.name}: {refusal}; check its address, type, scale and levels") from None

    def _blurt(self, raw: Raw) -> None:
        for name in self.spec.actuators:
            with contextlib.suppress(Glitch):
                self._store(name, raw[name])

    def _read(self, in_force: Raw) -> Raw:
        readings = {}
        for name, sensor in self.spec.sensors.items():
            try:
                readings[name] = decode(sensor, self._fetch(f"sensors.{name}", sensor))
            except Refusal:
                readings[name] = math.nan
        for name, actuator in self.spec.actuators.items():
            if name in (self._checked or ()):
                words = self._fetch(f"actuators.{name}", actuator)
                if words != encode(actuator, in_force[name]):
                    raise Glitch(
                        f"{name} was set to {in_force[name]:g} but reads back as {decode(actuator, words):g}; the unit "
                        f"rebooted or has another master (if that is normal, set actuators.{name}.read_back = false)"
                    )
        return readings

    def _fetch(self, key: str, signal: SignalAddress) -> list[int]:
        ((table, address),), count = places(signal), width(signal)
        what = f"read {key} ({table} {address})"
        reply = self._request(what, getattr(self._client, f"read_{table}s"), address, count=count)
        words = [int(bit) for bit in reply.bits[:1]] if table in BITS else list(reply.registers)
        if len(words) != count:
            raise Glitch(f"the reply to '{what}' has the wrong length")
        return words

    def _store(self, name: str, value: float) -> None:
        actuator = self.spec.actuators[name]
        ((table, address),), words = places(actuator), encode(actuator, value)
        what = f"write actuators.{name} ({table} {address})"
        if table == "coil":
            self._request(what, self._client.write_coil, address, bool(words[0]))
            return
        if len(words) == 1 and self._single_writes:
            try:
                self._request(what, self._client.write_register, address, words[0])
                return
            except Refusal as refusal:
                if refusal.code != NO_FUNCTION:
                    raise
                self._single_writes = False  # many units have function 16 and not 6
        self._request(what, self._client.write_registers, address, words)

    def _request(self, what: str, call: Callable[..., Any], *arguments: object, **options: int) -> Any:
        options["device_id"] = self.spec.options.unit_id
        try:
            try:
                reply = call(*arguments, **options)
            except DeviceError:
                if not self._tcp:
                    raise
                # Servers hang up on a connection that has been idle. Every request of ours may safely be repeated.
                self.port = self._dial(self.port.name)
                reply = call(*arguments, **options)
        except (ModbusException, TimeoutError):
            raise Glitch(f"no valid reply to '{what}' within {self.timeout:g} s") from None
        if reply.isError():
            raise Refusal(what, reply.exception_code)
        return reply
