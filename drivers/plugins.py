"""Classes from users' own files, named as "file.py:Class"."""

import importlib.util
import sys
import zlib
from pathlib import Path
from typing import Any

from qloop.drivers.errors import InputError, suggest


def is_reference(text: str) -> bool:
    return text.rpartition(":")[0].endswith(".py")


def load_class(reference: str, folder: Path) -> Any:
    """Run the file and return the class. The file may import its neighbours."""
    file, _, name = reference.rpartition(":")
    path = (folder / file).resolve()
    # The module gets a name of its own, because users' files are often called sim.py or serial.py.
    spec = importlib.util.spec_from_file_location(f"qloop_user_{zlib.crc32(bytes(path)):08x}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"'{reference}': there is no file {path}; the name is relative to the rig file")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path} failed to load: {type(error).__name__}: {error}") from error
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise InputError(f"{path} has no class '{name}'; {suggest(name, classes)}")
    return classes[name]
