"""The kernels in numba; `twins` documents them.

Only the plain functions are for callers: Beam would pickle a numba function by value and compile it again.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import int32, uint32, uint64
from numba.extending import intrinsic

_CHUNK = 512  # values searched side by side
_ROWS = 2_048  # whose buckets and statistics stay in the cache while all features are added


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(nogil=True)(function)


def _input(array: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that each kernel is compiled once per dtype and not per memory layout."""
    view = np.require(array, requirements=("C", "A")).view()
    view.flags.writeable = False
    return view


def search(values: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    if not len(boundaries):
        return np.zeros(len(values), np.int32)
    found = np.empty(len(values), np.int32)
    _search(_input(values), _input(boundaries), found)
    return found


def sift(
    values: np.ndarray, weights: np.ndarray | None, pivots: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    cell_of, cells = search(values, pivots), np.zeros(len(room))
    _tally(_input(values), None if weights is None else _input(weights), _input(pivots), cell_of, cells)
    full = cells > room
    cells[full] = 0.0
    refused = _positions(cell_of, full) if full.any() else slice(0)
    return cells, values[refused], None if weights is None else weights[refused]


def histogram(sums: np.ndarray, buckets: np.ndarray, nodes: np.ndarray, vectors: np.ndarray) -> None:
    # A flat view and two strides serve rows-first and features-first input alike, without a copy.
    if buckets.strides[0] == buckets.itemsize < buckets.strides[1] and not buckets.strides[1] % buckets.itemsize:
        strides = 1, buckets.strides[1] // buckets.itemsize
    else:
        buckets, strides = np.ascontiguousarray(buckets), (buckets.shape[1], 1)
    if buckets.size:
        span = (len(buckets) - 1) * strides[0] + (buckets.shape[1] - 1) * strides[1] + 1
        flat = np.lib.stride_tricks.as_strided(buckets, (span,), (buckets.itemsize,))
        _histogram(sums, _input(flat), *strides, _input(nodes), _input(vectors))


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    _scatter(sums, _input(places), _input(rows), _input(vectors))


@_kernel
def _slot(value: float, origin: float, scale: float, last: float) -> int:
    """The value's slot on an even grid. It never falls as the value rises, and is in range even for NaN."""
    position: Any = (np.float64(value) - origin) * scale
    position = position if position > 0.0 else 0.0
    return int32(position if position < last else last)


@_kernel
def _search(values: np.ndarray, boundaries: np.ndarray, found: np.ndarray) -> None:
    # An even grid over the boundaries says where each search starts. That leaves a binary search among the
    # boundaries of one slot, which has no branch and takes each step for many values side by side.
    count = len(boundaries)
    last = min(4 * count, len(values))
    origin = np.float64(boundaries[count // 128])
    width = np.float64(boundaries[count - 1 - count // 128]) - origin
    scale = last / width if width > 0.0 else 0.0
    starts, crowd = np.zeros(last + 2, np.int32), 0
    for boundary in boundaries:
        starts[_slot(boundary, origin, scale, last) + 1] += 1
    for slot in range(last + 1):
        crowd = max(crowd, starts[slot + 1])
        starts[slot + 1] += starts[slot]
    depth = 0
    while (1 << depth) <= crowd:
        depth += 1
    padded = np.full(count + (1 << depth), boundaries[-1])
    padded[:count] = boundaries
    for first in range(0, len(values), _CHUNK):
        x, at = values[first : first + _CHUNK], found[first : first + _CHUNK]
        for i in range(len(x)):
            at[i] = _slot(x[i], origin, scale, last)
        for i in range(len(x)):
            at[i] = starts[uint32(at[i])]
        for bit in range(depth - 1, -1, -1):
            ahead = padded[(1 << bit) - 1 :]
            for i in range(len(x)):
                at[i] += int32(ahead[uint32(at[i])] <= x[i]) << int32(bit)
        for i in range(len(x)):
            at[i] = min(at[i], count)


@_kernel
def _tally(
    values: np.ndarray, weights: np.ndarray | None, pivots: np.ndarray, cell_of: np.ndarray, cells: np.ndarray
) -> None:
    """Turns each search result in `cell_of` into the value's cell, and adds its weight there."""
    for i in range(len(values)):
        at_or_below = cell_of[i]
        cell = uint64(2 * at_or_below - (pivots[uint64(max(at_or_below - 1, 0))] == values[i]))
        cell_of[i] = cell
        cells[cell] += 1.0 if weights is None else weights[i]


@_kernel
def _positions(cell_of: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    positions, count = np.empty(len(cell_of), np.int64), 0
    for i in range(len(cell_of)):
        positions[uint64(count)] = i
        count += wanted[uint64(cell_of[i])]
    return positions[:count]


@intrinsic
def _add_four(_: Any, address: Any, four: Any) -> Any:
    """Adds a tuple of four float64 to those at an address, as one vector addition, which numba does not find."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.Constant(ir.VectorType(ir.DoubleType(), 4), None)
        for i in range(4):
            vector = builder.insert_element(vector, builder.extract_value(arguments[1], i), ir.IntType(32)(i))
        pointer = builder.inttoptr(arguments[0], vector.type.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), vector), pointer, align=8)

    return numba.void(numba.int64, numba.types.UniTuple(numba.float64, 4)), generate


@_kernel
def _histogram(
    sums: np.ndarray, buckets: np.ndarray, row_step: int, feature_step: int, nodes: np.ndarray, vectors: np.ndarray
) -> None:
    _, features, slots, width = sums.shape
    per_bucket, per_feature = 8 * width, 8 * width * slots  # in bytes
    for start in range(0, len(nodes), _ROWS):
        # Four features at a time: their histograms fit the first-level cache, and their additions overlap.
        for first in range(0, features, 4):
            for lane in range(0, width, 4):
                base, columns = (
                    np.int64(sums.ctypes.data) + first * per_feature + 8 * lane,
                    buckets[first * feature_step :],
                )
                lanes, group = vectors.ravel()[lane:], min(features - first, 4)
                for row in range(start, min(start + _ROWS, len(nodes))):
                    home, at = base + nodes[uint64(row)] * features * per_feature, row * width
                    four = lanes[uint64(at)], lanes[uint64(at + 1)], lanes[uint64(at + 2)], lanes[uint64(at + 3)]
                    for i in range(4):
                        if i < group:
                            bucket = np.int64(columns[uint64(row * row_step + i * feature_step)])
                            _add_four(home + i * per_feature + (bucket + (slots & (bucket >> 63))) * per_bucket, four)


@_kernel
def _scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    width = sums.shape[1]
    for lane in range(0, width, 4):
        base = np.int64(sums.ctypes.data) + 8 * lane
        for i in range(len(places)):
            row = rows[i]
            four = vectors[row, lane], vectors[row, lane + 1], vectors[row, lane + 2], vectors[row, lane + 3]
            _add_four(base + places[i] * 8 * width, four)
