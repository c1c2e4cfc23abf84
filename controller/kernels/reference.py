"""Passing a large named tuple to kernels by its address.

numba passes a tuple field by field, at every call. With dozens of arrays in it, that is most of the time that
kernels take to compile.
"""

import zlib
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

Class = TypeVar("Class", bound=type)

_array_types: dict[Any, Any] = {}


class _Reference(types.Type):
    """An array of pointers, one to each field."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields = fields
        super().__init__(f"{name}({', '.join(f'{key}: {kind}' for key, kind in fields.items())})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        return f"Reference{zlib.crc32(self.name.encode()):08x}", ()


def by_reference(cls: Class) -> Class:
    """Kernels can then read the tuple's fields by name, and pass it on, but not build or return one."""

    def typeof(value: Any, context: Any) -> _Reference:
        return _Reference(cls.__name__, {key: _typeof(it) for key, it in value._asdict().items()})

    typeof_impl.register(cls)(typeof)
    return cls


def _typeof(value: Any) -> Any:
    """numba takes 50 µs over each array, which adds up to a missed tick."""
    if not isinstance(value, np.ndarray):
        return numba.typeof(value)
    if (key := (value.dtype, value.ndim, value.flags.num)) not in _array_types:
        _array_types[key] = numba.typeof(value)
    return _array_types[key]


class _Attributes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return reference.fields.get(name)


def _unbox(reference: _Reference, value: Any, c: Any) -> Any:
    builder, failed, fields = c.builder, cgutils.false_bit, []
    table = cgutils.alloca_once(builder, cgutils.voidptr_t, len(reference.fields))
    for i, kind in enumerate(reference.fields.values()):
        field = c.unbox(kind, c.pyapi.tuple_getitem(value, i))
        failed = builder.or_(failed, field.is_error)
        place = cgutils.alloca_once_value(builder, field.value)
        builder.store(builder.bitcast(place, cgutils.voidptr_t), builder.gep(table, [ir.IntType(32)(i)]))
        fields.append((kind, place))

    def release() -> None:
        for kind, place in fields if c.context.enable_nrt else ():
            c.context.nrt.decref(builder, kind, builder.load(place))

    return NativeValue(builder.bitcast(table, cgutils.voidptr_t), is_error=failed, cleanup=release)


def _field(context: Any, builder: Any, reference: _Reference, value: Any, name: str) -> Any:
    kind, index = reference.fields[name], ir.IntType(32)(list(reference.fields).index(name))

    def load(pointer: Any) -> Any:
        """Nothing writes there during a call, and saying so lets the compiler keep the value in a register."""
        loaded = builder.load(pointer)
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    place = load(builder.gep(builder.bitcast(value, cgutils.voidptr_t.as_pointer()), [index]))
    field = load(builder.bitcast(place, context.get_value_type(kind).as_pointer()))
    return impl_ret_borrowed(context, builder, kind, field)


register_model(_Reference)(models.OpaqueModel)
infer_getattr(_Attributes)
unbox(_Reference)(_unbox)
lower_getattr_generic(_Reference)(_field)
