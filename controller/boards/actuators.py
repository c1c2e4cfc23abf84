"""From an actuator's keys to the part that drives it."""

from qloop.controller.boards.parts import Part, Use, Wire, check_keys, named_pins, one_pin
from qloop.controller.rig.schema import Actuator
from qloop.drivers.errors import InputError

PULSE = 1000, 2000  # microseconds; within the travel of any hobby servo
LONGEST_DWELL = 86400.0  # seconds; a board counts milliseconds in 31 bits


def actuator_wire(name: str, actuator: Actuator) -> Wire:
    where = f"actuators.{name}"
    if actuator.pins and not actuator.signal:
        raise InputError(f'{where}.signal: say which part is on these pins, as in signal = "hbridge"')
    if actuator.window and actuator.signal not in (None, "digital"):
        raise InputError(f'{where}.window: it switches a pin on and off; remove it, or signal = "{actuator.signal}"')
    if actuator.signal == "hbridge":
        return _bridge(name, where, actuator)
    if actuator.signal == "servo":
        return _servo(name, where, actuator)
    if actuator.pin is None and not actuator.pins:
        return Wire(name)
    check_keys(where, actuator, actuator.signal or "pwm", ("pin", "full_scale", "invert"))
    pin, levels, scale = one_pin(where, actuator), actuator.levels, actuator.off_and_on
    switched = len(levels) == 2 and (scale is None or set(scale) == set(levels))
    if actuator.window:
        return _window(name, where, actuator, scale or ((levels[0], levels[1]) if switched else None))
    if (actuator.signal or ("digital" if switched else "pwm")) == "pwm":
        return Wire(name, Part("pins", "Pwm", (Use(pin, "pwm"),)), *_ends(where, actuator, scale))
    if len(levels) != 2:
        raise InputError(
            f'{where}.levels: a digital pin has two levels; list two, set signal = "pwm", '
            "or for a relay or an SSR add window = 2"
        )
    scale = actuator.full_scale if switched and actuator.full_scale else (levels[0], levels[1])
    return Wire(name, Part("pins", "Digital", (Use(pin, "output"),)), *_ends(where, actuator, scale))


def _ends(where: str, actuator: Actuator, scale: tuple[float, float] | None) -> tuple[float, float]:
    """The outputs at which the part's share is 0 and 1."""
    low, high = actuator.levels[0], actuator.levels[-1]
    if scale is None:
        raise InputError(
            f"{where}.full_scale: give the outputs that mean always off and always on; "
            f"if {high:g} is full power, that is full_scale = [0, {high:g}]"
        )
    if low < min(scale) or high > max(scale):
        key = "range" if actuator.range else "levels"
        raise InputError(f"{where}.{key}: that goes beyond full_scale = [{scale[0]:g}, {scale[1]:g}]; change one")
    return scale[::-1] if actuator.invert else scale


def _window(name: str, where: str, actuator: Actuator, scale: tuple[float, float] | None) -> Wire:
    low, high = _ends(where, actuator, scale)
    if actuator.safe not in (low, high):
        raise InputError(f"{where}.safe: with a window it must hold the pin still; use {low:g} or {high:g}")
    times = actuator.window or 0, actuator.min_on or 0, actuator.min_off or 0
    if max(times) > LONGEST_DWELL:
        raise InputError(f"{where}: with a window, min_on and min_off are at most {LONGEST_DWELL:g} s; shorten them")
    idle = actuator.safe == high
    length, min_on, min_off = (round(1000 * it) for it in times)
    arguments = Use(one_pin(where, actuator), "output"), idle, length, min_on, min_off
    return Wire(name, Part("window", "Window", arguments, tended=True), actuator.safe, low if idle else high)


def _servo(name: str, where: str, actuator: Actuator) -> Wire:
    check_keys(where, actuator, "servo", ("pin", "full_scale", "invert", "pulse"))
    first, last = map(round, actuator.pulse or PULSE)
    scale = actuator.full_scale or (actuator.levels[0], actuator.levels[-1])
    if first == last or scale[0] == scale[1]:
        raise InputError(f"{where}: the servo could not move; give two different pulses, and two levels or more")
    part = Part("servo", "HobbyServo", (Use(one_pin(where, actuator), "servo"), first, last))
    return Wire(name, part, *_ends(where, actuator, scale))


def _bridge(name: str, where: str, actuator: Actuator) -> Wire:
    check_keys(where, actuator, "hbridge", ("pins", "full_scale", "invert"))
    pins = named_pins(where, actuator, ("pwm", "dir"), ("pwm", "in1", "in2"), ("in1", "in2"))
    if actuator.safe:
        raise InputError(f"{where}.safe: a motor is not driven while its board boots or hangs; set safe = 0")
    scale = actuator.off_and_on
    if scale is None or scale[0] not in (0, -scale[1]):
        top = max(map(abs, actuator.levels))
        raise InputError(
            f"{where}.full_scale: give the outputs at full reverse and at full forward, equal but for the sign; "
            f"if {top:g} is full power, that is full_scale = [{-top:g}, {top:g}]"
        )
    _, forward = _ends(where, actuator, (-scale[1], scale[1]))
    need = "output" if "pwm" in pins else "pwm"
    enable = Use(pins["pwm"], "pwm") if "pwm" in pins else None
    backward = Use(pins["in2"], need) if "in2" in pins else None
    arguments = enable, Use(pins["dir" if "dir" in pins else "in1"], need), backward
    return Wire(name, Part("bridge", "Bridge", arguments), 0.0, forward)
