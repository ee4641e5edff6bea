"""Copying, summing, searching and comparing within segments."""

import numpy as np
from numba import uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly
from beam_quantiles.kernels.reference import Curves

_CHUNK = 128


def gather(array: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    taken, bits = np.empty(offsets[-1], array.dtype), f"u{array.itemsize}"
    _gather(readonly(array).view(bits), readonly(starts), readonly(offsets), taken.view(bits))
    return taken


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sums = np.empty(len(weights))
    _running_sums(readonly(weights), readonly(offsets), sums)
    return sums


def search_segments(
    values: np.ndarray, pivots: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    found = np.empty(len(values), np.int64)
    _search_segments(readonly(values), readonly(pivots), readonly(starts), readonly(ends), found)
    return found


def distances(first: Curves, second: Curves) -> np.ndarray:
    found = np.empty((3, len(first[0]) - 1))
    _distances(tuple(map(readonly, first)), tuple(map(readonly, second)), found)
    return found


@kernel
def _gather(array: np.ndarray, starts: np.ndarray, offsets: np.ndarray, taken: np.ndarray) -> None:
    for segment in range(len(starts)):
        source, target = uint64(starts[segment]), uint64(offsets[segment])
        for i in range(uint64(offsets[segment + 1] - offsets[segment])):
            taken[target + i] = array[source + i]


@kernel
def _running_sums(weights: np.ndarray, offsets: np.ndarray, sums: np.ndarray) -> None:
    for segment in range(len(offsets) - 1):
        # `lost` is what rounding took from `total`, found exactly by Knuth's two-sum.
        total = lost = 0.0
        for i in range(uint64(offsets[segment]), uint64(offsets[segment + 1])):
            before, total = total, total + weights[i]
            added = total - before
            lost += (before - (total - added)) + (weights[i] - added)
            sums[i] = total + lost


@kernel
def _search_segments(
    values: np.ndarray, pivots: np.ndarray, starts: np.ndarray, ends: np.ndarray, found: np.ndarray
) -> None:
    # Each step is taken for many values side by side and without a branch, so that their cache
    # misses overlap.
    for first in range(0, len(values), _CHUNK):
        chunk, longest = range(uint64(first), uint64(min(first + _CHUNK, len(values)))), 0
        for i in chunk:
            found[i], longest = starts[i], max(longest, ends[i] - starts[i])
        step = 1
        while 2 * step <= longest:
            step *= 2
        while longest and step:
            for i in chunk:
                probe = found[i] + step
                found[i] += step * (
                    (probe <= ends[i])
                    & (pivots[uint64(max(min(probe, ends[i]), 1) - 1)] <= values[i])
                )
            step >>= 1
        for i in chunk:
            found[i] -= starts[i]


@kernel
def _distances(first: Curves, second: Curves, found: np.ndarray) -> None:
    (a_offsets, a, a_least, a_most), (b_offsets, b, b_least, b_most), one = first, second, uint64(1)
    for pair in range(len(a_offsets) - 1):
        i, a_end = uint64(a_offsets[pair]), uint64(a_offsets[pair + 1])
        j, b_end = uint64(b_offsets[pair]), uint64(b_offsets[pair + 1])
        a_start, b_start, least, likely, most = i, j, 0.0, 0.0, 0.0
        while i < a_end or j < b_end:
            if i < a_end and j < b_end:  # as arithmetic, because a branch here cannot be predicted
                i, j = i + uint64(a[i] <= b[j]), j + uint64(b[j] <= a[i])
            else:
                i, j = i + uint64(i < a_end), j + uint64(j < b_end)
            low = (a_least[i - one] if i > a_start else 0.0) - (
                b_most[j - one] if j > b_start else 0.0
            )
            high = (a_most[i - one] if i > a_start else 0.0) - (
                b_least[j - one] if j > b_start else 0.0
            )
            least, likely, most = (
                max(least, max(low, -high)),
                max(likely, abs(low + high)),
                max(most, max(high, -low)),
            )
        found[0, pair], found[1, pair], found[2, pair] = least, likely / 2, most
