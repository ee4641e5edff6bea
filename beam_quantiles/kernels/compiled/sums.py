"""Adding up gradient statistics."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import uint64
from numba.extending import intrinsic

from beam_quantiles.kernels.compiled.calling import kernel, readonly

_ROWS = 4_096  # whose buckets and statistics stay in the cache while all features are added


def histogram(
    sums: np.ndarray,
    buckets: np.ndarray,
    nodes: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    # A flat view and two strides serve rows-first and features-first input alike, without a copy.
    if (
        buckets.strides[0] == buckets.itemsize < buckets.strides[1]
        and not buckets.strides[1] % buckets.itemsize
    ):
        strides = 1, buckets.strides[1] // buckets.itemsize
    else:
        buckets, strides = np.ascontiguousarray(buckets), (buckets.shape[1], 1)
    if buckets.size:
        span = (len(buckets) - 1) * strides[0] + (buckets.shape[1] - 1) * strides[1] + 1
        flat = np.lib.stride_tricks.as_strided(buckets, (span,), (buckets.itemsize,))
        add = _many_logits
        if sums.shape[3] == 4:
            add, gradients, hessians = _one_logit, gradients[:, 0], hessians[:, 0]
        add(
            sums,
            readonly(flat),
            *strides,
            readonly(nodes) if len(sums) > 1 else None,
            readonly(gradients),
            readonly(hessians),
        )


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    _scatter(sums, readonly(places), readonly(rows), readonly(vectors))


def sum_runs(packed: np.ndarray, bits: int, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = _count_runs(packed, bits)
    ids, sums = np.empty(count, np.int64), np.zeros((count, vectors.shape[1]))
    _sum_runs(packed, bits, readonly(vectors), ids, sums)
    return ids, sums


@kernel
def _count_runs(packed: np.ndarray, bits: int) -> int:
    count = min(len(packed), 1)
    for i in range(len(packed) - 1):
        count += packed[i + 1] >> bits != packed[i] >> bits
    return count


@kernel
def _sum_runs(
    packed: np.ndarray, bits: int, vectors: np.ndarray, ids: np.ndarray, sums: np.ndarray
) -> None:
    width, place, last = sums.shape[1], -1, -1
    for word in packed:
        place, last, row = (
            place + (word >> bits != last),
            word >> bits,
            uint64(word & ((1 << bits) - 1)),
        )
        ids[uint64(place)] = last
        for lane in range(0, width, 4):
            four = (
                vectors[row, lane],
                vectors[row, lane + 1],
                vectors[row, lane + 2],
                vectors[row, lane + 3],
            )
            _add_four(np.int64(sums.ctypes.data) + 8 * (place * width + lane), four)


@intrinsic
def _add_four(_: Any, address: Any, four: Any) -> Any:
    """Adds a tuple of four float64 to those at an address, as one vector addition, which numba does
    not find.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), 4), None)
        for i in range(4):
            vector = builder.insert_element(
                vector, builder.extract_value(arguments[1], i), ir.IntType(32)(i)
            )
        pointer = builder.inttoptr(arguments[0], vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)

    return numba.void(numba.int64, numba.types.UniTuple(numba.float64, 4)), generate


@kernel
def _one_logit(
    sums: np.ndarray,
    buckets: np.ndarray,
    row_step: int,
    feature_step: int,
    nodes: np.ndarray | None,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    features = sums.shape[1]
    for start in range(0, len(gradients), _ROWS):
        rows = start, min(start + _ROWS, len(gradients)), row_step, feature_step
        # Four features go together: their histograms fit the first-level cache, and their additions
        # overlap.
        for first in range(0, features - 3, 4):
            _add_features(sums, buckets, nodes, gradients, hessians, rows, first, (0, 1, 2, 3))
        for first in range(features // 4 * 4, features):
            _add_features(sums, buckets, nodes, gradients, hessians, rows, first, (0,))


@kernel
def _add_features(
    sums: np.ndarray,
    buckets: np.ndarray,
    nodes: np.ndarray | None,
    gradients: np.ndarray,
    hessians: np.ndarray,
    rows: tuple[int, int, int, int],
    first: int,
    group: tuple[int, ...],
) -> None:
    """The length of `group` is part of its type, so the loop over it is unrolled."""
    (_, features, slots, _), (start, end, row_step, feature_step) = sums.shape, rows
    per_feature = 32 * slots  # in bytes
    base = np.int64(sums.ctypes.data) + first * per_feature
    for row in range(start, end):
        home = base if nodes is None else base + nodes[uint64(row)] * features * per_feature
        four = np.float64(gradients[uint64(row)]), np.float64(hessians[uint64(row)]), 1.0, 0.0
        at = row * row_step + first * feature_step
        for i in range(len(group)):
            _add_four(
                home
                + i * per_feature
                + 32 * _wrapped(buckets[uint64(at + i * feature_step)], slots),
                four,
            )


@kernel
def _many_logits(
    sums: np.ndarray,
    buckets: np.ndarray,
    row_step: int,
    feature_step: int,
    nodes: np.ndarray | None,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    _, features, slots, width = sums.shape
    logits, entries, vector = gradients.shape[1], hessians.shape[1], np.zeros(width)
    vector[logits + entries] = 1.0
    for row in range(len(gradients)):
        for i in range(logits):
            vector[i] = gradients[row, i]
        for i in range(entries):
            vector[logits + i] = hessians[row, i]
        first = 0 if nodes is None else nodes[row] * features
        for feature in range(features):
            bucket = _wrapped(buckets[uint64(row * row_step + feature * feature_step)], slots)
            address = np.int64(sums.ctypes.data) + ((first + feature) * slots + bucket) * 8 * width
            for i in range(0, width, 4):
                _add_four(address + 8 * i, (vector[i], vector[i + 1], vector[i + 2], vector[i + 3]))


@kernel
def _wrapped(bucket: int, slots: int) -> int:
    """The bucket, with -1 as the last slot, found without a branch."""
    return np.int64(bucket) + (slots & (np.int64(bucket) >> 63))  # type: ignore[return-value]


@kernel
def _scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    width = sums.shape[1]
    for lane in range(0, width, 4):
        base = np.int64(sums.ctypes.data) + 8 * lane
        for i in range(len(places)):
            row = rows[i]
            four = (
                vectors[row, lane],
                vectors[row, lane + 1],
                vectors[row, lane + 2],
                vectors[row, lane + 3],
            )
            _add_four(base + places[i] * 8 * width, four)
