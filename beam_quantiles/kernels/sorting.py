"""Sorting of values that carry weights, and counting in sorted values."""

import numpy as np

from beam_quantiles.kernels import segments

_FEW = 512  # values, for which no shortcut repays its calls


def sort(
    values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each segment's values in rising order, with their weights.

    Input that is in order may be returned as it is.
    """
    if len(values) > _FEW and _in_order(values[:64]) and _in_order(values):
        return values, weights
    offsets = segments.whole(values) if offsets is None else offsets
    if weights is None:
        return segments.along(lambda rows: [np.sort(rows)], offsets, values)[0], None
    values, weights = segments.along(sort_rows, offsets, values, weights)
    return values, weights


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


def zone_edges(values: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """The offsets, in sorted values, of the 2k + 1 zones that k pivots make.

    Zone 2i holds the values just below pivot i, zone 2i + 1 those equal to it.
    """
    tie_starts = values.searchsorted(pivots, "left")
    edges = np.empty(2 * len(pivots) + 2, np.int64)
    edges[0] = 0
    edges[1:-1:2] = tie_starts
    edges[2:-1:2] = tie_starts
    edges[-1] = len(values)
    if len(values):
        is_present = values.take(tie_starts, mode="clip") == pivots
        edges[2:-1:2][is_present] = values.searchsorted(pivots[is_present], "right")
    return edges


def _in_order(values: np.ndarray) -> bool:
    return not np.count_nonzero(values[..., 1:] < values[..., :-1])


def _rough_order(rows: np.ndarray) -> np.ndarray:
    """An order that is right but for near-ties, at twice the speed of `np.argsort`.

    Each value's position replaces its last bits, so a plain sort carries the positions along.
    """
    mask = (1 << rows.shape[1].bit_length()) - 1
    keys = rows.astype(np.float64)
    if rows.dtype.kind == "f":
        keys.clip(-1e308, 1e308, out=keys)
    bits = keys.view(np.int64)
    bits &= ~mask
    bits |= np.arange(rows.shape[1])
    keys.sort()
    bits &= mask
    return bits
