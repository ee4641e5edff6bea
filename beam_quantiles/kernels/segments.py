"""Many arrays laid end to end in one: segment i is `array[offsets[i] : offsets[i + 1]]`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


def offsets_of(sizes: Any) -> np.ndarray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def whole(array: np.ndarray) -> np.ndarray:
    """The offsets of one segment."""
    return np.array([0, len(array)])


def sizes(offsets: np.ndarray) -> np.ndarray:
    return offsets[1:] - offsets[:-1]


def owners(offsets: np.ndarray) -> np.ndarray:
    """Each element's segment."""
    return np.arange(len(offsets) - 1).repeat(sizes(offsets))


def ranges(starts: Any, lengths: np.ndarray) -> np.ndarray:
    """For each start, so many numbers from it on."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)


def run_starts(values: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
    """True where an array has a new value, or a new segment."""
    starts = np.empty(len(values) + 1, bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:-1])
    starts[0 if offsets is None else offsets] = True
    return starts[:-1]


def reduce(operation: np.ufunc, array: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each segment's sum or maximum; 0 if it is empty.

    Each is summed alone, so small weights survive large ones.
    """
    filled = offsets[1:] > offsets[:-1]
    result = np.zeros(len(filled), array.dtype)
    result[filled] = operation.reduceat(array[: offsets[-1]], offsets[:-1][filled])
    return result


def sums(weights: np.ndarray | None, offsets: np.ndarray) -> np.ndarray:
    """The weight of each segment. Without weights, every element counts 1."""
    if weights is None:
        return sizes(offsets).astype(np.float64)
    return reduce(np.add, weights, offsets)


def count(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return sizes(np.flatnonzero(mask).searchsorted(offsets))


def grouped(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A stable order that brings equal codes together, the distinct codes, and their offsets.

    None is negative.
    """
    bits = len(codes).bit_length()
    # A plain sort is several times faster than an argsort.
    if int(codes.max(initial=0)).bit_length() + bits < 64:
        order = np.left_shift(codes, bits, dtype=np.int64)
        order |= np.arange(len(codes))
        order.sort()
        ordered = order >> bits
        order &= (1 << bits) - 1
    else:
        order = codes.argsort(kind="stable")
        ordered = codes[order]
    first = np.flatnonzero(run_starts(ordered))
    return order, ordered[first], np.append(first, len(codes))


def is_dense(codes: np.ndarray) -> bool:
    """Whether they lie so close that a table of their whole range costs little."""
    return len(codes) > 0 and int(codes.max()) - int(codes.min()) <= 4 * len(codes)


def renumbered(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct whole numbers in rising order, and each element's position among them."""
    if not is_dense(codes):
        return np.unique(codes, return_inverse=True)
    lowest = codes.min()
    shifted = np.subtract(codes, lowest, dtype=np.int64, casting="unsafe")
    is_present = np.zeros(shifted.max() + 1, bool)
    is_present[shifted] = True
    distinct = np.flatnonzero(is_present).astype(codes.dtype) + lowest
    if len(distinct) == len(is_present):
        return distinct, shifted
    return distinct, (np.cumsum(is_present) - 1)[shifted]


def chunks(offsets: np.ndarray, size: int) -> Iterator[tuple[int, int]]:
    """Ranges of whole segments with about `size` elements each. There is always one."""
    inner = offsets.searchsorted(np.arange(size, offsets[-1], size)).tolist()
    return itertools.pairwise([0, *sorted({*inner, len(offsets) - 1})])


def along(
    function: Callable[..., Sequence[np.ndarray]], offsets: np.ndarray, *arrays: np.ndarray
) -> list[np.ndarray]:
    """Applies a function to the segments of some arrays, as the rows of matrices.

    It is called once for each length, and n elements make fewer than the root of 2n different ones.
    """
    lengths = sizes(offsets)
    if len(lengths) < 2 or not np.count_nonzero(lengths != lengths[0]):
        shape = (len(lengths), -1) if offsets[-1] else (0, 1)
        matrices = function(*(array.reshape(shape) for array in arrays))
        return [matrix.reshape(-1) for matrix in matrices]

    order, distinct_lengths, group_offsets = grouped(lengths)
    starts_by_length = offsets[order]
    arrays = tuple(map(np.ascontiguousarray, arrays))
    results: list[np.ndarray] = []
    groups = itertools.pairwise(group_offsets.tolist())
    for length, (first, end) in zip(distinct_lengths.tolist(), groups, strict=True):
        if not length:
            continue
        starts = starts_by_length[first:end]
        matrices = function(*(_windows(array, length)[starts] for array in arrays))
        if not results:
            results = [np.empty(offsets[-1], matrix.dtype) for matrix in matrices]
        for result, matrix in zip(results, matrices, strict=True):
            _windows(result, length)[starts] = matrix
    return results


def _windows(array: np.ndarray, length: int) -> np.ndarray:
    """A view whose row i is `array[i : i + length]`. NumPy's own takes far longer to make."""
    shape = (len(array) - length + 1, length)
    return np.ndarray(shape, array.dtype, array, strides=(array.itemsize, array.itemsize))
