"""Copying, summing, searching and comparing within segments."""

import numpy as np
from numba import uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly
from beam_quantiles.kernels.reference import Curves

_CHUNK = 128


def gather(array: np.ndarray, starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    taken = np.empty(offsets[-1], array.dtype)
    bits = f"u{array.itemsize}"  # so that it is compiled once for each size
    _gather(readonly(array).view(bits), readonly(starts), readonly(offsets), taken.view(bits))
    return taken


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    sums = np.empty(len(weights))
    _running_sums(readonly(weights), readonly(offsets), sums)
    return sums


def allowances(
    weights: np.ndarray, offsets: np.ndarray, budgets: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    allowed = np.ones(len(weights))
    _allowances(*map(readonly, (weights, offsets, budgets, shares)), allowed)
    return allowed


def search_segments(
    values: np.ndarray, pivots: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    counts = np.empty(len(values), np.int64)
    _search_segments(readonly(values), readonly(pivots), readonly(starts), readonly(ends), counts)
    return counts


def distances(first: Curves, second: Curves) -> np.ndarray:
    num_pairs = len(first[0]) - 1
    largest = np.empty((3, num_pairs))
    _distances(tuple(map(readonly, first)), tuple(map(readonly, second)), largest)
    return largest


@kernel
def _gather(array: np.ndarray, starts: np.ndarray, offsets: np.ndarray, taken: np.ndarray) -> None:
    for segment in range(len(starts)):
        source = uint64(starts[segment])
        target = uint64(offsets[segment])
        for i in range(uint64(offsets[segment + 1] - offsets[segment])):
            taken[target + i] = array[source + i]


@kernel
def _running_sums(weights: np.ndarray, offsets: np.ndarray, sums: np.ndarray) -> None:
    for segment in range(len(offsets) - 1):
        # `lost` is what rounding took from `total`, found exactly by Knuth's two-sum.
        total = lost = 0.0
        for i in range(uint64(offsets[segment]), uint64(offsets[segment + 1])):
            before = total
            total += weights[i]
            added = total - before
            lost += (before - (total - added)) + (weights[i] - added)
            sums[i] = total + lost


@kernel
def _allowances(
    weights: np.ndarray,
    offsets: np.ndarray,
    budgets: np.ndarray,
    shares: np.ndarray,
    allowed: np.ndarray,
) -> None:
    """Goes in from each end of a segment, only as far as less than 1 is allowed."""
    for segment in range(len(budgets)):
        up_to = 0.0
        for i in range(offsets[segment], offsets[segment + 1]):
            up_to += weights[i]
            allowance = up_to / budgets[segment] * shares[segment]
            if not allowance < 1.0:
                break
            allowed[i] = allowance
        beyond = 0.0
        for i in range(offsets[segment + 1] - 1, offsets[segment] - 1, -1):
            allowance = beyond / budgets[segment] * shares[segment]
            if not allowance < 1.0:
                break
            allowed[i] = min(allowed[i], allowance)
            beyond += weights[i]


@kernel
def _search_segments(
    values: np.ndarray,
    pivots: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    positions: np.ndarray,
) -> None:
    # Each step is taken for many values side by side and without a branch, so that their cache
    # misses overlap.
    for first in range(0, len(values), _CHUNK):
        chunk = range(uint64(first), uint64(min(first + _CHUNK, len(values))))
        longest = 0
        for i in chunk:
            positions[i] = starts[i]
            longest = max(longest, ends[i] - starts[i])
        step = 1
        while 2 * step <= longest:
            step *= 2

        while longest and step:
            for i in chunk:
                probe = positions[i] + step
                pivot = pivots[uint64(max(min(probe, ends[i]), 1) - 1)]
                can_advance = (probe <= ends[i]) & (pivot <= values[i])
                positions[i] += step * can_advance
            step >>= 1
        for i in chunk:
            positions[i] -= starts[i]


@kernel
def _distances(first: Curves, second: Curves, largest: np.ndarray) -> None:
    """Walks along both curves of a pair at once. `i` and `j` count the values that are passed."""
    a_offsets, a, a_least, a_most = first
    b_offsets, b, b_least, b_most = second
    one = uint64(1)
    for pair in range(len(a_offsets) - 1):
        i = a_start = uint64(a_offsets[pair])
        j = b_start = uint64(b_offsets[pair])
        a_end = uint64(a_offsets[pair + 1])
        b_end = uint64(b_offsets[pair + 1])
        least = twice_likely = most = 0.0

        while i < a_end or j < b_end:
            if i < a_end and j < b_end:  # as arithmetic, because a branch here cannot be predicted
                a_step = uint64(a[i] <= b[j])
                b_step = uint64(b[j] <= a[i])
            else:
                a_step = uint64(i < a_end)
                b_step = uint64(j < b_end)
            i += a_step
            j += b_step

            a_low = a_least[i - one] if i > a_start else 0.0
            a_high = a_most[i - one] if i > a_start else 0.0
            b_low = b_least[j - one] if j > b_start else 0.0
            b_high = b_most[j - one] if j > b_start else 0.0
            lowest_difference = a_low - b_high
            highest_difference = a_high - b_low
            least = max(least, max(lowest_difference, -highest_difference))
            twice_likely = max(twice_likely, abs(lowest_difference + highest_difference))
            most = max(most, max(highest_difference, -lowest_difference))

        largest[0, pair] = least
        largest[1, pair] = twice_likely / 2
        largest[2, pair] = most
