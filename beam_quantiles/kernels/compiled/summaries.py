"""Merging, pruning and decoding the entries of summaries."""

from typing import Any

import numpy as np
from numba import uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly
from beam_quantiles.kernels.reference import UNSIGNED, Decoded


def merge(
    runs: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, ...]:
    offsets, merged, books = (
        np.zeros(len(groups), np.int64),
        np.empty_like(values),
        np.empty((3, len(values))),
    )
    _merge(*map(readonly, (runs, values, weight, above, below, groups)), offsets, merged, books)
    count = offsets[-1]
    return offsets, merged[:count], books[0, :count], books[1, :count], books[2, :count]


def prune(
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    parts: Any,
) -> tuple[np.ndarray, ...]:
    kept, books = np.empty(len(weight), np.int64), np.empty((3, len(weight)))
    count = _prune(*map(readonly, (weight, above, below, offsets, limits)), parts, kept, books)
    return kept[:count], *books[:, :count].copy()


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    arrays, _, size = planes.shape
    values, books, sums = np.empty(size, dtype), np.empty((arrays - 1, size)), np.empty(arrays - 1)
    rising = _decode(
        planes,
        whole,
        values,
        values.view(UNSIGNED[dtype.itemsize]),
        books,
        books.view(np.int64),
        sums,
    )
    return values, books, rising, sums.tolist()


@kernel
def _merge(
    edges: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    merged: np.ndarray,
    books: np.ndarray,
) -> None:
    runs, orders, count = (
        np.empty((2, len(values)), values.dtype),
        np.empty((2, len(values)), np.int64),
        uint64(0),
    )
    for i in range(len(values)):
        runs[0, i], orders[0, i] = values[i], i
    for group in range(len(groups) - 1):
        own = edges[groups[group] : groups[group + 1] + 1]
        side, first = _merge_runs(runs, orders, own), count
        for i in range(uint64(own[0]), uint64(own[-1])):
            if count == first or runs[side, i] != merged[count - uint64(1)]:
                merged[count], books[0, count], books[1, count], books[2, count] = (
                    runs[side, i],
                    0.0,
                    0.0,
                    0.0,
                )
                count += uint64(1)
            source, target = uint64(orders[side, i]), count - uint64(1)
            books[0, target] += weight[source]
            books[1, target] += above[source]
            books[2, target] += below[source]
        offsets[group + 1] = count


@kernel
def _merge_runs(runs: np.ndarray, orders: np.ndarray, edges: np.ndarray) -> int:
    """Merges neighbouring runs from one row of `runs` and `orders` into the other.

    Returns the row of the last.
    """
    side, step, last = 0, 1, len(edges) - 1
    while step < last:
        values, order, merged, merged_order = (
            runs[side],
            orders[side],
            runs[1 - side],
            orders[1 - side],
        )
        for run in range(0, last, 2 * step):
            i, j = uint64(edges[run]), uint64(edges[min(run + step, last)])
            middle, end = j, uint64(edges[min(run + 2 * step, last)])
            for to in range(i, end):
                right = (
                    uint64(values[j] < values[i])
                    if (i < middle) & (j < end)
                    else uint64(i == middle)
                )
                # As arithmetic, because a branch here cannot be predicted.
                taken = i + right * (j - i)
                merged[to], merged_order[to] = values[taken], order[taken]
                i, j = i + uint64(1) - right, j + right
        side, step = 1 - side, 2 * step
    return side


@kernel
def _prune(
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    parts: np.ndarray | None,
    kept: np.ndarray,
    books: np.ndarray,
) -> int:
    count = 0
    for segment, limit in enumerate(limits):
        # `up` and `down` are what is dropped since the last kept value.
        surely = maybe = up = down = 0.0
        allowed, end = -1.0, uint64(offsets[segment + 1])
        for i in range(uint64(offsets[segment]), end):
            clipped = min(weight[i], 2 * limit) / limit
            surely += clipped + below[i] / limit
            maybe += clipped + above[i] / limit
            if not maybe <= allowed or i + uint64(1) == end:  # a limit of 0 makes these NaN
                if count:
                    books[1, count - 1] += up
                kept[count], books[0, count], books[1, count], books[2, count] = (
                    i,
                    weight[i],
                    above[i],
                    down + below[i],
                )
                count, allowed, up, down = (
                    count + 1,
                    surely + (1.0 if parts is None else parts[i]),
                    0.0,
                    0.0,
                )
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
