"""The rig-file keys of the text and tclab drivers. `checks.py` sees that they fit together."""

from typing import Annotated

from pydantic import Field

from qloop.drivers.section import Section

Text = Annotated[str, Field(min_length=1, max_length=200)]


class TextOptions(Section):
    """Keys of [device]."""

    newline: str = Field("\n", max_length=4)  # ends each command
    identify: Text | None = None  # the command that makes the device say what it is
    identity: Text | None = None  # and the pattern of its answer
    greeting: Text | None = None  # the pattern of a line that it prints when it boots
    setup: tuple[Text, ...] = ()  # commands sent on connecting, and again after a fault
    stop: tuple[Text, ...] = ()  # commands that make safe whatever the rig does not name


class TextSignal(Section):
    """How a sensor is read, or an actuator is read back."""

    query: Text | None = None
    reply: Text = "{value}"


class TextActuator(TextSignal):
    """Keys of [actuators.NAME]."""

    command: Text | None = None
    commands: dict[str, Text] | None = None  # by level
    ack: Text | None = None  # the pattern of the answer to a command


class TCLabSignal(Section):
    """Keys of a TCLab's sensor or actuator."""

    channel: Text | None = None  # the TCLab's name for it
