"""The elements that would be at some positions of each row of a matrix, if it were sorted."""

import functools
from collections.abc import Sequence

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.kernels import reference

# Row lengths. Beyond both, a partition is the fastest.
_NETWORK_UP_TO = 64
SORT_UP_TO = 128
_COMPILED = {np.dtype(name) for name in ("float32", "float64", "int32", "int64")}


def select(rows: np.ndarray, positions: Sequence[int]) -> np.ndarray:
    """As [rows, positions]. NaN is larger than every number."""
    length = rows.shape[1]
    selected = _without_a_copy(rows, positions[0]) if len(positions) == 1 else None
    if selected is not None:
        return selected[:, None]

    # Piece by piece, so that the copy to work on stays in the cache.
    step = max(reference.CHUNK_BYTES // (length * rows.itemsize), 1)
    selected = np.empty((len(rows), len(positions)), rows.dtype)
    scratch = np.empty((min(step, len(rows)), length), rows.dtype)
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        copy = scratch[: len(piece)]
        copy[:] = piece
        if length <= SORT_UP_TO or len(positions) > 1:
            copy.sort()
        else:
            copy.partition(positions[0])
        selected[start : start + step] = copy[:, positions]
    return selected


def _without_a_copy(rows: np.ndarray, k: int) -> np.ndarray | None:
    """Position k of many short rows, or an end of any."""
    length = rows.shape[1]
    if length <= _NETWORK_UP_TO and len(rows) >= 512 and rows.dtype != np.float16:
        # The reference is fast too, so it takes more values than usual to repay loading numba.
        kernel = kernels.choose(rows.size // 16) if rows.dtype in _COMPILED else reference
        if length <= kernel.LONGEST_NETWORK:
            return np.asarray(kernel.select(rows, k, _network(length, k)))
    if k in (0, length - 1):
        return np.asarray((np.fmin if k == 0 else np.maximum).reduce(rows, axis=1))
    return None


@functools.cache
def _network(length: int, k: int) -> np.ndarray:
    """The comparisons that position k depends on, and which of their two results it needs."""
    needed = {k}
    kept = []
    for i, j in reversed(_merge_exchange(length)):
        if i in needed or j in needed:
            kept.append((i, j, i in needed, j in needed))
            needed |= {i, j}
    return np.array(kept[::-1], np.int64).reshape(-1, 4)


def _merge_exchange(length: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's sorting network, in Knuth's letters."""
    pairs = []
    highest_bit = 1 << max((length - 1).bit_length() - 1, 0)
    p = highest_bit
    while p:
        q = highest_bit
        r = 0
        d = p
        while d > 0:
            pairs += [(i, i + d) for i in range(length - d) if i & p == r]
            d = q - p
            q >>= 1
            r = p
        p >>= 1
    return pairs
