"""The modbus driver, RTU and TCP."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from qloop.drivers.errors import DeviceError, Glitch, QloopError
from qloop.drivers.modbus.client import Client, ModbusException
from qloop.drivers.modbus.keys import ModbusSignal
from qloop.drivers.modbus.registers import BITS, decode, encode, places, unit_of, width
from qloop.drivers.transport.instrument import Instrument, Raw
from qloop.drivers.transport.port import Port

NO_FUNCTION, NO_ADDRESS, BAD_VALUE, FAILED, BUSY = 1, 2, 3, 4, 6
BUSY_PAUSE = 0.02  # seconds before asking a busy unit again; a write to an EEPROM takes about 10 ms
REFUSALS = {
    NO_FUNCTION: "it has no such function",
    NO_ADDRESS: "it has no such address",
    BAD_VALUE: "the value is not allowed",
    FAILED: "it has failed",
    BUSY: "it is busy",
    10: "the gateway has no path to it",
    11: "the gateway got no answer",
}


class Refusal(Glitch):
    """An exception response."""

    def __init__(self, what: str, code: int) -> None:
        super().__init__(f"the unit refused to {what}: {REFUSALS.get(code, 'no reason given')} (exception {code})")
        self.code = code


class ModbusDevice(Instrument):
    """Outputs are read back with every reading, which shows a reboot, a watchdog or another master.

    An output that the unit is seen to hold already is not written, since it may be kept in EEPROM, which wears out.
    """

    cure = (
        "check unit_id, and for RTU device.baud, parity and stop_bits; "
        "Modbus TCP is tcp://HOST:502, while socket:// carries RTU frames"
    )

    def _open(self, name: str) -> Port:
        self._tcp = name.lower().startswith("tcp://")
        gap = 0.0 if self._tcp else max(0.00175, 3.5 * 11 / self.spec.options.baud)  # the silence between RTU frames
        self._client = Client(self._tcp, self.timeout, gap)
        self._checked: set[str] = set()  # the outputs that can be read back
        self._written: dict[str, list[int]] = {}
        self._multiple: set[int] = set()  # the units that have function 16 and not 6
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
            register = ModbusSignal(holding_register=options.identity_register)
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
        units = sorted({unit_of(it, options) for it in (*self.spec.sensors.values(), *self.spec.actuators.values())})
        kind = "TCP" if self._tcp else "RTU"
        self.identity = f"Modbus {kind} unit{'s' * (len(units) > 1)} {', '.join(map(str, units))}"

    def _settle(self, first: bool) -> None:
        if not self._tcp:  # whose replies are numbered
            super()._settle(first)

    def _prepare(self) -> None:
        """Find out which outputs can be read back."""
        self._written.clear()
        for name, actuator in self.spec.actuators.items():
            if actuator.read_back and name not in self._checked:
                try:
                    self._fetch(f"actuators.{name}", actuator)
                    self._checked.add(name)
                except Refusal as refusal:
                    if refusal.code > FAILED:  # which says nothing of the register
                        raise

    def _write(self, raw: Raw) -> None:
        try:
            for name, actuator in self.spec.actuators.items():
                words = encode(actuator, raw[name])
                unchanged = name in self._checked and self._written.get(name) == words
                if not (unchanged and self._fetch(f"actuators.{name}", actuator) == words):
                    self._store(name, raw[name])
                    self._written[name] = words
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
            if name in self._checked:
                words = self._fetch(f"actuators.{name}", actuator)
                if words != encode(actuator, in_force[name]):
                    raise Glitch(
                        f"{name} was set to {in_force[name]:g} but reads back as {decode(actuator, words):g}; the unit "
                        f"rebooted or has another master (if that is normal, set actuators.{name}.read_back = false)"
                    )
        return readings

    def _fetch(self, key: str, signal: ModbusSignal) -> list[int]:
        ((table, address),), count = places(signal), width(signal)
        unit = unit_of(signal, self.spec.options)
        what = f"read {key} (unit {unit}, {table} {address})"
        reply = self._request(what, unit, getattr(self._client, f"read_{table}s"), address, count=count)
        words = [int(bit) for bit in reply.bits[:1]] if table in BITS else list(reply.registers)
        if len(words) != count:
            raise Glitch(f"the reply to '{what}' has the wrong length")
        return words

    def _store(self, name: str, value: float) -> None:
        actuator = self.spec.actuators[name]
        ((table, address),), words = places(actuator), encode(actuator, value)
        unit = unit_of(actuator, self.spec.options)
        what = f"write actuators.{name} (unit {unit}, {table} {address})"
        if table == "coil":
            self._request(what, unit, self._client.write_coil, address, bool(words[0]))
            return
        if len(words) == 1 and unit not in self._multiple:
            try:
                self._request(what, unit, self._client.write_register, address, words[0])
                return
            except Refusal as refusal:
                if refusal.code != NO_FUNCTION:
                    raise
                self._multiple.add(unit)
        self._request(what, unit, self._client.write_registers, address, words)

    def _request(self, what: str, unit: int, call: Callable[..., Any], *arguments: object, **options: int) -> Any:
        """A unit that is busy is asked again, for as long as a reply may take."""
        deadline = time.monotonic() + self.timeout
        while (reply := self._transact(what, partial(call, *arguments, device_id=unit, **options))).isError():
            if reply.exception_code != BUSY or time.monotonic() > deadline:
                raise Refusal(what, reply.exception_code)
            time.sleep(BUSY_PAUSE)
        return reply

    def _transact(self, what: str, call: Callable[[], Any]) -> Any:
        try:
            try:
                return call()
            except DeviceError:
                if not self._tcp:
                    raise
                # Servers hang up on a connection that has been idle. Every request of ours may safely be repeated.
                self.port = self._dial(self.port.name)
                return call()
        except (ModbusException, TimeoutError):
            raise Glitch(f"no valid reply to '{what}' within {self.timeout:g} s") from None
