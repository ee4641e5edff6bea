"""Sorting of values that carry weights."""

import functools

import numpy as np

from beam_quantiles.kernels import segments

_FEW = 512  # values, for which no shortcut repays its calls


def sort(
    values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each segment's values in rising order, with their weights.

    Input that is in order may be returned as it is.
    """
    offsets = segments.whole(values) if offsets is None else offsets
    if is_rising(values):
        return values, weights
    if len(offsets) == 2 and is_rising(values[::-1]):
        return values[::-1].copy(), None if weights is None else weights[::-1].copy()
    if weights is None:
        return segments.along(functools.partial(_sorted, values), offsets, values)[0], None
    values, weights = segments.along(sort_rows, offsets, values, weights)
    return values, weights


def is_rising(values: np.ndarray) -> bool:
    """Whether there are many, and they are in order. Most that are not show it at once."""
    return len(values) > _FEW and _in_order(values[:: len(values) // 64]) and _in_order(values)


def sort_rows(rows: np.ndarray, *carried: np.ndarray) -> list[np.ndarray]:
    """Sorts each row of a matrix, and moves the elements of some others alike."""
    row_starts = np.arange(0, rows.size, rows.shape[1])[:, None]
    order = _rough_order(rows) if rows.size > _FEW else rows.argsort()
    order += row_starts
    rows = rows.take(order)
    if not _in_order(rows):
        mended = rows.argsort(kind="stable") + row_starts  # nearly linear on what is nearly sorted
        rows = rows.take(mended)
        order = order.take(mended)
    return [rows, *(matrix.take(order) for matrix in carried)]


def _sorted(original: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """In place, if the rows are a copy already."""
    if np.may_share_memory(original, rows):
        return [np.sort(rows)]
    rows.sort()
    return [rows]


def _in_order(values: np.ndarray) -> bool:
    return not np.count_nonzero(values[..., 1:] < values[..., :-1])


def _rough_order(rows: np.ndarray) -> np.ndarray:
    """An order that is right but for near-ties, at twice the speed of `np.argsort`.

    Each value's position replaces its last bits, so a plain sort carries the positions along.
    """
    mask = (1 << rows.shape[1].bit_length()) - 1
    keys = rows.astype(np.float64)
    if rows.dtype.kind == "f":
        keys.clip(-1e308, 1e308, out=keys)  # a position in an infinity's last bits would make a NaN
    bits = keys.view(np.int64)
    bits &= ~mask
    bits |= np.arange(rows.shape[1])
    keys.sort()
    bits &= mask
    return bits
