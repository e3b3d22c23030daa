"""Many arrays and counts that kernels pass on as one pointer, and routines that are called through it.

A tuple of arrays is copied word by word into every call, and Python unpacks it anew at each. For a small
model that costs more than the arithmetic does. And Numba compiles a callee again into each of its callers,
which in a deep family of kernels is most of the wait. A `routine` is compiled once.
"""

import zlib
from functools import cached_property, wraps
from typing import Any, ClassVar, cast, get_args, get_origin, get_type_hints

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, ConcreteTemplate, infer_global
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array

from tracker.numerics.kernels import Function, in_place

_WORD = ir.IntType(64)
_LARGEST = 2**20
_NUMBERS = {int: types.int64, bool: types.int64, float: types.float64, type(None): types.none}
_ROUTINES: dict[int, tuple[Any, Any]] = {}
"""Each one's kernel and signature, by its place in `_CODE`: a hash, so that cached callers find it."""
_CODE = np.zeros(65_521, np.int64)


class _Pointer(types.Type):  # type: ignore[misc]
    """To a table of words: the address of `_CODE`, and then each number, or array's address and shape."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        super().__init__(name)
        self.fields, self.places, words = fields, {}, 1
        for field, kind in fields.items():
            self.places[field], words = words, words + 1 + getattr(kind, "ndim", 0)


def _numba_type(hint: Any) -> Any:
    if marks := getattr(hint, "__metadata__", None):
        return types.Array(getattr(types, marks[0]), marks[1], "C")
    if get_origin(hint) is tuple:
        return types.BaseTuple.from_types([_numba_type(each) for each in get_args(hint)])
    return _NUMBERS.get(hint) or getattr(hint, "_numba_type_", types.float64[::1])


class Bundle:
    """The base of a frozen dataclass whose fields kernels read as Python does.

    A field is a count, a `bool`, or a C-contiguous array marked as `Annotated[Floats, "f8", dimensions]`.
    """

    _numba_type_: ClassVar[_Pointer]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = {name: _numba_type(hint) for name, hint in hints.items() if name != "_numba_type_"}
        cls._numba_type_ = _Pointer(f"{cls.__module__}.{cls.__name__}", fields)

    @cached_property
    def _address(self) -> int:
        """Of its table. A kernel reads this before it runs, so the routines are compiled or loaded here."""
        for place, (compiled, signature) in list(_ROUTINES.items()):
            if not _CODE[place]:
                compiled.compile(signature)
                found = compiled.overloads[signature.args]
                _CODE[place] = found.library.get_pointer_to_function(found.fndesc.llvm_func_name)
        words = [_CODE.ctypes.data]
        for name, kind in self._numba_type_.fields.items():
            value = getattr(self, name)
            if not all(0 <= count < _LARGEST for count in np.shape(value) or [value]):
                raise OverflowError(f"{name} is too large for a bundle")
            if kind is types.int64:
                words.append(value)
            elif (value.dtype.name, value.ndim) == (kind.dtype.name, kind.ndim) and value.flags.c_contiguous:
                words += [value.ctypes.data, *value.shape]
            else:
                raise TypeError(f"{name} must be an {kind}")
        return int(vars(self).setdefault("_table", np.array(words, np.int64)).ctypes.data)

    def __int__(self) -> int:
        return self._address

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has its own arrays, and so its own table."""
        return type(self), tuple(getattr(self, name) for name in self._numba_type_.fields)


def routine(function: Function) -> Function:
    """An `in_place` kernel whose first argument is a `Bundle`, and that is defined before any is used.

    Its annotations are its signature. They are as a bundle's fields, or `float`, or `Floats` for a vector.
    """
    *given, returned = map(_numba_type, get_type_hints(function, include_extras=True).values())
    signature, compiled = returned(*given), in_place(fastmath={"contract"})(function)
    if _ROUTINES.setdefault(place := _place(function), (compiled, signature))[0] is not compiled:
        raise NameError(f"{function.__name__} has the hash of another routine; rename it")

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled(*arguments)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _word(builder, builder.inttoptr(_word(builder, arguments[0], 0), arguments[0].type), place)
        code = builder.inttoptr(address, context.call_conv.get_function_type(returned, given).as_pointer())
        status, result = context.call_conv.call_function(builder, code, returned, given, arguments)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return result

    template = type(function.__name__, (ConcreteTemplate,), {"key": staticmethod(call), "cases": [signature]})
    infer_global(call, types.Function(template))
    lower_builtin(call, *given)(emit)
    return cast(Function, call)


def unchecked(function: Function) -> Function:
    """A routine for Python to call with exactly its types. Matching them takes as long as a small step.

    It may be given `int(bundle)`, while the bundle lives.
    """
    compiled, signature = _ROUTINES[_place(function)]
    return cast(Function, compiled.compile(signature))


def _place(function: Any) -> int:
    return zlib.crc32(f"{function.__module__}.{function.__name__}".encode()) % len(_CODE)


def _word(builder: Any, table: Any, place: int) -> Any:
    word = builder.load(builder.gep(builder.bitcast(table, _WORD.as_pointer()), [_WORD(place)]))
    # This lets loops keep the word in a register, whatever they write.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


register_model(_Pointer)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Pointer

    def generic_resolve(self, pointer: _Pointer, name: str) -> Any:
        return pointer.fields.get(name)


@lower_getattr_generic(_Pointer)  # type: ignore[untyped-decorator]
def _read_field(context: Any, builder: Any, pointer: _Pointer, value: Any, name: str) -> Any:
    # Such kernels loop over a few states, where unrolling only costs time, to compile and to run.
    builder.function.attributes.add("optsize")
    kind, first = pointer.fields[name], pointer.places[name]
    words = [_word(builder, value, first + place) for place in range(1 + getattr(kind, "ndim", 0))]
    for count in words[len(words) > 1 :]:
        # An index made of counts then needs no test for being negative.
        count.set_metadata("range", builder.module.add_metadata([_WORD(0), _WORD(_LARGEST)]))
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
    address = c.pyapi.number_long(bundle)
    failed = cgutils.is_null(c.builder, address)
    pointer = cgutils.alloca_once(c.builder, c.pyapi.voidptr)
    with c.builder.if_then(c.builder.not_(failed)):
        c.builder.store(c.pyapi.long_as_voidptr(address), pointer)
        c.pyapi.decref(address)
    return NativeValue(c.builder.load(pointer), is_error=failed)
