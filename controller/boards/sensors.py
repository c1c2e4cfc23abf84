"""From a sensor's keys to the part that reads it."""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from qloop.controller.boards.parts import Part, Use, Wire, check_keys, named_pins, one_pin
from qloop.controller.rig.schema import Rig, Sensor
from qloop.drivers.errors import InputError

ROOM = 25.0  # °C
KELVIN = 273.15
RAIL = 8 / 1024  # a thermistor's firmware takes a voltage this near either end for an open or shorted one
_TEMPERATURES = {"c": (0.0, 1.0), "f": (32.0, 33.8), "k": (KELVIN, KELVIN + 1)}  # the readings at 0 °C and at 1 °C
_LENGTHS = {"m": 1.0, "cm": 100.0, "mm": 1000.0, "in": 1 / 0.0254, "inch": 1 / 0.0254}  # in a metre
_MEASURES = {"dht22": ("temperature", "humidity"), "encoder": ("position", "speed")}


def sensor_wire(rig: Rig, name: str) -> Wire:
    sensor, where = rig.sensors[name], f"sensors.{name}"
    if sensor.pins and not sensor.signal:
        raise InputError(f'{where}.signal: say which part is on these pins, as in signal = "encoder"')
    if sensor.pin is None and not sensor.pins and sensor.signal in (None, "analog", "digital", "pullup"):
        return Wire(name)
    signal = sensor.signal or ("digital" if _binary(sensor) else "analog")
    build, keys, seconds = _SIGNALS[signal]
    check_keys(where, sensor, signal, keys)
    if sensor.measures and sensor.measures not in _MEASURES[signal]:
        raise InputError(f"{where}.measures: choose from {', '.join(_MEASURES[signal])}")
    if rig.period < seconds:
        raise InputError(
            f'{where}: signal = "{signal}" has a new reading only every {seconds:g} s, and the period is '
            f"{rig.period:g} s; set period = {seconds:g} or more, or use a faster sensor"
        )
    return replace(build(rig, where, sensor), name=name)


def check_readable(name: str, sensor: Sensor, wire: Wire, shares: tuple[float, float], board: str) -> None:
    """Refuse an analog sensor whose limit lies where a board's converter is blind."""
    if wire.part and wire.part.kind == "Analog" and shares != (0, 1):
        _check_limits(f"sensors.{name}", sensor, wire, *shares, f"{board} reads", "scale its voltage with a divider")
    elif wire.part and wire.part.kind == "Ntc":
        assert sensor.series and sensor.r25 and sensor.beta
        ends = max(shares[0], RAIL), min(shares[1], 1 - RAIL)
        ohms = [sensor.series * (it / (1 - it)) ** (-1 if sensor.high_side else 1) for it in ends]
        inverses = [1 / (ROOM + KELVIN) + math.log(it / sensor.r25) / sensor.beta for it in ohms]
        low, high = sorted(1 / max(it, 1e-9) - KELVIN for it in inverses)
        cure = "choose a series resistor nearer to its ohms there, and check r25 and beta"
        _check_limits(f"sensors.{name}", sensor, wire, low, high, f"on {board} it reads", cure)
        start = min(max(ROOM, wire.share(sensor.ends[0])), wire.share(sensor.ends[1]))
        if not low <= start <= high:
            raise InputError(f"sensors.{name}.series: on {board} it cannot read {start:.3g} °C; {cure}")


def _check_limits(where: str, sensor: Sensor, wire: Wire, low: float, high: float, who: str, cure: str) -> None:
    low, high = sorted(wire.zero + (wire.full - wire.zero) * it for it in (low, high))
    for limit in (sensor.limit.min, sensor.limit.max) if sensor.limit else ():
        if limit is not None and not low <= limit <= high:
            raise InputError(
                f"{where}.limit: {who} only from {low:.4g} to {high:.4g}, and would never see {limit:g}; "
                f"move the limit, or {cure}"
            )


