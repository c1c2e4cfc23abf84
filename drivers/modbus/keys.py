"""The rig-file keys of the modbus driver. `checks.py` sees that they fit together."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from qloop.drivers.section import Section

Address = Annotated[StrictInt, Field(ge=0, le=65535)]
UnitId = Annotated[StrictInt, Field(ge=0, le=255)]


class ModbusOptions(Section):
    """Keys of [device]."""

    unit_id: UnitId = 1
    identity_register: Address | None = None
    identity_value: Address | None = None


class ModbusSignal(Section):
    """Keys of any sensor or actuator."""

    unit_id: UnitId | None = None  # by default, the device's
    holding_register: Address | None = None
    coil: Address | None = None
    type: Literal["uint16", "int16", "uint32", "int32", "float32"] = "uint16"
    word_order: Literal["big", "little"] = "big"


class ModbusSensor(ModbusSignal):
    """Keys of [sensors.NAME]."""

    input_register: Address | None = None
    discrete_input: Address | None = None
