"""A rig's pins and scaling, checked and with the defaults filled in."""

from dataclasses import dataclass

from qloop.controller.rig.schema import Actuator, Rig, Sensor
from qloop.drivers.errors import InputError


@dataclass(frozen=True)
class Wire:
    """One signal. With no `pin`, its code is left to the user. It is `zero` at 0 V and `full` at full scale."""

    name: str
    pin: int | str | None = None
    signal: str = ""
    zero: float = 0.0
    full: float = 1.0

    def share(self, value: float) -> float:
        return (value - self.zero) / (self.full - self.zero)


def wiring(rig: Rig) -> tuple[list[Wire], list[Wire]]:
    """The sensors' wires, and the actuators'."""
    sensors = [_sensor(name, it) for name, it in rig.sensors.items()]
    actuators = [_actuator(name, it) for name, it in rig.actuators.items()]
    for wire in (it for it in actuators if it.pin is not None):
        for other in sensors + actuators:
            if other is not wire and other.pin == wire.pin:
                raise InputError(f"actuators.{wire.name}.pin: {other.name} is on pin {wire.pin} too; move one of them")
    return sensors, actuators


def _sensor(name: str, sensor: Sensor) -> Wire:
    if sensor.pin is None:
        return Wire(name)
    binary = sensor.states == 2 or len(sensor.values or ()) == 2
    signal = sensor.signal or ("digital" if binary else "analog")
    if signal == "analog" and not sensor.full_scale:
        raise InputError(
            f"sensors.{name}.full_scale: give the readings at 0 V and at the board's reference voltage; "
            "a TMP36 on a 5 V board is full_scale = [-50, 450]"
        )
    return Wire(name, sensor.pin, signal, *(sensor.full_scale or (sensor.ends if binary else (0.0, 1.0))))


def _actuator(name: str, actuator: Actuator) -> Wire:
    if actuator.pin is None:
        return Wire(name)
    levels, where = actuator.levels, f"actuators.{name}"
    # The top level is not taken for full power: someone who lists 0, 20 and 40 may mean just that.
    scale = actuator.full_scale or ((0.0, 100.0) if actuator.unit == "%" else None)
    switched = len(levels) == 2 and (scale is None or set(scale) == set(levels))
    signal = actuator.signal or ("digital" if switched else "pwm")
    if signal == "digital":
        if len(levels) != 2:
            raise InputError(f'{where}.levels: a digital pin has two levels; list two, or set signal = "pwm"')
        scale = actuator.full_scale if switched and actuator.full_scale else (levels[0], levels[1])
    if scale is None:
        raise InputError(f"{where}.full_scale: give the outputs that mean always off and always on, as in [0, 255]")
    if levels[0] < min(scale) or levels[-1] > max(scale):
        raise InputError(f"{where}.levels: they go beyond full_scale = [{scale[0]:g}, {scale[1]:g}]; change one")
    return Wire(name, actuator.pin, signal, *(scale[::-1] if actuator.invert else scale))