def _binary(sensor: Sensor) -> bool:
    return sensor.states == 2 or len(sensor.values or ()) == 2


def _analog(rig: Rig, where: str, sensor: Sensor) -> Wire:
    if not sensor.full_scale:
        raise InputError(
            f"{where}.full_scale: give the readings at 0 V and at the board's reference voltage; "
            "a TMP36 on a 5 V board is full_scale = [-50, 450]"
        )
    part = Part("pins", "Analog", (Use(one_pin(where, sensor), "analog", "analog"), sensor.samples))
    return Wire("", part, *sensor.full_scale)


def _switch(rig: Rig, where: str, sensor: Sensor) -> Wire:
    pulled = sensor.signal == "pullup"
    part = Part("pins", "Switch", (Use(one_pin(where, sensor), "pull-up" if pulled else "input"), pulled))
    return Wire("", part, *(sensor.full_scale or (sensor.ends if _binary(sensor) else (0.0, 1.0))))


def _thermometer(where: str, sensor: Sensor, part: Part, low: float, high: float) -> Wire:
    unit = re.sub(r"[°º\s]|deg(rees?)?|elsius|ahrenheit|elvin", "", sensor.unit.lower().replace("℃", "c")) or "c"
    if unit not in _TEMPERATURES:
        raise InputError(f'{where}.unit: signal = "{sensor.signal}" reads a temperature; give "°C", "°F" or "K"')
    wire = Wire("", part, *_TEMPERATURES[unit])
    _check_limits(where, sensor, wire, low, high, "this part reads", "use another sensor")
    return wire


def _ds18b20(rig: Rig, where: str, sensor: Sensor) -> Wire:
    rom = _rom(where, sensor.rom) if sensor.rom is not None else 0
    probes = sum(it.signal == "ds18b20" for it in rig.sensors.values())
    use = Use(one_pin(where, sensor), "line", "1-Wire" if rom else "")
    warm_up = 800 + 40 * probes  # one conversion, and each probe's turns on the bus
    return _thermometer(where, sensor, Part("ds18b20", "Ds18b20", (use, rom), True, warm_up), -55, 125)


def _rom(where: str, text: str) -> int:
    """A probe's address, as the Arduino examples, MicroPython, Linux or ESPHome print it."""
    groups = re.split(r"[\s,:{}-]+", text.lower().replace("0x", "").strip(" {}"))
    digits = "".join(it.zfill(2) for it in groups)
    if re.fullmatch(r"[0-9a-f]{14}|[0-9a-f]{16}", digits):
        rom = bytes.fromhex(digits)
        if [len(it) for it in groups] == [2, 12]:  # Linux: the family, then the serial number backwards, and no CRC
            rom = rom[:1] + rom[:0:-1]
            rom += bytes([_crc8(rom)])
        for order in (rom, rom[::-1]):
            if len(order) == 8 and order[0] == 0x28 and not _crc8(order):
                return int.from_bytes(order, "little")
    raise InputError(
        f"{where}.rom: this is no DS18B20's address, which is 8 bytes from 28 to a checksum, "
        'as in "28 FF 64 1E 0F 16 03 90"; copy it again'
    )


