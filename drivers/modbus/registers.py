"""Numbers in Modbus registers. No I/O."""

import struct
from collections.abc import Sequence

from qloop.drivers.modbus.keys import ModbusOptions, ModbusSignal

TABLES = ("holding_register", "input_register", "coil", "discrete_input")
BITS = TABLES[2:]
_FORMATS = {"uint16": ">H", "int16": ">h", "uint32": ">I", "int32": ">i", "float32": ">f"}


def places(signal: ModbusSignal) -> list[tuple[str, int]]:
    """The tables and addresses that a signal's keys give. A checked rig has one."""
    return [(table, address) for table in TABLES if (address := getattr(signal, table, None)) is not None]


def unit_of(signal: ModbusSignal, options: ModbusOptions) -> int:
    return options.unit_id if signal.unit_id is None else signal.unit_id


def width(signal: ModbusSignal) -> int:
    return struct.calcsize(_FORMATS[signal.type]) // 2


def encode(signal: ModbusSignal, value: float) -> list[int]:
    """The registers, or the one bit. Raises `OverflowError` if the value does not fit."""
    if signal.coil is not None:
        if not 0 <= value <= 1:
            raise OverflowError
        return [round(value)]
    try:
        data = struct.pack(_FORMATS[signal.type], value if signal.type == "float32" else round(value))
    except struct.error:
        raise OverflowError from None
    return _ordered(signal, struct.unpack(f">{width(signal)}H", data))


def decode(signal: ModbusSignal, words: Sequence[int]) -> float:
    data = struct.pack(f">{len(words)}H", *_ordered(signal, words))
    return float(struct.unpack(_FORMATS[signal.type], data)[0])


def _ordered(signal: ModbusSignal, words: Sequence[int]) -> list[int]:
    return list(words if signal.word_order == "big" else reversed(words))
