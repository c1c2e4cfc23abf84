"""The one way that kernels are compiled."""

import sys
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use and cache on disk, in the user's cache folder if the package is read-only."""
    return _compiled(function)


def lean(function: Function) -> Function:
    """A kernel that allocates nothing. It then counts no references, which would take longer than its arithmetic."""
    return _compiled(function, error_model="numpy", _nrt=False)


def portable(function: Function) -> Function:
    """A kernel that exports carry too, translated into C and MicroPython, so that its logic is written once.

    It keeps to what a small board can do. Its arguments are numbers, arrays of one or two dimensions, arrays of
    records, routines, and named tuples of those. It allocates nothing, takes no slices and returns one number at
    most. It uses `if`, `while`, `for` over a `range`, `math`, `abs`, `min`, `max`, `len`, `int`, `float`, constants
    and other portable kernels. It must still work when a float has 32 bits and an int 16.
    """
    return lean(function)


def bound(function: Function, *arguments: object) -> Function:
    """A kernel for exactly the types of these arguments. It skips the look at their types that costs most of a call."""
    dispatcher, kinds = cast(Any, function).dispatcher, tuple(map(numba.typeof, arguments))
    loaded = dispatcher.overloads.get(kinds)  # `compile` would wait for whatever another thread is compiling
    return cast(Function, loaded.entry_point if loaded else dispatcher.compile(kinds))


def _compiled(function: Function, **options: Any) -> Function:
    """Python calls a cached dispatcher, and other kernels an overload.

    An overload has no code to unpack Python's arguments, which takes longer to compile than most kernels do.
    """
    function.__qualname__ += f"_{_digest(function.__module__):08x}"
    dispatcher = cast(Any, numba.njit)(cache=True, no_cfunc_wrapper=True, **options)(function)

    @wraps(function)
    def call(*arguments: object) -> Any:
        return dispatcher(*arguments)

    inner: Any = options | {"no_cfunc_wrapper": True}
    overload(call, jit_options=inner, strict=False)(lambda *arguments: function)
    vars(call).update(dispatcher=dispatcher, py_func=function)
    return cast(Function, call)


@cache
def _digest(name: str) -> int:
    """A checksum of a module's source, and of the kernels and constants that it has taken from others.

    numba checks a cached kernel against its own file alone, so after an upgrade it would go on running old copies
    of those. With the checksum in its name, it is compiled again.
    """
    module = sys.modules[name]
    digest = zlib.crc32(Path(str(module.__file__)).read_bytes())
    for key, value in list(vars(module).items()):
        source = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if isinstance(value, int | float):
            digest = zlib.crc32(f"{key}={value!r}".encode(), digest)
        elif source != name and str(source).startswith("qloop.") and _is_code(value):
            digest = zlib.crc32(_digest(source).to_bytes(4), digest)
    return digest


def _is_code(value: object) -> bool:
    """Whether compiled code can depend on it: a kernel, a module, or the layout of a named tuple."""
    return isinstance(value, ModuleType) or hasattr(value, "py_func") or hasattr(value, "_fields")
