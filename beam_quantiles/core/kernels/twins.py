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
