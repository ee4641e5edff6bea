"""The kernels in NumPy. They define what the compiled ones must return."""

import numpy as np

from beam_quantiles.core import sorting

_ROWS = 32_768  # whose statistics stay in the cache while all features are added


def search(values: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """How many of the sorted boundaries are at or below each value, as int32. Unspecified for NaN."""
    return boundaries.searchsorted(values, "right").astype(np.int32)


def sift(
    values: np.ndarray, weights: np.ndarray | None, pivots: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Tallies weight in the cells that the pivots make (see `sorting.cell_edges`).

    A cell whose tally is above its `room` takes nothing. Returns the tallies, and the values and weights
    that were turned away, in any order. There is at least one pivot, and no value is NaN.
    """
    values, weights = sorting.sort(values, weights)
    edges = sorting.cell_edges(values, pivots)
    cells = sorting.range_sums(weights, edges)
    full = cells > room
    cells[full] = 0.0
    refused = np.repeat(full, edges[1:] - edges[:-1]) if full.any() else slice(0)
    return cells, values[refused], None if weights is None else weights[refused]


def histogram(
    sums: np.ndarray, buckets: np.ndarray, nodes: np.ndarray, gradients: np.ndarray, hessians: np.ndarray
) -> None:
    """Adds each row's gradients, hessian entries and a 1 to `sums[node, feature, bucket]`, for every feature.

    Bucket -1 is the last. `sums` is contiguous, with a last axis that is a multiple of four, and the gradients
    and hessians are matrices of one dtype.
    """
    slots = sums.shape[2]
    for start in range(0, len(buckets), _ROWS):
        rows = slice(start, start + _ROWS)
        columns = [*(column.astype(np.float64) for column in (*gradients[rows].T, *hessians[rows].T)), None]
        present, places = np.unique(nodes[rows], return_inverse=True) if len(sums) > 1 else (np.zeros(1, np.int64), 0)
        first = places * slots
        for feature in range(buckets.shape[1]):
            ids = buckets[rows, feature].astype(np.int64)
            ids[ids < 0] = slots - 1
            ids += first
            for statistic, column in enumerate(columns):
                sums[present, feature, :, statistic] += np.bincount(ids, column, len(present) * slots).reshape(
                    -1, slots
                )


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    """Adds `vectors[rows[i]]` to `sums[places[i]]`, both contiguous and a multiple of four wide."""
    for statistic in np.flatnonzero(vectors.any(axis=0)):
        sums[:, statistic] += np.bincount(places, vectors[:, statistic][rows], len(sums))
