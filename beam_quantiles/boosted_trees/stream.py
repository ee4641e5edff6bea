"""TensorFlow's quantile stream, and its rule for a value on a boundary."""

import heapq
import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from beam_quantiles import limits
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.apply import buckets
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import as_floats, as_values
from beam_quantiles.errors import DataError, UsageError, check_epsilon, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import moments, ranks
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.snapshot import Snapshot


def make_quantile_summaries(
    float_values: Sequence[Any], example_weights: Any, epsilon: float
) -> list[np.ndarray]:
    """For each feature, a float64 matrix with rows of (value, weight, lowest rank, highest rank).

    `example_weights` has one weight per row, or a single one. NaN values and weights of 0 or less
    are dropped.

    Example:
        >>> bq.boosted_trees.make_quantile_summaries([[5, 7]], 1, epsilon=0.01)[0].tolist()
        [[5.0, 1.0, 0.0, 1.0], [7.0, 1.0, 1.0, 2.0]]
    """
    check_positive_epsilon(epsilon)
    matrices = []
    for feature in float_values:
        values = np.ravel(as_floats(feature, "float_values"))
        summary = QuantileSummary(epsilon)
        summary.add(values, row_weights(example_weights, len(values)))
        kept = summary._sketch.flushed()
        least, most = ranks.weight_below(kept, np.arange(len(kept.values) + 1))
        lowest_ranks = least[:-1] + kept.below
        highest_ranks = most[:-1] + kept.weight
        matrices.append(np.column_stack([kept.values, kept.weight, lowest_ranks, highest_ranks]))
    return matrices


def bucketize(float_values: Sequence[Any], bucket_boundaries: Sequence[Any]) -> list[np.ndarray]:
    """For each feature, the first boundary that is not below each value, or the last.

    NaN gets bucket 0.

    Example:
        >>> bq.boosted_trees.bucketize([[1, 2, 9]], [[2, 5]])[0].tolist()
        [0, 0, 1]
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
    """Gathers summaries of `num_streams` features. A flush makes boundaries, and starts anew.

    Example:
        >>> stream = bq.boosted_trees.QuantileStream(epsilon=0.01)
        >>> stream.add_summaries(bq.boosted_trees.make_quantile_summaries([[1, 2, 3]], 1, 0.01))
        >>> stream.flush(num_buckets=3)
        >>> stream.get_bucket_boundaries()[0].tolist()
        [1.0, 2.0, 3.0]
    """

    def __init__(self, epsilon: float, num_streams: int = 1) -> None:
        self._epsilon = check_positive_epsilon(epsilon)
        num_streams = check_integer("num_streams", num_streams, 0, limits.BUCKETS)
        self._summaries = [QuantileSummary(epsilon) for _ in range(num_streams)]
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
        self._boundaries = []
        for summary in self._summaries:
            if generate_quantiles and summary.count:
                boundaries = summary.quantiles(np.arange(num_buckets) / (num_buckets - 1))
            else:
                boundaries = thinned(summary, num_buckets, trim=True)
            self._boundaries.append(narrowed(boundaries))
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
    # A search counts the boundaries at or below a value, and so among negatives those at or above.
    mirrored = as_values(-as_floats(values, "values"))
    return np.asarray(len(edges) - buckets.search(mirrored, -edges[::-1], missing=len(edges)))


def narrowed(values: np.ndarray) -> np.ndarray:
    """The values as float32, like TensorFlow's, unless that would change one."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if (narrow == values).all() else values


