"""The bytes of a saved summary. `docs/reference/formats.md` draws the layout."""

import functools
import math
import struct
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles import kernels
from beam_quantiles.columns import types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import reference
from beam_quantiles.sketch import moments
from beam_quantiles.sketch.entries import NO_TAILS, Entries
from beam_quantiles.sketch.moments import Moments
from beam_quantiles.sketch.snapshot import Snapshot
from beam_quantiles.stored.sealing import seal, unseal

_MAGIC = b"BQQS"
_HEAD = struct.Struct("<ddQQQQBBB")
_SINCE_VERSION_2 = struct.Struct("<dd")  # the tails, and the weight of the missing values
_SINCE_VERSION_3 = struct.Struct("<dd")  # the moments that it carries
_REST = struct.Struct("<d")  # what rounding took from the mean, since version 4
_VERSION = 4
# Flags.
_COMPRESSED = 1
_WHOLE_WEIGHTS = 2
_HAS_REST = 4
_FEWEST_WORDS_TO_COMPRESS = 256
_FEWEST_FOR_TWO_FRAMES = 512  # entries
_NOISY_PLANES = 5
_ZSTD = pa.Codec("zstd", compression_level=1)


class _Head(NamedTuple):
    epsilon: float
    total_weight: float
    num_values: int
    missing: int
    invalid_weights: int
    num_entries: int
    num_arrays: int  # 1 for values alone, 2 with weights, 5 with gaps (4 before version 4)
    flags: int
    name_length: int  # of the values' type


def to_bytes(summary: Snapshot) -> bytes:
    words = _as_words(summary.kept)
    num_arrays, num_entries = words.shape
    if words.size < _FEWEST_WORDS_TO_COMPRESS:
        flags = 0
        payload = words.tobytes()
    else:
        flags, payload = _compressed(words, summary.total_weight)

    if summary.carried.rest:
        flags |= _HAS_REST
        payload = _REST.pack(summary.carried.rest) + payload

    type_name = summary.type.name.encode()
    head = _HEAD.pack(
        summary.epsilon,
        summary.total_weight,
        summary.count,
        summary.missing,
        summary.invalid_weights,
        num_entries,
        num_arrays,
        flags,
        len(type_name),
    )
    start = _SINCE_VERSION_3.pack(summary.carried.mean, summary.carried.std)
    start += _SINCE_VERSION_2.pack(summary.tails, summary.missing_weight)
    return seal(_MAGIC, _VERSION, start + head + type_name + payload)


def from_bytes(data: bytes) -> Snapshot:
    version, body = unseal(_MAGIC, _VERSION, data, "a saved quantile summary")
    try:
        carried = moments.NOT_KNOWN
        if version >= 3:
            carried = Moments(*_SINCE_VERSION_3.unpack_from(body))
            body = body[_SINCE_VERSION_3.size :]
        if carried.std < 0:
            raise ValueError("its standard deviation is negative")
        if version == 1:
            head = _Head._make(_HEAD.unpack_from(body))
            tails = NO_TAILS
            missing_weight = implied_missing_weight(
                head.missing, head.num_values, head.total_weight
            )
        else:
            tails, missing_weight = _SINCE_VERSION_2.unpack_from(body)
            body = body[_SINCE_VERSION_2.size :]
            head = _Head._make(_HEAD.unpack_from(body))
        name_end = _HEAD.size + head.name_length
        dtype, storage_dtype = _type_named(body[_HEAD.size : name_end])
        payload = body[name_end:]
        if head.flags & _HAS_REST:
            [rest] = _REST.unpack_from(payload)
            carried = carried._replace(rest=rest)
            payload = payload[_REST.size :]
        _check_head(head, tails, missing_weight, len(payload))
        entries = _decoded(head, payload, storage_dtype)
    except (struct.error, ValueError, OSError, MemoryError) as error:
        raise DataError(f"a saved quantile summary is malformed: {error}") from None
    return Snapshot(
        type=dtype,
        kept=entries,
        carried=moments.to_carry(entries, carried),
        count=head.num_values,
        total_weight=head.total_weight,
        epsilon=head.epsilon,
        tails=tails,
        missing=head.missing,
        missing_weight=missing_weight,
        invalid_weights=head.invalid_weights,
    )


def implied_missing_weight(missing: int, count: int, total_weight: float) -> float:
    """Where it is not stored, each missing value weighs 1 if the others do. Or it is not known."""
    is_known = total_weight == count or not missing
    return float(missing) if is_known else math.nan


