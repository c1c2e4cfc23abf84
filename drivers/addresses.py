"""The rig-file keys of devices that speak a protocol of their own. `keys.py` checks that they fit together."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictFloat, StrictInt

from qloop.drivers.section import Section


def _usable(scale: float) -> float:
    if not 1e-30 < abs(scale) < 1e30:
        raise ValueError("it is what one of the device's own units is worth, such as 0.1, and cannot be 0")
    return scale


Text = Annotated[str, Field(min_length=1, max_length=200)]
Address = Annotated[StrictInt, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(ge=0.01, le=600)]


class ForeignOptions(Section):
    """Keys of [device]."""

    guardian: StrictBool = True  # for devices with no timeout of their own
    timeout: Seconds | None = None  # for one reply, or one call of a user's driver
    connect_within: Seconds | None = None
    parity: Literal["none", "even", "odd"] = "none"
    data_bits: Literal[7, 8] = 8
    stop_bits: Literal[1, 2] = 1
    newline: str = Field("\n", max_length=4)  # ends each command
    identify: Text | None = None  # the command that makes the device say what it is
    identity: Text | None = None  # and the pattern of its answer
    greeting: Text | None = None  # the pattern of a line that it prints when it boots
    setup: tuple[Text, ...] = ()  # commands sent on connecting, and again after a fault
    stop: tuple[Text, ...] = ()  # commands that make safe whatever the rig does not name
    unit_id: StrictInt = Field(1, ge=0, le=255)
    identity_register: Address | None = None
    identity_value: Address | None = None


class SignalAddress(Section):
    """Where a sensor is read, or an actuator is read back."""

    scale: Annotated[StrictFloat, AfterValidator(_usable)] = 1.0
    offset: StrictFloat = 0.0
    channel: Text | None = None  # a TCLab's name for it
    query: Text | None = None
    reply: Text = "{value}"
    holding_register: Address | None = None
    coil: Address | None = None
    type: Literal["uint16", "int16", "uint32", "int32", "float32"] = "uint16"
    word_order: Literal["big", "little"] = "big"


class SensorAddress(SignalAddress):
    """Keys of [sensors.NAME]."""

    input_register: Address | None = None
    discrete_input: Address | None = None


class ActuatorAddress(SignalAddress):
    """Keys of [actuators.NAME]."""

    command: Text | None = None
    commands: dict[str, Text] | None = None  # by level
    ack: Text | None = None  # the pattern of the answer to a command
    read_back: StrictBool = True
