"""Merging, pruning and decoding the entries of summaries."""

import numpy as np
from numba import uint64

from beam_quantiles.core.kernels.compiled.calling import kernel, readonly
from beam_quantiles.core.kernels.twins import UNSIGNED, Decoded


def merge(
    values: np.ndarray, weight: np.ndarray, above: np.ndarray, below: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, ...]:
    runs, orders = np.empty((2, len(values)), values.dtype), np.empty((2, len(values)), np.int64)
    runs[0], orders[0], edges = values, np.arange(len(values)), np.add.accumulate(np.append(0, sizes))
    side = _merge_runs(runs, orders, edges)
    values, books = runs[side], np.empty((3, len(values)))
    count = _sum_equal(values, orders[side], weight, above, below, books)
    return values[:count].copy(), books[0, :count], books[1, :count], books[2, :count]


def prune(weight: np.ndarray, above: np.ndarray, below: np.ndarray, limit: float) -> tuple[np.ndarray, ...]:
    kept, books = np.empty(len(weight), np.int64), np.empty((3, len(weight)))
    count = _prune(readonly(weight), readonly(above), readonly(below), limit, kept, books)
    return kept[:count], *books[:, :count].copy()


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    arrays, _, size = planes.shape
    values, books, sums = np.empty(size, dtype), np.empty((arrays - 1, size)), np.empty(arrays - 1)
    rising = _decode(planes, whole, values, values.view(UNSIGNED[dtype.itemsize]), books, books.view(np.int64), sums)
    return values, books, rising, sums.tolist()


@kernel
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


@kernel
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


@kernel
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


@kernel
def _word(planes: np.ndarray, array: int, i: int) -> int:
    word = uint64(0)
    for byte in range(8):
        word |= uint64(planes[array, byte, i]) << uint64(8 * byte)
    return word


@kernel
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
