"""TensorFlow's quantile stream, and its rule for a value on a boundary."""

import heapq
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from beam_quantiles import limits
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.apply import buckets
from beam_quantiles.columns import types
from beam_quantiles.columns.values import as_floats, as_values
from beam_quantiles.errors import DataError, UsageError, check_epsilon, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import ranks
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.single import Sketch


def make_quantile_summaries(
    float_values: Sequence[Any], example_weights: Any, epsilon: float
) -> list[np.ndarray]:
    """For each feature, a float64 matrix with rows of (value, weight, lowest rank, highest rank).

    `example_weights` has one weight per row, or a single one. NaN values and weights of 0 or less
    are dropped.
    """
    check_positive_epsilon(epsilon)
    matrices = []
    for values in float_values:
        summary, values = QuantileSummary(epsilon), np.ravel(as_floats(values, "float_values"))
        summary.add(values, row_weights(example_weights, len(values)))
        kept = summary._sketch.flushed()
        least, most = ranks.weight_below(kept, np.arange(len(kept.values) + 1))
        matrices.append(
            np.column_stack(
                [kept.values, kept.weight, least[:-1] + kept.below, most[:-1] + kept.weight]
            )
        )
    return matrices


def bucketize(float_values: Sequence[Any], bucket_boundaries: Sequence[Any]) -> list[np.ndarray]:
    """For each feature, the first boundary that is not below each value, or the last.

    NaN gets bucket 0.
    """
    if len(float_values) != len(bucket_boundaries):
        raise UsageError(
            f"there are {len(float_values)} features but {len(bucket_boundaries)} lists of "
            "boundaries"
        )
    pairs = zip(float_values, bucket_boundaries, strict=True)
    return [
        np.minimum(count_below(values, edges), max(len(edges) - 1, 0)) for values, edges in pairs
    ]


class QuantileStream:
    """Gathers summaries of `num_streams` features; each flush turns them into boundaries and starts
    anew.
    """

    def __init__(self, epsilon: float, num_streams: int = 1) -> None:
        self._epsilon = check_positive_epsilon(epsilon)
        self._summaries = [
            QuantileSummary(epsilon)
            for _ in range(check_integer("num_streams", num_streams, 0, limits.BUCKETS))
        ]
        self._boundaries = [np.empty(0, np.float32) for _ in self._summaries]

    def add_summaries(self, summaries: Sequence[Any]) -> None:
        """Adds what `make_quantile_summaries` gave for one batch."""
        self._merge([_from_matrix(matrix, self._epsilon) for matrix in summaries])

    def merge(self, other: Self) -> None:
        """Adds what `other` has gathered since its last flush, and leaves it unchanged."""
        self._merge(other._summaries)

    def flush(self, num_buckets: int, generate_quantiles: bool = False) -> None:
        """`num_buckets` counts boundaries, the minimum and maximum included.

        With `generate_quantiles` there are exactly so many, repeats kept; otherwise at most so many
        distinct ones.
        """
        limits.check_buckets(num_buckets, 2 if generate_quantiles else 1)
        self._boundaries = [
            narrowed(
                summary.quantiles(np.arange(num_buckets) / (num_buckets - 1))
                if generate_quantiles and summary.count
                else thinned(summary, num_buckets, trim=True)
            )
            for summary in self._summaries
        ]
        self._summaries = [QuantileSummary(self._epsilon) for _ in self._summaries]

    def get_bucket_boundaries(self) -> list[np.ndarray]:
        """One rank-1 array per feature, from the last flush; empty before the first."""
        return [boundaries.copy() for boundaries in self._boundaries]

    def _merge(self, summaries: Sequence[QuantileSummary]) -> None:
        if len(summaries) != len(self._summaries):
            raise UsageError(
                f"the stream has {len(self._summaries)} features, not {len(summaries)}"
            )
        for ours, theirs in zip(self._summaries, summaries, strict=True):
            ours.merge(theirs)


def check_positive_epsilon(epsilon: float) -> float:
    if not check_epsilon(epsilon):
        raise UsageError("epsilon must be above 0")
    return float(epsilon)


