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

from beam_quantiles.core.kernels.twins import UNSIGNED, Decoded

LONGEST_NETWORK = 64
_LANES = 96  # rows that go through a network side by side
_CHUNK = 512  # values searched side by side
_ROWS = 4_096  # whose buckets and statistics stay in the cache while all features are added


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(nogil=True, error_model="numpy")(function)


def _input(array: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that each kernel is compiled once per dtype and not per memory layout."""
    view = array.view() if array.flags.c_contiguous and array.flags.aligned else array.copy()
    view.setflags(write=False)
    return view


def search(values: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    if not len(boundaries):
        return np.zeros(len(values), np.int32)
    # Nothing is filled in here: each NumPy call would hand the GIL to another thread and wait to get it back.
    found, padded = np.empty(len(values), np.int32), np.empty(3 * len(boundaries) + 2, boundaries.dtype)
    starts = np.empty(min(4 * len(boundaries), len(values)) + 2, np.int32)
    _search(_input(values), _input(boundaries), padded, starts, found)
    return found


def sift(
    values: np.ndarray, weights: np.ndarray | None, pivots: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    cell_of, cells = search(values, pivots), np.empty(len(room))
    count = _tally(_input(values), None if weights is None else _input(weights), _input(pivots), room, cell_of, cells)
    refused = cell_of[:count]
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
        kernel = _many_logits
        if sums.shape[3] == 4:
            kernel, gradients, hessians = _one_logit, gradients[:, 0], hessians[:, 0]
        kernel(
            sums, _input(flat), *strides, _input(nodes) if len(sums) > 1 else None, _input(gradients), _input(hessians)
        )


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    _scatter(sums, _input(places), _input(rows), _input(vectors))


def prune(weight: np.ndarray, above: np.ndarray, below: np.ndarray, limit: float) -> tuple[np.ndarray, ...]:
    kept, books = np.empty(len(weight), np.int64), np.empty((3, len(weight)))
    count = _prune(_input(weight), _input(above), _input(below), limit, kept, books)
    return kept[:count], *books[:, :count].copy()


def merge(
    values: np.ndarray, weight: np.ndarray, above: np.ndarray, below: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, ...]:
    runs, orders = np.empty((2, len(values)), values.dtype), np.empty((2, len(values)), np.int64)
    runs[0], orders[0], edges = values, np.arange(len(values)), np.add.accumulate(np.append(0, sizes))
    side = _merge_runs(runs, orders, edges)
    values, books = runs[side], np.empty((3, len(values)))
    count = _sum_equal(values, orders[side], weight, above, below, books)
    return values[:count].copy(), books[0, :count], books[1, :count], books[2, :count]


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    arrays, _, size = planes.shape
    values, books, sums = np.empty(size, dtype), np.empty((arrays - 1, size)), np.empty(arrays - 1)
    rising = _decode(planes, whole, values, values.view(UNSIGNED[dtype.itemsize]), books, books.view(np.int64), sums)
    return values, books, rising, sums.tolist()


def select(rows: np.ndarray, k: int, network: np.ndarray) -> np.ndarray:
    found, wires = np.empty(len(rows), rows.dtype), np.zeros((rows.shape[1] + 2) * _LANES, rows.dtype)
    _select(_input(rows).reshape(-1), k, network, np.arange(0, len(wires), _LANES, dtype=np.uint64), wires, found)
    return found


@_kernel
def _select(
    flat: np.ndarray, k: int, network: np.ndarray, places: np.ndarray, wires: np.ndarray, found: np.ndarray
) -> None:
    """`places` says where in `wires` each position's lanes are, and then where two spare sets are."""
    length = len(places) - 2
    for start in range(0, len(found), _LANES):
        size = min(_LANES, len(found) - start)
        for position in range(length):
            places[position] = position * _LANES
        low, high = uint64(length * _LANES), uint64((length + 1) * _LANES)
        for lane in range(size):
            for position in range(length):
                wires[uint64(position * _LANES + lane)] = flat[uint64((start + lane) * length + position)]
        for step in range(len(network)):
            i, j = uint64(network[step, 0]), uint64(network[step, 1])
            first, second = places[i], places[j]
            # The results go to the spares: written in place they become masked stores, which some CPUs are slow at.
            for lane in range(uint64(_LANES)):
                a, b = wires[first + lane], wires[second + lane]
                swap = (b < a) | (a != a)
                wires[low + lane], wires[high + lane] = b if swap else a, a if swap else b
            places[i], places[j], low, high = low, high, first, second
        for lane in range(size):
            found[uint64(start + lane)] = wires[places[k] + uint64(lane)]


@_kernel
def _prune(
    weight: np.ndarray, above: np.ndarray, below: np.ndarray, limit: float, kept: np.ndarray, books: np.ndarray
) -> int:
    count, last = 0, len(weight) - 1
    surely = maybe = up = down = 0.0  # `up` and `down` are what is dropped since the last kept value
    allowed = -1.0
    for i in range(len(weight)):
        clipped = min(weight[i], 2 * limit) / limit
        surely += clipped + below[i] / limit
        maybe += clipped + above[i] / limit
        if maybe > allowed or i == last:
            if count:
                books[1, count - 1] += up
            kept[count], books[0, count], books[1, count], books[2, count] = i, weight[i], above[i], down + below[i]
            count, allowed, up, down = count + 1, surely + 1, 0.0, 0.0
        else:
            up += weight[i] + above[i]
            down += weight[i] + below[i]
    return count


@_kernel
def _merge_runs(runs: np.ndarray, orders: np.ndarray, edges: np.ndarray) -> int:
    """Merges neighbouring runs from one row of `runs` and `orders` into the other. Returns the row of the last."""
    side, step, last = 0, 1, len(edges) - 1
    while step < last:
        values, order, merged, merged_order = runs[side], orders[side], runs[1 - side], orders[1 - side]
        for run in range(0, last, 2 * step):
            i, j = uint64(edges[run]), uint64(edges[min(run + step, last)])
            middle, end = j, uint64(edges[min(run + 2 * step, last)])
            for to in range(i, end):
                right = uint64(values[j] < values[i]) if (i < middle) & (j < end) else uint64(i == middle)
                taken = i + right * (j - i)  # as arithmetic, because a branch here cannot be predicted
                merged[to], merged_order[to] = values[taken], order[taken]
                i, j = i + uint64(1) - right, j + right
        side, step = 1 - side, 2 * step
    return side


@_kernel
def _sum_equal(
    values: np.ndarray, order: np.ndarray, weight: np.ndarray, above: np.ndarray, below: np.ndarray, books: np.ndarray
) -> int:
    """Moves the distinct sorted values to the front, and counts them."""
    count = 0
    for i in range(len(values)):
        at = uint64(order[i])
        if not count or values[i] != values[uint64(count - 1)]:
            values[uint64(count)], books[0, count], books[1, count], books[2, count] = values[i], 0.0, 0.0, 0.0
            count += 1
        books[0, uint64(count - 1)] += weight[at]
        books[1, uint64(count - 1)] += above[at]
        books[2, uint64(count - 1)] += below[at]
    return count


@_kernel
def _word(planes: np.ndarray, array: int, i: int) -> int:
    word = uint64(0)
    for byte in range(8):
        word |= uint64(planes[array, byte, i]) << uint64(8 * byte)
    return word


@_kernel
def _decode(
    planes: np.ndarray,
    whole: bool,
    values: np.ndarray,
    value_bits: np.ndarray,
    books: np.ndarray,
    book_bits: np.ndarray,
    sums: np.ndarray,
) -> bool:
    for book in range(len(books)):
        for i in range(len(values)):
            book_bits[book, i] = _word(planes, book + 1, i)
        total, signs = 0.0, 0
        for i in range(len(values)):
            weight = np.float64(book_bits[book, i]) if whole else books[book, i]
            total, signs, books[book, i] = total + weight, signs | book_bits[book, i], weight
        sums[book] = total if signs >= 0 else np.nan
    for i in range(len(values)):
        value_bits[i] = _word(planes, 0, i)
    word, risen = uint64(0), 0
    for i in range(len(values)):
        word += value_bits[i]
        value_bits[i] = word
    for i in range(len(values) - 1):
        risen += values[i + 1] > values[i]
    return not len(values) or (risen == len(values) - 1 and values[0] == values[0])


@_kernel
def _slot(value: float, origin: float, scale: float, last: float) -> int:
    """The value's slot on an even grid. It never falls as the value rises, and is in range even for NaN."""
    position: Any = (np.float64(value) - origin) * scale
    position = position if position > 0.0 else 0.0
    return int32(position if position < last else last)


@_kernel
def _search(
    values: np.ndarray, boundaries: np.ndarray, padded: np.ndarray, starts: np.ndarray, found: np.ndarray
) -> None:
    # An even grid over the boundaries says where each search starts. That leaves a binary search among the
    # boundaries of one slot, which has no branch and takes each step for many values side by side.
    count, last = len(boundaries), len(starts) - 2
    for i in range(len(padded)):
        padded[i] = boundaries[min(i, count - 1)]
    for slot in range(len(starts)):
        starts[slot] = 0
    origin = np.float64(boundaries[count // 128])
    width = np.float64(boundaries[count - 1 - count // 128]) - origin
    scale = last / width if width > 0.0 else 0.0
    crowd = crowded = 0
    for boundary in boundaries:
        starts[_slot(boundary, origin, scale, last) + 1] += 1
    for slot in range(last + 1):
        crowd = max(crowd, starts[slot + 1])
        crowded += starts[slot + 1] if starts[slot + 1] > 2 else 0
        starts[slot + 1] += starts[slot]
    depth = 0
    while (1 << depth) <= crowd:
        depth += 1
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
            low, high = np.int64(first), np.int64(starts[slot + 1])
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if padded[middle] <= value else (low, middle)
            at[i] = low
        else:
            at[i] = first + uint64(padded[first] <= value) + uint64(padded[first + uint64(1)] <= value)


@_kernel
def _tally(
    values: np.ndarray,
    weights: np.ndarray | None,
    pivots: np.ndarray,
    room: np.ndarray,
    cell_of: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Fills `cells` from the search results in `cell_of`, which ends up starting with the refused positions."""
    for cell in range(len(cells)):
        cells[cell] = 0.0
    for i in range(len(values)):
        at_or_below = cell_of[i]
        found = uint64(2 * at_or_below - (pivots[uint64(max(at_or_below - 1, 0))] == values[i]))
        cell_of[i] = found
        cells[found] += 1.0 if weights is None else weights[i]
    full = refused = 0
    for cell in range(len(cells)):
        if cells[cell] > room[cell]:
            cells[cell], full = -1.0, full + 1
    for i in range(len(values) if full else 0):
        found = uint64(cell_of[i])
        cell_of[uint64(refused)] = i
        refused += cells[found] < 0.0
    for cell in range(len(cells)):
        cells[cell] = max(cells[cell], 0.0)
    return refused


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
        # Four features go together: their histograms fit the first-level cache, and their additions overlap.
        for first in range(0, features - 3, 4):
            _add_features(sums, buckets, nodes, gradients, hessians, rows, first, (0, 1, 2, 3))
        for first in range(features // 4 * 4, features):
            _add_features(sums, buckets, nodes, gradients, hessians, rows, first, (0,))


@_kernel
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
            _add_four(home + i * per_feature + 32 * _wrapped(buckets[uint64(at + i * feature_step)], slots), four)


@_kernel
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
            cell = np.int64(sums.ctypes.data) + ((first + feature) * slots + bucket) * 8 * width
            for i in range(0, width, 4):
                _add_four(cell + 8 * i, (vector[i], vector[i + 1], vector[i + 2], vector[i + 3]))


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
