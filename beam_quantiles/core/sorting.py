"""Sorting of values that carry weights, and counting in sorted values."""

import numpy as np

_FEW = 512  # values, for which no shortcut repays its calls


def sort(values: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The values in rising order, with their weights. Input that is in order may be returned as it is."""
    if len(values) > _FEW and _in_order(values[:64]) and _in_order(values):
        return values, weights
    if weights is None:
        return np.sort(values), None
    values, order = with_order(values)
    return values, weights.take(order)


def with_order(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in rising order, and the position that each came from."""
    order = _rough_order(values) if len(values) > _FEW else values.argsort()
    values = values.take(order)
    if _in_order(values):
        return values, order
    mended = values.argsort(kind="stable")  # nearly linear on what is nearly sorted
    return values.take(mended), order.take(mended)


def run_starts(values: np.ndarray) -> np.ndarray:
    """True where a sorted array has a new value."""
    starts = np.empty(len(values), bool)
    starts[:1] = True
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def zone_edges(values: np.ndarray, pivots: np.ndarray) -> np.ndarray:
    """Where sorted values enter each of the 2k + 1 zones that k pivots make, and where the last ends.

    Cell 2i holds the values just below pivot i, zone 2i + 1 those equal to it.
    """
    edges = np.empty(2 * len(pivots) + 2, np.int64)
    edges[0], edges[-1] = 0, len(values)
    edges[1:-1:2] = edges[2:-1:2] = first = values.searchsorted(pivots, "left")
    if len(values):
        present = values.take(first, mode="clip") == pivots
        edges[2:-1:2][present] = values.searchsorted(pivots[present], "right")
    return edges


def range_sums(weights: np.ndarray | None, edges: np.ndarray) -> np.ndarray:
    """The weight between each edge and the next. Each is summed alone, so small ones survive large ones."""
    sums = (edges[1:] - edges[:-1]).astype(np.float64)
    if weights is not None and len(weights):
        filled = sums > 0
        sums[filled] = np.add.reduceat(weights[: edges[-1]], edges[:-1][filled])
    return sums


def _in_order(values: np.ndarray) -> bool:
    return not np.count_nonzero(values[1:] < values[:-1])


def _rough_order(values: np.ndarray) -> np.ndarray:
    """An order that is right but for near-ties, at twice the speed of `np.argsort`.

    Each value's position replaces its last bits, so a plain sort carries the positions along.
    """
    mask = (1 << len(values).bit_length()) - 1
    keys = np.clip(values.astype(np.float64, copy=False), -1e308, 1e308)
    bits = keys.view(np.int64)
    bits &= ~mask
    bits |= np.arange(len(values))
    keys.sort()
    bits &= mask
    return bits
