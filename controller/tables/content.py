"""The bytes of a table, from a file, a pipe or a device."""

from pathlib import Path

from qloop.drivers.errors import InputError

MAX_BYTES = 1_000_000_000  # ten years of two signals at a row a minute, as Home Assistant writes them
BLOCK = 1 << 20
ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how .xlsx and .ods begin, and .xls


def read(path: Path) -> bytes:
    """Either a workbook or text."""
    blocks: list[bytes] = []
    try:
        require_size(path, path.stat().st_size)
        with path.open("rb") as file:
            while block := file.read(BLOCK):
                if not blocks and not is_workbook(block) and b"\0" in block[:100]:
                    raise InputError(f"{path}: this is not UTF-8 text or a workbook; save it as CSV UTF-8")
                require_size(path, len(blocks) * BLOCK + len(block))  # a pipe or a device has no size to ask for
                blocks.append(block)
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
    return b"".join(blocks)


def is_workbook(content: bytes) -> bool:
    return content.startswith((ZIP, OLE))


def require_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: a table is at most {MAX_BYTES // 10**6:,} MB; cut it into several files")