def _crc8(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x8C * (crc & 1)
    return crc


def _thermocouple(rig: Rig, where: str, sensor: Sensor) -> Wire:
    pins = named_pins(where, sensor, ("sck", "cs", "so"))
    uses = Use(pins["sck"], "output", "sck"), Use(pins["cs"], "output"), Use(pins["so"], "pull-up", "so")
    ends = (0, 1023) if sensor.signal == "max6675" else (-270, 1800)
    return _thermometer(where, sensor, Part("thermocouple", str(sensor.signal).title(), uses, True, 240), *ends)


def _ntc(rig: Rig, where: str, sensor: Sensor) -> Wire:
    if not (sensor.r25 and sensor.beta and sensor.series):
        raise InputError(f"{where}: a thermistor needs its ohms at 25 °C, its B value and the other resistor's ohms, "
                         "as in r25 = 100000, beta = 3950 and series = 4700")  # fmt: skip
    if rig.device.analog_reference == "internal":
        raise InputError(f"device.analog_reference: {where} is measured against its divider's supply; remove this key")
    use = Use(one_pin(where, sensor), "analog", "analog")
    part = Part("pins", "Ntc", (use, sensor.samples, sensor.series / sensor.r25, sensor.beta, sensor.high_side))
    return _thermometer(where, sensor, part, -KELVIN, math.inf)


def _dht22(rig: Rig, where: str, sensor: Sensor) -> Wire:
    part = Part("dht22", "Dht22", (Use(one_pin(where, sensor), "line"),), True, 1020)
    if sensor.measures == "humidity" or (not sensor.measures and "%" in sensor.unit):
        return Wire("", part, method="humidity")
    return _thermometer(where, sensor, part, -40, 80)


def _hcsr04(rig: Rig, where: str, sensor: Sensor) -> Wire:
    pins = named_pins(where, sensor, ("trigger", "echo"))
    if sensor.unit not in _LENGTHS:
        raise InputError(f'{where}.unit: signal = "hcsr04" reads a distance; give "m", "cm", "mm" or "in"')
    part = Part("hcsr04", "Hcsr04", (Use(pins["trigger"], "output"), Use(pins["echo"], "edge")), True, 110)
    return Wire("", part, 0.0, _LENGTHS[sensor.unit])


def _encoder(rig: Rig, where: str, sensor: Sensor) -> Wire:
    pins = named_pins(where, sensor, ("a", "b"))
    if (per_count := sensor.per_count) is None:
        raise InputError(
            f"{where}.per_count: give what one count is worth, at four to a line; "
            "600 lines to a turn, in radians, is per_count = 0.00261799"
        )
    timed = any(it.pins == pins and not it.counts_position for it in rig.sensors.values())
    span = max(2, min(round(rig.period * 1000 / 4), 1000)) if timed else 0  # so that it lags by little of a period
    part = Part("encoder", "Encoder", (Use(pins["a"], "edge"), Use(pins["b"], "edge"), span), True)
    if not sensor.counts_position:
        by_minute = sensor.unit.lower().endswith(("rpm", "/min"))
        return Wire("", part, 0.0, per_count * (60 if by_minute else 1), "speed")
    if not sensor.wrap:
        return Wire("", part, sensor.start, sensor.start + per_count)
    counts = sensor.span / per_count
    # A per_count typed to five digits is meant to give a whole turn; else the error would add up with every turn.
    counts = round(counts) if math.isclose(counts, round(counts), rel_tol=5e-5) else counts
    return Wire("", part, *sensor.ends, "turn", (float(counts), (sensor.start - sensor.ends[0]) / sensor.span))


# How to build each, the keys that it takes, and the seconds between its readings by its data sheet.
_SIGNALS: dict[str, tuple[Callable[[Rig, str, Sensor], Wire], tuple[str, ...], float]] = {
    "analog": (_analog, ("pin", "full_scale", "samples"), 0),
    "digital": (_switch, ("pin", "full_scale", "samples"), 0),
    "pullup": (_switch, ("pin", "full_scale", "samples"), 0),
    "ds18b20": (_ds18b20, ("pin", "rom"), 0.75),
    "max6675": (_thermocouple, ("pins",), 0.22),
    "max31855": (_thermocouple, ("pins",), 0.1),
    "ntc": (_ntc, ("pin", "r25", "beta", "series", "high_side", "samples"), 0),
    "dht22": (_dht22, ("pin", "measures"), 2),
    "encoder": (_encoder, ("pins", "per_count", "start", "measures"), 0),
    "hcsr04": (_hcsr04, ("pins",), 0.06),
}
