"""Many arrays and counts that kernels pass to each other as one pointer.

A tuple of arrays is copied word by word into every call, and Python unpacks it anew at each. For a small
model that costs more than the arithmetic does, both to run and to compile.
"""

from typing import Any, ClassVar, cast, get_type_hints

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.np.arrayobj import populate_array

from tracker.numerics.kernels import Function, in_place

_WORD = ir.IntType(64)


class _Pointer(types.Type):  # type: ignore[misc]
    """To a table of words. A number has one, and an array has its address and then its shape."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        super().__init__(name)
        self.fields, self.places, words = fields, {}, 0
        for field, kind in fields.items():
            self.places[field], words = words, words + 1 + getattr(kind, "ndim", 0)


class Bundle:
    """The base of a frozen dataclass whose fields kernels read as Python does.

    A field is an `int`, a `bool`, or a C-contiguous array marked as `Annotated[Floats, "f8", dimensions]`.
    """

    _numba_type_: ClassVar[_Pointer]

    def __init_subclass__(cls) -> None:
        fields = {}
        for name, hint in get_type_hints(cls, include_extras=True).items():
            if marks := getattr(hint, "__metadata__", None):
                fields[name] = types.Array(getattr(types, marks[0]), marks[1], "C")
            elif hint in (int, bool):
                fields[name] = types.int64
        cls._numba_type_ = _Pointer(f"{cls.__module__}.{cls.__name__}", fields)

    def __post_init__(self) -> None:
        words = []
        for name, kind in self._numba_type_.fields.items():
            value = getattr(self, name)
            if kind is types.int64:
                words.append(value)
            elif (value.dtype.name, value.ndim, value.flags.c_contiguous) == (
                kind.dtype.name,
                kind.ndim,
                True,
            ):
                words += [value.ctypes.data, *value.shape]
            else:
                raise TypeError(f"{name} must be an {kind}")
        table = np.array(words, np.int64)
        vars(self).update(_table=table, _address=table.ctypes.data)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has its own arrays, and so its own table."""
        return type(self), tuple(getattr(self, name) for name in self._numba_type_.fields)


def entry(function: Function, **options: Any) -> Function:
    """An `in_place` kernel that is compiled once, and not anew for each constant that a caller passes."""
    dispatcher: Any = in_place(**options)(function)
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda given, named: resolve(tuple(map(types.unliteral, given)), named)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """An `entry` that only other kernels call."""
    return entry(function, no_cpython_wrapper=True)


register_model(_Pointer)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> Any:
        return pointer.fields.get(name)


@lower_getattr_generic(_Pointer)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, pointer: _Pointer, value: Any, name: str) -> Any:
    kind, table, words = pointer.fields[name], builder.bitcast(value, _WORD.as_pointer()), []
    for place in range(1 + getattr(kind, "ndim", 0)):
        words.append(builder.load(builder.gep(table, [_WORD(pointer.places[name] + place)])))
        # This lets loops keep the word in a register, whatever they write.
        words[-1].set_metadata("invariant.load", builder.module.add_metadata([]))
    if len(words) == 1:
        return words[0]
    array, strides = context.make_array(kind)(context, builder), [_WORD(kind.dtype.bitwidth // 8)]
    for length in words[:1:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(words[0], array.data.type)
    populate_array(array, data=data, shape=words[1:], strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@unbox(_Pointer)  # type: ignore[untyped-decorator]
def _from_python(_: _Pointer, bundle: Any, c: Any) -> Any:
    address = c.pyapi.object_getattr_string(bundle, "_address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)
