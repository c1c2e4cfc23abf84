"""Between a device's own numbers and the rig's units: value = raw × scale + offset."""

from qloop.drivers.precision import quantise
from qloop.drivers.spec import ActuatorSpec, SensorSpec


def reading_of(sensor: SensorSpec, raw: float) -> float:
    return quantise(raw * sensor.scale + sensor.offset)


def raw_output(actuator: ActuatorSpec, output: float) -> float:
    """With `invert`, off and fully on change places."""
    if actuator.invert:
        output = sum(actuator.full_scale or (actuator.levels[0], actuator.levels[-1])) - output
    return float(f"{(output - actuator.offset) / actuator.scale:.12g}")  # 0.3 / 0.1 is 3
