"""From what a user names, an .npz file or gym:ID, to an MDP."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from qloop.drivers.errors import InputError, suggest
from qloop.sim.mdp import DEFAULT_DISCOUNT, MDP, numbers

MAX_BYTES = 2_000_000_000  # unpacked
_ARGUMENTS = {
    **dict.fromkeys(("P", "transitions"), "transitions"),
    **dict.fromkeys(("C", "cost", "costs"), "costs"),
    **dict.fromkeys(("R", "reward", "rewards"), "rewards"),
    **{name: name for name in ("discount", "allowed", "terminal", "start")},
}


def load_mdp(
    source: str | os.PathLike[str], discount: float | None = None, params: Mapping[str, Any] | None = None
) -> MDP:
    """`discount` replaces the file's. `params` go to gymnasium.make."""
    where = os.fspath(source)
    if where.startswith("gym:"):
        return MDP.from_gym(where.removeprefix("gym:"), DEFAULT_DISCOUNT if discount is None else discount, params)
    try:
        if params:
            raise InputError("params are for a Gymnasium environment, not a file")
        arguments = _read(where)
        given = numbers("the discount", arguments.pop("discount", DEFAULT_DISCOUNT))
        if given.size != 1 or "transitions" not in arguments:
            raise InputError("it needs an array P, one of cost and reward, and at most one number as the discount")
        mdp = MDP(**arguments, discount=given.item() if discount is None else discount)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    mdp.name = where
    return mdp


def _read(where: str) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    try:
        with zipfile.ZipFile(where) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to over {MAX_BYTES:,} bytes; give qloop.MDP sparse matrices instead")
        with np.load(where, allow_pickle=False) as arrays:
            for name in arrays:
                if name not in _ARGUMENTS:
                    raise InputError(f"unknown array {name!r}; {suggest(name, _ARGUMENTS)}")
                if _ARGUMENTS[name] in arguments:
                    raise InputError(f"it gives the {_ARGUMENTS[name]} twice; keep one array")
                arguments[_ARGUMENTS[name]] = arrays[name]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}; name an .npz file or gym:ID") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(f"not an .npz file of plain arrays ({error}); write it with numpy.savez") from None
    return arguments
