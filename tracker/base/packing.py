"""Plain data and arrays as MessagePack. Unpacking never runs code."""

from array import array
from typing import Any

import msgspec
import numpy as np

_NUMPY_ARRAY, _PLAIN_ARRAY = 1, 2


def _pack_array(value: object) -> object:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        parts = (value.dtype.str, value.shape, value.tobytes())
        return msgspec.msgpack.Ext(_NUMPY_ARRAY, msgspec.msgpack.encode(parts))
    if isinstance(value, array):
        return msgspec.msgpack.Ext(_PLAIN_ARRAY, value.typecode.encode() + value)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not plain data, so it cannot be stored")


def _unpack_array(code: int, data: memoryview) -> object:
    if code == _PLAIN_ARRAY:
        return array(chr(data[0]), bytes(data[1:]))
    dtype, shape, content = msgspec.msgpack.decode(data)
    return np.ndarray(shape, dtype, content).copy()


def unpacker(schema: Any) -> msgspec.msgpack.Decoder[Any]:
    """Unpacks into a msgspec type, and checks the data against it."""
    return msgspec.msgpack.Decoder(schema, ext_hook=_unpack_array)


pack = msgspec.msgpack.Encoder(enc_hook=_pack_array).encode
unpack = unpacker(Any).decode
