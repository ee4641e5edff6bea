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


def histogram(
    sums: np.ndarray, buckets: np.ndarray, nodes: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
) -> None:
    # A flat view and two strides serve rows-first and features-first input alike, without a copy.
    if buckets.strides[0] == buckets.itemsize < buckets.strides[1] and not buckets.strides[1] % buckets.itemsize:
        strides = 1, buckets.strides[1] // buckets.itemsize
    else:
        buckets, strides = np.ascontiguousarray(buckets), (buckets.shape[1], 1)
    if buckets.size:
        span = (len(buckets) - 1) * strides[0] + (buckets.shape[1] - 1) * strides[1] + 1
        flat = np.lib.stride_tricks.as_strided(buckets, (span,), (buckets.itemsize,))
        _histogram(
            sums,
            _input(flat),
            *strides,
            _input(nodes[: len(nodes) if len(sums) > 1 else 0]),
            _input(gradients),
            _input(hessians),
        )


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
    starts, crowd, crowded = np.zeros(last + 2, np.int32), 0, 0
    for boundary in boundaries:
        starts[_slot(boundary, origin, scale, last) + 1] += 1
    for slot in range(last + 1):
        crowd = max(crowd, starts[slot + 1])
        crowded += starts[slot + 1] if starts[slot + 1] > 2 else 0
        starts[slot + 1] += starts[slot]
    depth = 0
    while (1 << depth) <= crowd:
        depth += 1
    padded = np.full(count + (1 << depth) + 2, boundaries[-1])
    padded[:count] = boundaries
    for first in range(0, len(values), _CHUNK):
        x, at = values[first : first + _CHUNK], found[first : first + _CHUNK]
        for i in range(len(x)):
            at[i] = _slot(x[i], origin, scale, last)
        if 16 * crowded < count:
            _finish_nearby(x, at, starts, padded)
            continue
        for i in range(len(x)):
            at[i] = starts[uint32(at[i])]
        for bit in range(depth - 1, -1, -1):
            ahead = padded[(1 << bit) - 1 :]
            for i in range(len(x)):
                at[i] += int32(ahead[uint32(at[i])] <= x[i]) << int32(bit)
        for i in range(len(x)):
            at[i] = min(at[i], count)


@_kernel
def _finish_nearby(values: np.ndarray, at: np.ndarray, starts: np.ndarray, padded: np.ndarray) -> None:
    """From slots in `at` to search results, where few slots have more than two boundaries."""
    for i in range(len(values)):
        value, slot = values[i], uint32(at[i])
        first = uint64(starts[slot])
        if padded[first + uint64(2)] <= value:
            at[i] = first + np.searchsorted(padded[first : starts[slot + 1]], value, "right")
        else:
            at[i] = first + uint64(padded[first] <= value) + uint64(padded[first + uint64(1)] <= value)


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
    sums: np.ndarray,
    buckets: np.ndarray,
    row_step: int,
    feature_step: int,
    nodes: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
) -> None:
    """`nodes` is empty if there is only one."""
    _, features, slots, width = sums.shape
    logits, entries = gradients.shape[1], hessians.shape[1]
    vectors, zeros = np.zeros((min(_ROWS, len(gradients)), width)), np.zeros(min(_ROWS, len(gradients)), np.int64)
    vectors[:, logits + entries] = 1.0
    # With one logit, four features go together: their histograms fit the first-level cache, and additions overlap.
    grouped = features // 4 * 4 if width == 4 else 0
    for start in range(0, len(gradients), _ROWS):
        size = min(_ROWS, len(gradients) - start)
        some_nodes, some_vectors = zeros[:size], vectors[:size]
        for row in range(size if len(nodes) else 0):
            some_nodes[row] = nodes[uint64(start + row)]
        for column, matrix in ((0, gradients), (logits, hessians)):
            for i in range(matrix.shape[1]):
                for row in range(size):
                    vectors[row, uint64(column + i)] = matrix[uint64(start + row), i]
        for first in range(0, grouped, 4):
            columns = buckets[start * row_step + first * feature_step :]
            _add_four_features(sums, first, columns, row_step, feature_step, some_nodes, some_vectors)
        for feature in range(grouped, features):
            places = some_nodes * features * slots + feature * slots
            for row in range(len(places)):
                places[row] += _wrapped(buckets[uint64((start + row) * row_step + feature * feature_step)], slots)
            _scatter(sums.reshape(-1, width), places, np.arange(len(places)), some_vectors)


@_kernel
def _add_four_features(
    sums: np.ndarray,
    first: int,
    columns: np.ndarray,
    row_step: int,
    feature_step: int,
    nodes: np.ndarray,
    vectors: np.ndarray,
) -> None:
    _, features, slots, _ = sums.shape
    per_feature = 32 * slots  # in bytes
    base = np.int64(sums.ctypes.data) + first * per_feature
    per_node = features * per_feature
    a, b, c, d = columns, columns[feature_step:], columns[2 * feature_step :], columns[3 * feature_step :]
    for row in range(len(nodes)):
        home, at = base + nodes[row] * per_node, uint64(row * row_step)
        four = vectors[row, 0], vectors[row, 1], vectors[row, 2], vectors[row, 3]
        found = _wrapped(a[at], slots), _wrapped(b[at], slots), _wrapped(c[at], slots), _wrapped(d[at], slots)
        for i in range(4):
            _add_four(home + i * per_feature + 32 * found[i], four)


@_kernel
def _wrapped(bucket: int, slots: int) -> int:
    """The bucket, with -1 as the last slot, found without a branch."""
    return np.int64(bucket) + (slots & (np.int64(bucket) >> 63))  # type: ignore[return-value]


@_kernel
def _scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    width = sums.shape[1]
    for lane in range(0, width, 4):
        base = np.int64(sums.ctypes.data) + 8 * lane
        for i in range(len(places)):
            row = rows[i]
            four = vectors[row, lane], vectors[row, lane + 1], vectors[row, lane + 2], vectors[row, lane + 3]
            _add_four(base + places[i] * 8 * width, four)
