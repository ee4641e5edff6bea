"""The bytes of a saved summary. `docs/formats.md` draws the layout."""

import struct
import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.core import types
from beam_quantiles.core.entries import Entries
from beam_quantiles.core.errors import DataError

VERSION = 1
_MAGIC = b"BQQS"
_HEAD = struct.Struct("<ddQQQQBB")
_COMPRESSED, _WHOLE_WEIGHTS = 1, 2
_SMALL = 16  # entries; fewer do not repay compression
_ZSTD = pa.Codec("zstd", compression_level=1)


class Totals(NamedTuple):
    epsilon: float
    total_weight: float
    used: int
    missing: int
    invalid_weights: int


def seal(magic: bytes, body: bytes) -> bytes:
    """Puts a format's name and version before the body, and a checksum after it."""
    data = magic + bytes([VERSION]) + body
    return data + zlib.crc32(data).to_bytes(4, "little")


def unseal(magic: bytes, data: bytes, what: str) -> bytes:
    data = bytes(data)
    if not data.startswith(magic):
        raise DataError(f"this is not {what}")
    if len(data) < len(magic) + 5 or zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise DataError(f"{what} is truncated or damaged: its checksum does not match")
    if data[len(magic)] != VERSION:
        raise DataError(f"{what} has format version {data[len(magic)]}; upgrade beam-quantiles to read it")
    return data[len(magic) + 1 : -4]


def pack(totals: Totals, kind: pa.DataType, entries: Entries) -> bytes:
    size, name, flags = len(entries.values), types.name_of(kind).encode(), 0
    words = np.empty((4, size), "<u8")
    words[0] = entries.values.view(f"u{entries.values.itemsize}")
    books = words[1:].view("<f8")
    books[0], books[1], books[2] = entries[1:]
    if size < _SMALL:
        payload = words.tobytes()
    else:
        flags = _COMPRESSED
        if totals.total_weight < 2.0**53 and (books == np.floor(books)).all():
            flags |= _WHOLE_WEIGHTS
            words[1:] = books.astype("<u8")
        words[0, 1:] = np.diff(words[0])
        # With the same byte of every word side by side, the bytes that hardly vary compress to nothing.
        planes = words.view(np.uint8).reshape(4, size, 8).transpose(0, 2, 1).tobytes()
        payload = _ZSTD.compress(planes, asbytes=True)
    return seal(_MAGIC, _HEAD.pack(*totals, size, flags, len(name)) + name + payload)


def unpack(data: bytes) -> tuple[Totals, pa.DataType, Entries]:
    body = unseal(_MAGIC, data, "a saved quantile summary")
    try:
        *numbers, size, flags, length = _HEAD.unpack_from(body)
        totals, kind = Totals(*numbers), types.from_name(body[_HEAD.size : _HEAD.size + length].decode())
        payload = body[_HEAD.size + length :]
        if size > min(totals.used, 1 << 15 << len(payload).bit_length()) or (totals.used and not size):
            raise ValueError("its size is impossible")
        if flags & _COMPRESSED:
            planes = np.frombuffer(_ZSTD.decompress(payload, 32 * size), np.uint8).reshape(4, 8, size)
            words = np.ascontiguousarray(planes.transpose(0, 2, 1)).view("<u8").reshape(4, size)
            words[0].cumsum(out=words[0])
        else:
            words = np.frombuffer(payload, "<u8").reshape(4, size)
        dtype = types.storage_dtype(kind)
        values = words[0].astype(f"u{dtype.itemsize}").view(dtype)
        books = words[1:].astype(np.float64) if flags & _WHOLE_WEIGHTS else words[1:].view("<f8").copy()
        _check(totals, values, books)
    except (struct.error, ValueError, OSError, MemoryError) as error:
        raise DataError(f"a saved quantile summary is malformed: {error}") from None
    return totals, kind, Entries(values, *books)


def _check(totals: Totals, values: np.ndarray, books: np.ndarray) -> None:
    if not (0 <= totals.epsilon < 1 and 0 <= totals.total_weight < np.inf):
        raise ValueError("its totals are out of range")
    if not len(values):
        return
    if values[0] != values[0] or not (values[1:] > values[:-1]).all():
        raise ValueError("its values are out of order")
    if not (books.min() >= 0 and books.max() / 2 <= totals.total_weight > 0):
        raise ValueError("its weights are out of range")
    weight, above, below = books.sum(axis=1).tolist()
    if abs(weight + above - totals.total_weight) + abs(above - below) > 1e-6 * totals.total_weight:
        raise ValueError("its weights do not add up")