def _as_words(entries: Entries) -> np.ndarray:
    """A row of 64-bit words for the values, and one for each array of weights that is needed."""
    if not entries.exact:
        weights = [entries.weight, entries.above, entries.below, entries.filled().under_edge]
    elif entries.weight is not None and np.count_nonzero(entries.weight != 1):
        weights = [entries.weight]
    else:
        weights = []
    words = np.empty((1 + len(weights), len(entries.values)), "<u8")
    words[0] = entries.values.view(reference.UNSIGNED[entries.values.itemsize])
    if weights:
        words[1:].view("<f8")[:] = weights
    return words


def _compressed(words: np.ndarray, total_weight: float) -> tuple[int, bytes]:
    """The flags and the payload. It overwrites the words."""
    flags = _COMPRESSED
    weights = words[1:].view("<f8")
    if total_weight < 2.0**53 and not np.count_nonzero(weights != np.floor(weights)):
        flags |= _WHOLE_WEIGHTS
        words[1:] = weights.astype(np.int64)
    words[0, 1:] -= words[0, :-1]

    # With the same byte of every word side by side, the bytes that hardly vary compress to nothing.
    num_arrays, num_entries = words.shape
    as_bytes = words.view(np.uint8).reshape(num_arrays, num_entries, 8)
    planes = np.zeros((num_arrays, 8, num_entries), np.uint8)
    for array, largest in enumerate(np.maximum.reduce(words, axis=1).tolist()):
        bytes_used = (largest.bit_length() + 7) // 8
        planes[array, :bytes_used] = as_bytes[array, :, :bytes_used].T
    if num_entries < _FEWEST_FOR_TWO_FRAMES:
        return flags, _ZSTD.compress(planes, asbytes=True)
    # The lowest bytes of floats are noise. In a frame of their own they are only copied.
    all_planes = planes.reshape(-1, num_entries)
    frames = all_planes[:_NOISY_PLANES], all_planes[_NOISY_PLANES:]
    return flags, b"".join(_ZSTD.compress(frame, asbytes=True) for frame in frames)


def _check_head(head: _Head, tails: float, missing_weight: float, payload_size: int) -> None:
    most_that_zstd_gives = 1 << 15 << payload_size.bit_length()  # it expands 2**15 times at most
    too_many = head.num_entries > min(head.num_values, most_that_zstd_gives)
    if too_many or ((head.num_values or head.num_arrays > 2) and not head.num_entries):
        raise ValueError("its size is impossible")
    limits_are_valid = 0 <= head.epsilon < 1 and 0 < tails <= 1
    weights_are_valid = 0 <= head.total_weight < np.inf and not missing_weight < 0  # it may be NaN
    if head.num_arrays not in (1, 2, 4, 5) or not limits_are_valid or not weights_are_valid:
        raise ValueError("its totals are out of range")


def _decoded(head: _Head, payload: bytes, dtype: np.dtype) -> Entries:
    size = head.num_entries
    are_whole = bool(head.flags & _WHOLE_WEIGHTS)
    if head.flags & _COMPRESSED:
        unpacked = _ZSTD.decompress(payload, 8 * head.num_arrays * size, True)
        planes = np.ndarray((head.num_arrays, 8, size), np.uint8, unpacked)
        values, weights, are_rising, sums = kernels.choose(size).decode(planes, dtype, are_whole)
    else:
        words = np.frombuffer(payload, "<u8").reshape(head.num_arrays, size)
        values, weights, are_rising, sums = reference.decode_words(words, dtype, are_whole)
    if not are_rising:
        raise ValueError("its values are out of order")

    # The weight in the gaps is counted twice, as `above` and as `below`.
    own_weight = sums[0] if sums else size
    above, below = sums[1:3] or (0, 0)
    discrepancy = abs(own_weight + above - head.total_weight) + abs(above - below)
    adds_up = discrepancy <= 1e-6 * head.total_weight  # and is not NaN
    if not adds_up or math.isnan(sum(sums)) or (size and not head.total_weight):
        raise ValueError("its weights do not add up")
    entries = Entries(np.array([0, size]), values, *weights)
    has_edges = entries.under_edge is not None
    if has_edges and (entries.below[0] or np.count_nonzero(entries.under_edge > entries.below)):
        raise ValueError("it has more weight under an edge than can be there")
    return entries


@functools.lru_cache(maxsize=256)
def _type_named(name: bytes) -> tuple[ValueType, np.dtype]:
    dtype = ValueType.named(name.decode())
    if dtype == types.CATEGORY:
        raise ValueError("categories have no quantiles")
    return dtype, dtype.storage_dtype
