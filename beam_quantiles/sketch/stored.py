"""The bytes of a saved summary. `docs/formats.md` draws the layout."""

import functools
import math
import struct
import zlib

import numpy as np
import pyarrow as pa

from beam_quantiles import kernels
from beam_quantiles.columns import types
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import reference
from beam_quantiles.sketch.entries import NO_TAILS, Entries
from beam_quantiles.sketch.single import Sketch

SET_MAGIC = b"BQFS"  # of `FeatureSummaries`
_MAGIC = b"BQQS"
_HEAD = struct.Struct("<ddQQQQBBB")
_MORE = struct.Struct("<dd")  # version 2 starts with the tails and the weight of the missing values
_COMPRESSED, _WHOLE_WEIGHTS = 1, 2
_SMALL = 256  # words; fewer do not repay compression
_ZSTD = pa.Codec("zstd", compression_level=1)


def holds_summaries(start: bytes) -> bool:
    """From a file's first five bytes. No text has a version's byte after those letters."""
    return start.startswith(SET_MAGIC) and start[4:5] <= bytes([8])


def seal(magic: bytes, body: bytes, version: int = 1) -> bytes:
    """Puts a format's name and version before the body, and a checksum after it."""
    data = magic + bytes([version]) + body
    return data + zlib.crc32(data).to_bytes(4, "little")


def unseal(magic: bytes, data: bytes, what: str) -> bytes:
    data = bytes(data)
    if not data.startswith(magic):
        raise DataError(f"this is not {what}")
    if len(data) < len(magic) + 5 or zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise DataError(f"{what} is truncated or damaged: its checksum does not match")
    if not 1 <= data[len(magic)] <= 1 + (magic in (SET_MAGIC, _MAGIC)):
        raise DataError(
            f"{what} has format version {data[len(magic)]}; upgrade beam-quantiles to read it"
        )
    return data[len(magic) + 1 : -4]


def to_bytes(summary: Sketch) -> bytes:
    entries = summary.flushed()
    totals = (
        summary.epsilon,
        summary.total_weight,
        summary.count,
        summary.missing,
        summary.invalid_weights,
    )
    size, name, flags = len(entries.values), types.name_of(summary.type).encode(), 0
    arrays = 4 if not entries.exact else 2 if np.count_nonzero(entries.weight != 1) else 1
    words = np.empty((arrays, size), "<u8")
    words[0] = entries.values.view(reference.UNSIGNED[entries.values.itemsize])
    if arrays > 1:
        words[1:].view("<f8")[:] = entries[2 : arrays + 1]
    if words.size < _SMALL:
        payload = words.tobytes()
    else:
        flags, books = _COMPRESSED, words[1:].view("<f8")
        if summary.total_weight < 2.0**53 and not np.count_nonzero(books != np.floor(books)):
            flags |= _WHOLE_WEIGHTS
            words[1:] = books.astype(np.int64)
        words[0, 1:] -= words[0, :-1]
        # With the same byte of every word side by side, the bytes that hardly vary compress to
        # nothing.
        planes, as_bytes = (
            np.zeros((arrays, 8, size), np.uint8),
            words.view(np.uint8).reshape(arrays, size, 8),
        )
        for array, largest in enumerate(np.maximum.reduce(words, axis=1).tolist()):
            used = (largest.bit_length() + 7) // 8
            planes[array, :used] = as_bytes[array, :, :used].T
        payload = _ZSTD.compress(planes, asbytes=True)
    body = _HEAD.pack(*totals, size, arrays, flags, len(name)) + name + payload
    implied = implied_missing_weight(summary.missing, summary.count, summary.total_weight)
    if summary.tails == NO_TAILS and repr(float(summary.missing_weight)) == repr(implied):
        return seal(_MAGIC, body)
    return seal(_MAGIC, _MORE.pack(summary.tails, summary.missing_weight) + body, 2)


def implied_missing_weight(missing: int, count: int, total_weight: float) -> float:
    """Where it is not stored: 1 for each missing value if the others weigh that, and otherwise not
    known.
    """
    return float(missing) if total_weight == count or not missing else math.nan


def from_bytes(data: bytes) -> Sketch:
    body = unseal(_MAGIC, data, "a saved quantile summary")
    try:
        more, body = (
            (_MORE.unpack_from(body), body[_MORE.size :]) if data[len(_MAGIC)] > 1 else (None, body)
        )
        epsilon, total, count, missing, invalid, size, arrays, flags, length = _HEAD.unpack_from(
            body
        )
        tails, missing_weight = more or (NO_TAILS, implied_missing_weight(missing, count, total))
        kind, dtype = _type_named(body[_HEAD.size : _HEAD.size + length])
        payload = body[_HEAD.size + length :]
        if size > min(count, 1 << 15 << len(payload).bit_length()) or (count and not size):
            raise ValueError("its size is impossible")
        if (
            arrays not in (1, 2, 4)
            or not (0 <= epsilon < 1 and 0 <= total < np.inf and 0 < tails <= 1)
            or missing_weight < 0
        ):
            raise ValueError("its totals are out of range")
        whole = bool(flags & _WHOLE_WEIGHTS)
        if flags & _COMPRESSED:
            planes = np.ndarray(
                (arrays, 8, size), np.uint8, _ZSTD.decompress(payload, 8 * arrays * size, True)
            )
            values, books, rising, sums = kernels.choose(size).decode(planes, dtype, whole)
        else:
            words = np.frombuffer(payload, "<u8").reshape(arrays, size)
            values, books, rising, sums = reference.decode_words(words, dtype, whole)
        if not rising:
            raise ValueError("its values are out of order")
        weight, above, below = sums if arrays == 4 else (sums[0] if sums else size, 0, 0)
        if not abs(weight + above - total) + abs(above - below) <= 1e-6 * total or (
            size and not total
        ):
            raise ValueError("its weights do not add up")
    except (struct.error, ValueError, OSError, MemoryError) as error:
        raise DataError(f"a saved quantile summary is malformed: {error}") from None
    kept = Entries(np.array([0, size]), values, *books).filled()
    return Sketch(epsilon, total, count, missing, invalid, kind, kept, tails, missing_weight)


@functools.lru_cache(maxsize=256)
def _type_named(name: bytes) -> tuple[pa.DataType, np.dtype]:
    if (kind := types.from_name(name.decode())) == types.CATEGORY:
        raise ValueError("categories have no quantiles")
    return kind, types.storage_dtype(kind)