def row_weights(weights: Any, size: int) -> np.ndarray:
    flat = np.ravel(as_floats(1 if weights is None else weights, "weights"))
    if len(flat) not in (1, size):
        raise UsageError(
            f"weights must be one number or one for each of the {size} rows, not {len(flat)}"
        )
    return np.broadcast_to(flat, size)


def count_below(values: Any, boundaries: Any) -> np.ndarray:
    """How many boundaries are strictly below each value; 0 for NaN."""
    edges = as_floats(buckets.check_boundaries(boundaries), "boundaries")
    mirrored = as_values(-as_floats(values, "values"))
    return np.asarray(len(edges) - buckets.search(mirrored, -edges[::-1], missing=len(edges)))


def narrowed(values: np.ndarray) -> np.ndarray:
    """As float32, like TensorFlow's, unless that would change a value."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values


def thinned(summary: QuantileSummary, size: int, trim: bool) -> np.ndarray:
    """Distinct boundaries from the minimum to the maximum: about `size` + 1, or with `trim` at most
    `size`.
    """
    kept, size = summary._sketch.flushed(), max(size, 2)
    count = len(kept.values)
    if not kept.exact:
        # TensorFlow's walk counts distinct values, which are no longer known. Ranks keep the error
        # within epsilon.
        return np.unique(summary.quantiles(np.linspace(0, 1, size if trim else size + 1)))
    if count <= size:
        return kept.values
    through = np.cumsum(kept.weight)
    reach = np.minimum(
        through.searchsorted(through + through[-1] / size * (1 + 1e-12), "right"), count - 1
    )
    chosen, credit = [0], 0
    while (at := chosen[-1]) < count - 1:
        steps = min(max(-((credit - count) // size), 0), int(reach[at]) - at)
        chosen.append(at + max(steps, 1))
        credit += steps * size - count
    return kept.values[_trimmed(chosen, through, size) if trim else chosen]


def _trimmed(chosen: list[int], through: np.ndarray, size: int) -> list[int]:
    """Removes the inner value whose neighbours have the least weight between them, until `size` are
    left.
    """
    before, after = dict(zip(chosen[1:], chosen, strict=False)), dict(itertools.pairwise(chosen))

    def entry(at: int) -> tuple[float, int, int, int]:
        return through[after[at] - 1] - through[before[at]], at, before[at], after[at]

    queue, left = sorted(map(entry, chosen[1:-1])), set(chosen)
    while len(left) > size:
        _, at, low, high = heapq.heappop(queue)
        if at in left and (before[at], after[at]) == (low, high):
            left.remove(at)
            after[low], before[high] = high, low
            for neighbour in {low, high} - {chosen[0], chosen[-1]}:
                heapq.heappush(queue, entry(neighbour))
    return sorted(left)


def _from_matrix(given: Any, epsilon: float) -> QuantileSummary:
    matrix = as_floats(given, "a summary")
    if not matrix.size:
        return QuantileSummary(epsilon)
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise DataError(
            "a summary has rows of (value, weight, lowest rank, highest rank), not the shape "
            f"{matrix.shape}"
        )
    values, weight, lowest, highest = matrix.T
    total = float(highest[-1])
    books = np.array(
        [
            np.append(np.diff(highest) - weight[1:], 0),
            np.append(lowest[0], np.diff(lowest) - weight[:-1]),
        ]
    )
    # What the ranks' own rounding leaves over is no uncertainty.
    books[np.abs(books) <= 4 * np.finfo(narrowed(matrix).dtype).eps * highest] = 0.0
    ordered = (values[1:] > values[:-1]).all() and not np.isnan(values[0]) and books[1, 0] == 0
    if not (ordered and (weight > 0).all() and (books >= 0).all() and total < np.inf):
        raise DataError("a summary's values must rise, and its ranks must agree with its weights")
    kept = Entries(segments.whole(values), values + 0.0, weight.copy(), *books)
    # It only paces the pruning.
    count = int(min(max(len(values), total / np.median(weight)), 2**48))
    epsilon = max(epsilon, float(kept.gaps().max()) / total / 2)
    weighs = float(weight.sum() + books[0].sum())
    return QuantileSummary._of(
        Sketch(epsilon, weighs, count, 0, 0, types.from_name("float64"), kept)
    )
