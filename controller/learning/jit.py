"""The one way that kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# numba checks a cached kernel against its own file alone, so after an upgrade it would go on running old copies of
# the kernels and constants that it takes from others. Those all live under this folder, whose digest joins the name.
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk, in the user's cache folder if the package is read-only."""
    function.__qualname__ += f"_{_DIGEST:08x}"
    return cast(Function, numba.njit(cache=True)(function))


def bound(function: Function, *arguments: object) -> Function:
    """A kernel for exactly the types of these arguments. It skips the look at their types that costs most of a call."""
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, arguments))))
