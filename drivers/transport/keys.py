"""The rig-file keys that the tclab, text, modbus and users' drivers share."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictFloat

from qloop.drivers.section import Section


def _usable(scale: float) -> float:
    if not 1e-30 < abs(scale) < 1e30:
        raise ValueError("it is what one of the device's own units is worth, such as 0.1, and cannot be 0")
    return scale


Seconds = Annotated[float, Field(ge=0.01, le=600)]


class LinkOptions(Section):
    """Keys of [device]."""

    guardian: StrictBool = True  # for devices with no timeout of their own
    timeout: Seconds | None = None  # for one reply, or one call of a user's driver
    connect_within: Seconds | None = None
    parity: Literal["none", "even", "odd"] = "none"
    data_bits: Literal[7, 8] = 8
    stop_bits: Literal[1, 2] = 1


class Scaled(Section):
    """Keys of any sensor or actuator."""

    scale: Annotated[StrictFloat, AfterValidator(_usable)] = 1.0
    offset: StrictFloat = 0.0


class Verified(Section):
    """Keys of [actuators.NAME]."""

    read_back: StrictBool = True
