"""Frames to bytes and back, with no I/O. docs/protocol.md is the specification.

A frame is one line: a letter, a sequence number, fields, a mark and a CRC, as in `S1f 50 100*5ca0`.
"""

LONGEST = 63  # bytes of a line without its end, so that a whole one fits an Uno's receive buffer
LONGEST_BODY = LONGEST - 5
VERSION = 1

_PRINTABLE = bytes(byte for byte in range(32, 127) if byte not in b"*#")
# The mark tells whether the body's length is even or odd. A CRC alone misses one lost byte in 65,536.
_CHECKS = b"*%04x", b"#%04x"

try:
    from binascii import crc_hqx as _crc
except ImportError:  # MicroPython

    def _crc(data: bytes, crc: int) -> int:  # type: ignore[misc]
        for byte in data:
            mixed = crc >> 8 ^ byte
            mixed ^= mixed >> 4
            crc = (crc << 8 ^ mixed << 12 ^ mixed << 5 ^ mixed) & 0xFFFF
        return crc


_SEQUENCES = {b"%02x" % number: number for number in range(256)}


def encode(kind: bytes, sequence: int, fields: bytes = b"") -> bytes:
    """One line, with its end. Each field in `fields` begins with its space."""
    body = kind + b"%02x" % sequence + fields
    return body + _CHECKS[len(body) & 1] % _crc(body, 0xFFFF) + b"\n"


def decode(line: bytes) -> tuple[bytes, int, list[bytes]] | None:
    """The kind, sequence number and fields of a line without its end, or None if it is not a sound frame."""
    body = line[:-5]
    size = len(body)
    if size > LONGEST_BODY or line[size:] != _CHECKS[size & 1] % _crc(body, 0xFFFF) or body.strip(_PRINTABLE):
        return None
    fields = body.split(b" ")
    sequence = _SEQUENCES.get(fields.pop(0)[1:])
    return None if sequence is None else (body[:1], sequence, fields)


def field(value: float) -> bytes:
    """A number to six significant digits, with the space before it."""
    return b" %.6g" % value


class Lines:
    """Cuts bytes into lines at CR or LF, dropping empty lines and those over `longest` bytes."""

    def __init__(self, longest: int = LONGEST) -> None:
        self._longest = longest
        self._rest = b""

    def feed(self, data: bytes) -> list[bytes]:
        lines = (self._rest + data).replace(b"\r", b"\n").split(b"\n")
        self._rest = lines.pop()[: self._longest + 1]  # enough to know that it is too long
        return [line for line in lines if 0 < len(line) <= self._longest]
