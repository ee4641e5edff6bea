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
    if not buckets.size:
        return
    # A flat view and two steps serve rows-first and features-first input alike, without a copy.
    num_rows, num_features = buckets.shape
    row_stride, feature_stride = buckets.strides
    item_size = buckets.itemsize
    if row_stride == item_size < feature_stride and not feature_stride % item_size:
        row_step = 1
        feature_step = feature_stride // item_size
    else:
        buckets = np.ascontiguousarray(buckets)
        row_step = num_features
        feature_step = 1
    span = (num_rows - 1) * row_step + (num_features - 1) * feature_step + 1
    flat = readonly(np.lib.stride_tricks.as_strided(buckets, (span,), (item_size,)))

    add = _many_logits
    if sums.shape[3] == 4:
        add = _one_logit
        gradients = gradients[:, 0]
        hessians = hessians[:, 0]
    nodes_if_many = readonly(nodes) if len(sums) > 1 else None
    add(sums, flat, row_step, feature_step, nodes_if_many, readonly(gradients), readonly(hessians))


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    _scatter(sums, readonly(places), readonly(rows), readonly(vectors))


def sum_runs(packed: np.ndarray, bits: int, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = _count_runs(packed, bits)
    ids = np.empty(count, np.int64)
    sums = np.zeros((count, vectors.shape[1]))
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
    width = sums.shape[1]
    place = -1
    last_id = -1
    for number in packed:
        place += number >> bits != last_id
        last_id = number >> bits
        row = uint64(number & ((1 << bits) - 1))
        ids[uint64(place)] = last_id
        for lane in range(0, width, 4):
            address = np.int64(sums.ctypes.data) + 8 * (place * width + lane)
            _add_four(address, _four_from(vectors, row, lane))


@kernel
def _four_from(vectors: np.ndarray, row: int, lane: int) -> tuple[float, ...]:
    return (
        vectors[row, lane],
        vectors[row, lane + 1],
        vectors[row, lane + 2],
        vectors[row, lane + 3],
    )


@intrinsic
def _add_four(_: Any, address: Any, four: Any) -> Any:
    """Adds four float64 to those at an address, as the one instruction that numba does not find."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, addends = arguments
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), 4), None)
        for lane in range(4):
            addend = builder.extract_value(addends, lane)
            vector = builder.insert_element(vector, addend, ir.IntType(32)(lane))
        pointer = builder.inttoptr(target, vector.type.as_pointer())
        total = builder.fadd(builder.load(pointer, align=8), vector)
        builder.store(total, pointer, align=8)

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
    _, features, slots, _ = sums.shape
    start, end, row_step, feature_step = rows
    bin_bytes = 32
    feature_bytes = bin_bytes * slots
    base = np.int64(sums.ctypes.data) + first * feature_bytes
    for row in range(start, end):
        address = base if nodes is None else base + nodes[uint64(row)] * features * feature_bytes
        gradient = np.float64(gradients[uint64(row)])
        four = gradient, np.float64(hessians[uint64(row)]), 1.0, gradient * gradient
        first_cell = row * row_step + first * feature_step
        for i in range(len(group)):
            slot = _wrapped(buckets[uint64(first_cell + i * feature_step)], slots)
            _add_four(address + i * feature_bytes + bin_bytes * slot, four)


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
    logits = gradients.shape[1]
    entries = hessians.shape[1]
    vector = np.zeros(width)
    vector[logits + entries] = 1.0  # counts the row
    for row in range(len(gradients)):
        for i in range(logits):
            vector[i] = gradients[row, i]
            vector[logits + entries + 1 + i] = vector[i] * vector[i]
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
    for i in range(len(places)):
        address = np.int64(sums.ctypes.data) + places[i] * 8 * width
        for lane in range(0, width, 4):
            _add_four(address + 8 * lane, _four_from(vectors, rows[i], lane))
