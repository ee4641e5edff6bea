"""TensorFlow's choice of each node's best split from aggregated statistics."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.trees import gain
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gradients import Shape, as_ids

# Statistics arrive in float32, in which a singular hessian is singular only to this precision.
SINGULAR = 1e-6

# The candidates at each bucket. On a tie the first wins.
_EQUALITY = ("EQUALITY_DEFAULT_RIGHT",)
_LEFT_FIRST = ("INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_RIGHT")
_RIGHT_FIRST = ("INEQUALITY_DEFAULT_RIGHT", "INEQUALITY_DEFAULT_LEFT")


class BestFeatureSplit(NamedTuple):
    node_ids: np.ndarray
    gains: np.ndarray
    feature_dimensions: np.ndarray
    thresholds: np.ndarray
    left_node_contribs: np.ndarray
    right_node_contribs: np.ndarray
    split_with_default_directions: np.ndarray


def calculate_best_feature_split(
    node_id_range: Any,
    stats_summary: Any,
    l1: float,
    l2: float,
    tree_complexity: float,
    min_node_weight: float,
    logits_dimension: int,
    split_type: str = "inequality",
) -> BestFeatureSplit:
    """The best split of each node in the half-open range, from what `aggregate_stats` gave.

    Buckets up to and including the threshold go left; with `split_type` "equality", that bucket
    alone.

    Example:
        summary = aggregate_stats(node_ids, gradients, hessians, buckets, 1, 64)
        best = calculate_best_feature_split([0, 1], summary, 0.0, 1.0, 0.0, 0.0, 1)
    """
    summary = as_floats(stats_summary, "stats_summary")
    if summary.ndim != 4 or summary.shape[2] < 2:
        raise DataError(
            "stats_summary must be [nodes, dimensions, buckets + 1, statistics], not "
            f"{summary.shape}"
        )
    if split_type not in ("inequality", "equality"):
        raise UsageError(f"split_type must be 'inequality' or 'equality', not {split_type!r}")
    first, last = _range(node_id_range, len(summary) + 1)
    sums = summary[first:last].reshape(-1, *summary.shape[2:])
    owner, bucket = np.indices((len(sums), summary.shape[2] - 1)).reshape(2, -1)
    histograms = Histograms(owner, bucket, sums[owner, bucket], sums[:, -1])
    node, dimension = np.divmod(np.arange(len(sums)), max(summary.shape[1], 1))
    rules = Regularisers(l1, l2, tree_complexity, min_node_weight)
    ways = _EQUALITY if split_type == "equality" else _LEFT_FIRST
    return _best(histograms, node + first, dimension, logits_dimension, rules, ways)


def sparse_calculate_best_feature_split(
    node_id_range: Any,
    stats_summary_indices: Any,
    stats_summary_values: Any,
    stats_summary_shape: Any,
    l1: float,
    l2: float,
    tree_complexity: float,
    min_node_weight: float,
    logits_dimension: int,
    split_type: str = "inequality",
) -> BestFeatureSplit:
    """The best split of each listed node, from what `sparse_aggregate_stats` gave.

    Example:
        best = sparse_calculate_best_feature_split([0, 1], *sparse_summary, 0.0, 1.0, 0.0, 0.0, 1)
    """
    if split_type != "inequality":
        raise UsageError(
            f"split_type must be 'inequality' for sparse statistics, not {split_type!r}"
        )
    shape = as_ids(stats_summary_shape, "stats_summary_shape", 1, 2**31).tolist()
    values = as_floats(stats_summary_values, "stats_summary_values")
    if not len(values):
        stats_summary_indices = np.empty((0, 4), int)
    indices = as_ids(stats_summary_indices, "stats_summary_indices", 2, 2**31)
    if len(shape) != 4 or indices.shape != (len(values), 4) or (indices >= shape).any():
        raise DataError(
            f"stats_summary_indices must hold a position within the shape {shape} for each value"
        )
    first, last = _range(node_id_range, 2**31)
    nodes = indices[:, 0]
    outside = nodes[(nodes < first) | (nodes >= last)]
    if len(outside):
        raise DataError(f"node {outside[0]} is outside node_id_range [{first}, {last})")

    histograms, owners = _sparse_histograms(indices, values, shape)
    node, dimension = np.divmod(owners, max(shape[1], 1))
    rules = Regularisers(l1, l2, tree_complexity, min_node_weight)
    return _best(histograms, node, dimension, logits_dimension, rules, _RIGHT_FIRST)


def _sparse_histograms(
    indices: np.ndarray, values: np.ndarray, shape: list[int]
) -> tuple[Histograms, np.ndarray]:
    """The listed histograms, and each one's number: node * dimensions + dimension."""
    *_, num_slots, num_statistics = shape
    width = (num_statistics + 3) // 4 * 4  # as `Bins` needs
    bin_ids = np.ravel_multi_index(tuple(indices.T[:3]), shape[:3])
    vectors = np.eye(width)[indices[:, 3]] * values[:, None]
    bins = Bins(width)
    bins.add(bin_ids, vectors)
    ids, padded_sums = bins.settled()
    sums = padded_sums[:, :num_statistics]

    histogram_numbers, owner = np.unique(ids // num_slots, return_inverse=True)
    bucket = ids % num_slots
    has_value = bucket < num_slots - 1  # the last slot is that of the missing values
    missing = np.zeros((len(histogram_numbers), num_statistics))
    missing[owner[~has_value]] = sums[~has_value]
    histograms = Histograms(owner[has_value], bucket[has_value], sums[has_value], missing)
    return histograms, histogram_numbers


def _range(node_id_range: Any, limit: int) -> list[int]:
    ends = as_ids(node_id_range, "node_id_range", 1, limit).tolist()
    if len(ends) != 2 or ends[0] > ends[1]:
        raise UsageError(
            f"node_id_range must be the first node and the one after the last, not {ends}"
        )
    return list(ends)


def _best(
    histograms: Histograms,
    node: np.ndarray,
    dimension: np.ndarray,
    logits: int,
    rules: Regularisers,
    ways: tuple[str, ...],
) -> BestFeatureSplit:
    """`node` and `dimension` describe each histogram, and `ways` the candidates of each bucket."""
    logits = check_integer("logits_dimension", logits, 1)
    shape = Shape.of(logits, histograms.missing.shape[1] - logits)
    if rules.l1 and logits > 1:
        raise UsageError("l1 must be 0 with several logits")
    if not (np.isfinite(histograms.sums).all() and np.isfinite(histograms.missing).all()):
        raise DataError("a statistic is not finite")

    owner = histograms.owner
    totals = histograms.missing.copy()
    np.add.at(totals, owner, histograms.sums)
    # TensorFlow takes the total of a node's first dimension for the node's.
    is_first_dimension = segments.run_starts(node)
    node_totals = totals[is_first_dimension]
    node_of_histogram = np.cumsum(is_first_dimension) - 1
    parent = node_totals[node_of_histogram[owner]]
    if ways == _EQUALITY:
        left = histograms.sums[:, None]
        right = (totals[owner] - histograms.sums)[:, None]
    else:
        left, right = histograms.sides()
        if ways == _LEFT_FIRST:  # `sides` sends the missing values right first
            left = left[:, ::-1]
            right = right[:, ::-1]

    left_leaf, left_score = gain.leaves(left, shape, rules.l1, rules.l2, SINGULAR)
    right_leaf, right_score = gain.leaves(right, shape, rules.l1, rules.l2, SINGULAR)
    _, parent_score = gain.leaves(parent, shape, rules.l1, rules.l2, SINGULAR)
    scores = left_score + right_score
    nodes = node[owner]
    tolerance = gain.TIE * np.abs(scores.ravel())
    best = gain.first_best(scores.ravel(), nodes.repeat(len(ways)), tolerance)
    is_heavy_enough = gain.hessian_weight(parent, shape) >= rules.min_child_weight
    best_rows, best_ways = np.divmod(best, len(ways))
    is_kept = is_heavy_enough[best_rows]
    row = best_rows[is_kept]
    way = best_ways[is_kept]

    gains = scores[row, way] - parent_score[row] - rules.tree_complexity
    return BestFeatureSplit(
        node_ids=nodes[row].astype(np.int32),
        gains=gains.astype(np.float32),
        feature_dimensions=dimension[owner[row]].astype(np.int32),
        thresholds=histograms.bucket[row].astype(np.int32),
        left_node_contribs=left_leaf[row, way].astype(np.float32),
        right_node_contribs=right_leaf[row, way].astype(np.float32),
        split_with_default_directions=np.array(ways)[way],
    )
