"""The kernels in NumPy. They define what the compiled ones must return."""

import numpy as np

from beam_quantiles.core import sorting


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


def histogram(sums: np.ndarray, buckets: np.ndarray, nodes: np.ndarray, vectors: np.ndarray) -> None:
    """Adds each row's vector to `sums[node, feature, bucket]` for every feature; bucket -1 is the last.

    `sums` is contiguous, and the vectors' length is a multiple of four.
    """
    slots, used = sums.shape[2], np.flatnonzero(vectors.any(axis=0))
    columns = np.ascontiguousarray(vectors[:, used].T)
    present, places = np.unique(nodes, return_inverse=True) if len(sums) > 1 else (np.zeros(1, np.int64), nodes)
    for feature in range(buckets.shape[1]):
        ids = buckets[:, feature].astype(np.int64)
        ids += np.where(ids < 0, slots, 0) + places * slots
        for statistic, column in zip(used, columns, strict=True):
            sums[present, feature, :, statistic] += np.bincount(ids, column, len(present) * slots).reshape(-1, slots)


def scatter(sums: np.ndarray, places: np.ndarray, rows: np.ndarray, vectors: np.ndarray) -> None:
    """Adds `vectors[rows[i]]` to `sums[places[i]]`, with `sums` and the vectors as for `histogram`."""
    for statistic in np.flatnonzero(vectors.any(axis=0)):
        sums[:, statistic] += np.bincount(places, vectors[:, statistic][rows], len(sums))
