"""Some JSON and some named arrays as compressed bytes, which cannot claim too much memory.

Each array is laid out plane by plane: the first byte of every item, then the second, and so on.
The bytes that hardly vary then compress to nothing.
"""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

_SIZES = struct.Struct("<QQ")  # before compression, and after
_ZSTD = pa.Codec("zstd", compression_level=1)
_DTYPES = ("|i1", "<i2", "<i4", "<i8", "<f8")
_MOST_GROWTH = 256  # on unpacking. What compresses further is padded


def pack(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    layouts = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    pieces = [json.dumps({**header, "arrays": layouts}, separators=(",", ":")).encode(), b"\n"]
    for array in arrays.values():
        items = np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(-1, array.itemsize)
        pieces.append(items.T.tobytes())

    whole = b"".join(pieces)
    compressed: bytes = _ZSTD.compress(whole, asbytes=True)
    padded = compressed.ljust(math.ceil(len(whole) / _MOST_GROWTH), b"\0")
    return _SIZES.pack(len(whole), len(compressed)) + padded


def unpack(data: bytes) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Malformed bytes raise one of `sealing.MALFORMED`."""
    whole_size, compressed_size = _SIZES.unpack_from(data)
    padded = memoryview(data)[_SIZES.size :]
    if whole_size > _MOST_GROWTH * len(padded):
        raise ValueError("it claims more than its size can hold")
    whole = _ZSTD.decompress(padded[:compressed_size], whole_size, asbytes=True)

    start = whole.index(b"\n") + 1
    header = json.loads(whole[:start])
    arrays = {}
    for name, dtype_name, shape in header.pop("arrays"):
        if dtype_name not in _DTYPES or min(shape) < 0:
            raise ValueError(f"its array {name!r} has no such type or shape")
        dtype = np.dtype(dtype_name)
        size = math.prod(shape) * dtype.itemsize
        planes = np.frombuffer(whole, np.uint8, size, start).reshape(dtype.itemsize, -1)
        arrays[name] = planes.T.copy().view(dtype).reshape(shape)
        start += size
    if start != len(whole):
        raise ValueError("it has bytes after its arrays")
    return header, arrays