def thinned(summary: QuantileSummary, size: int, trim: bool) -> np.ndarray:
    """Distinct boundaries from the minimum to the maximum.

    There are about `size` + 1, or with `trim` at most `size`.
    """
    kept = summary._sketch.flushed()
    size = max(size, 2)
    if not kept.exact:
        # TensorFlow's walk counts distinct values, which are no longer known. Ranks keep the error
        # within epsilon.
        return np.unique(summary.quantiles(np.linspace(0, 1, size if trim else size + 1)))
    count = len(kept.values)
    if count <= size:
        return kept.values

    # Each step passes count / size values on average, but never more than that share of the weight.
    cumulative = np.cumsum(kept.weight)
    step_weight = cumulative[-1] / size * (1 + 1e-12)
    farthest = np.minimum(cumulative.searchsorted(cumulative + step_weight, "right"), count - 1)
    chosen = [0]
    surplus = 0  # how far the walk is ahead, in units of 1 / size values
    while chosen[-1] < count - 1:
        position = chosen[-1]
        steps_due = max(math.ceil((count - surplus) / size), 0)
        steps = min(steps_due, int(farthest[position]) - position)
        chosen.append(position + max(steps, 1))
        surplus += steps * size - count
    return kept.values[_trimmed(chosen, cumulative, size) if trim else chosen]


def _trimmed(chosen: list[int], cumulative: np.ndarray, size: int) -> list[int]:
    """Down to `size`, removes the position whose neighbours have the least weight between them."""
    following = dict(itertools.pairwise(chosen))
    preceding = {upper: lower for lower, upper in following.items()}

    def candidate(position: int) -> tuple[float, int, int, int]:
        lower = preceding[position]
        upper = following[position]
        return cumulative[upper - 1] - cumulative[lower], position, lower, upper

    heap = sorted(map(candidate, chosen[1:-1]))
    remaining = set(chosen)
    while len(remaining) > size:
        _, position, lower, upper = heapq.heappop(heap)
        is_current = (preceding[position], following[position]) == (lower, upper)
        if position not in remaining or not is_current:
            continue
        remaining.remove(position)
        following[lower] = upper
        preceding[upper] = lower
        for neighbour in {lower, upper} - {chosen[0], chosen[-1]}:
            heapq.heappush(heap, candidate(neighbour))
    return sorted(remaining)


def _from_matrix(given: Any, epsilon: float) -> QuantileSummary:
    """The reverse of `make_quantile_summaries`, for one feature."""
    matrix = as_floats(given, "a summary")
    if not matrix.size:
        return QuantileSummary(epsilon)
    if matrix.ndim != 2 or matrix.shape[1] != 4:
        raise DataError(
            "a summary has rows of (value, weight, lowest rank, highest rank), not the shape "
            f"{matrix.shape}"
        )
    values, weight, lowest_ranks, highest_ranks = matrix.T
    total = float(highest_ranks[-1])
    above = np.append(np.diff(highest_ranks) - weight[1:], 0)
    below = np.append(lowest_ranks[0], np.diff(lowest_ranks) - weight[:-1])
    # What the ranks' own rounding leaves over is no uncertainty.
    rounding = 4 * np.finfo(narrowed(matrix).dtype).eps * highest_ranks
    rounding_of_next = np.append(rounding[1:], 0)
    above[np.abs(above) <= rounding_of_next] = 0.0
    below[np.abs(below) <= rounding] = 0.0

    values_rise = (values[1:] > values[:-1]).all() and not np.isnan(values[0])
    ranks_agree = below[0] == 0 and (above >= 0).all() and (below >= 0).all()
    if not (values_rise and ranks_agree and (weight > 0).all() and total < np.inf):
        raise DataError("a summary's values must rise, and its ranks must agree with its weights")

    kept = Entries(segments.whole(values), values + 0.0, weight.copy(), above, below)
    estimated_count = max(len(values), total / np.median(weight))  # it only paces the pruning
    snapshot = Snapshot(
        epsilon=max(epsilon, float(kept.gaps().max()) / total / 2),
        total_weight=float(weight.sum() + above.sum()),
        count=int(min(estimated_count, 2**48)),
        type=ValueType.named("float64"),
        kept=kept,
        carried=moments.IN_THE_ENTRIES if kept.exact else moments.NOT_KNOWN,
    )
    return QuantileSummary._of(snapshot)
