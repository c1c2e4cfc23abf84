"""The files that a rig's simulator needs, for workers that may not share our disk."""

import ast
import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from qloop.controller.rig.schema import Rig
from qloop.controller.store.reader import RunReader
from qloop.controller.store.schema import DATABASE
from qloop.drivers.errors import InputError
from qloop.drivers.plugins import is_reference

MOST_BYTES = 100_000_000


@dataclass(frozen=True)
class Bundle:
    """Files by their path from the rig's folder, which may begin with `..`."""

    files: dict[str, bytes]

    @classmethod
    def of(cls, rig: Rig, extra: Iterable[Path] = ()) -> "Bundle":
        """The plant's file and the neighbours that it imports, or the twin's run; and `extra`."""
        try:
            paths = sorted({*_needed(rig), *(path.resolve() for path in extra)})
            if sum(path.stat().st_size for path in paths) > MOST_BYTES:
                raise InputError(f"{rig.name}: the simulator's files pass the limit of {MOST_BYTES:,} bytes")
            return cls({relative(rig, path): path.read_bytes() for path in paths})
        except OSError as error:
            raise InputError(f"cannot read {error.filename}, which the sweep needs: {error.strerror}") from None

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}

    @contextlib.contextmanager
    def placed(self, rig: Rig) -> Iterator[Rig]:
        """The rig, in its own folder if that holds these very files, and otherwise in a temporary copy."""
        with contextlib.ExitStack() as stack:
            folder, files = rig.folder.resolve(), self.files
            if not all((folder / name).is_file() and (folder / name).read_bytes() == files[name] for name in files):
                depth = max(name.split("/").count("..") for name in files)
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), *["rig"] * depth).resolve()
                folder.mkdir(parents=True, exist_ok=True)
                for name, content in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(content)
            stack.callback(_forget, {os.path.normpath(folder / name) for name in files}, set(sys.path))
            yield rig.model_copy(update={"folder": folder})


def relative(rig: Rig, path: Path | str) -> str:
    return Path(os.path.relpath((rig.folder / path).resolve(), rig.folder.resolve())).as_posix()


def portable(rig: Rig) -> Rig:
    """The rig with no port, and with its simulator named from its folder."""
    assert rig.sim
    sim = rig.sim
    if sim.twin is not None:
        sim = sim.model_copy(update={"twin": relative(rig, sim.twin)})
    elif is_reference(str(sim.plant)):
        file, _, name = str(sim.plant).rpartition(":")
        sim = sim.model_copy(update={"plant": f"{relative(rig, file)}:{name}"})
    device = rig.device.model_copy(update={"port": None})
    return rig.model_copy(update={"sim": sim, "device": device, "folder": rig.folder.resolve()})


def _needed(rig: Rig) -> set[Path]:
    assert rig.sim
    found: set[Path] = set()
    if rig.sim.twin is not None:
        with RunReader(rig.folder / rig.sim.twin) as reader:
            parts = (reader.path.resolve() / name for name in (DATABASE, f"{DATABASE}-wal"))
            return {part for part in parts if part.is_file() and part.stat().st_size}
    if is_reference(str(rig.sim.plant)):
        file = (rig.folder / str(rig.sim.plant).rpartition(":")[0]).resolve()
        _follow(file, file.parent, found)
    elif rig.environment and ":" in rig.environment:
        for file in _module_files(rig.folder.resolve(), rig.environment.partition(":")[0]):
            _follow(file, rig.folder.resolve(), found)
    return found


def _follow(file: Path, root: Path, found: set[Path]) -> None:
    """Add a file, and whatever it imports from under `root`."""
    if file in found:
        return
    found.add(file)
    with contextlib.suppress(SyntaxError, ValueError):  # loading it will report that properly
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
                for alias in node.names:
                    for other in _module_files(file.parents[level - 1] if level else root, f"{package}.{alias.name}"):
                        _follow(other, root, found)


def _module_files(folder: Path, module: str) -> Iterator[Path]:
    for part in filter(None, module.split(".")):
        yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
        folder /= part


def _forget(files: set[str], search_path: set[str]) -> None:
    """A worker outlives a sweep, and must not give the next one this one's modules."""
    sys.path[:] = [entry for entry in sys.path if entry in search_path]
    for name, module in list(sys.modules.items()) if files else ():
        if getattr(module, "__dict__", {}).get("__file__") in files:
            del sys.modules[name]
