"""Writing a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from qloop.controller.store.schema import DATABASE, LOCK, RESERVE
from qloop.drivers.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole, and is removed otherwise."""
    try:
        target = Path(os.path.realpath(path))
        if target.name.lower().partition("-")[0] in (DATABASE, LOCK, RESERVE) and (target.parent / DATABASE).exists():
            raise InputError(f"{path} is part of a run, and is left alone; name another file")
        if path.exists() and not target.is_file():
            raise InputError(f"{path} is not a plain file; name one")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".qloop-{secrets.token_hex(4)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from None
