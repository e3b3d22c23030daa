"""Plain data and NumPy arrays as MessagePack. Unpacking never runs code."""

from typing import Any

import msgspec
import numpy as np

_ARRAY = 1


def _pack_numpy(value: object) -> object:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        parts = (value.dtype.str, value.shape, value.tobytes())
        return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(parts))
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not plain data, so it cannot be stored")


def _unpack_array(code: int, data: memoryview) -> np.ndarray:
    dtype, shape, content = msgspec.msgpack.decode(data)
    return np.ndarray(shape, dtype, bytearray(content))


def unpacker(schema: Any) -> msgspec.msgpack.Decoder[Any]:
    """Unpacks into a msgspec type, and checks the data against it."""
    return msgspec.msgpack.Decoder(schema, ext_hook=_unpack_array)


pack = msgspec.msgpack.Encoder(enc_hook=_pack_numpy).encode
unpack = unpacker(Any).decode
